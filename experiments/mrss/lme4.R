# Fits the GLMM baseline to each data set in the first file, and writes the estimates to the second.
suppressMessages(library(lme4))
files <- commandArgs(trailingOnly = TRUE)
sets <- read.csv(files[1])
tight <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-12, optCtrl = list(maxfun = 1e5))
rows <- list()
for (data in split(sets, sets$set)) for (outcome in c("y1", "y2", "y3")) {
  formula <- as.formula(paste(outcome, "~ x1 + x2 + t + (1", if (any(data$a == 1)) "+ a", "| subject)"))
  fit <- suppressMessages(suppressWarnings(
    if (outcome == "y3") lmer(formula, data, REML = FALSE)
    else glmer(formula, data, if (outcome == "y1") binomial else poisson, control = tight)
  ))
  rows[[length(rows) + 1]] <- c(set = data$set[1], outcome = outcome, loglik = logLik(fit)[1], fixef(fit)[-1])
}
write.csv(do.call(rbind, rows), files[2], row.names = FALSE)
