# Fits the GLMM baseline for each row of the second file: from lme4's own start, and from the estimates in that row.
suppressMessages(library(lme4))
files <- commandArgs(trailingOnly = TRUE)
sets <- read.csv(files[1])
ours <- read.csv(files[2])
tight <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-12, optCtrl = list(maxfun = 1e5), nAGQ0initStep = FALSE)
rows <- list()
for (row in split(ours, seq_len(nrow(ours)))) for (from in c("lme4's start", "our estimates")) {
  data <- sets[sets$set == row$set, ]
  formula <- as.formula(paste(row$outcome, "~ x1 + x2 + t + (1", if (any(data$a == 1)) "+ a", "| subject)"))
  start <- if (from == "our estimates") list(
    theta = c(na.omit(c(row$theta0, row$theta1, row$theta2))), fixef = c(row$Intercept, row$x1, row$x2, row$t)
  )
  fit <- suppressMessages(suppressWarnings(
    if (row$outcome == "y3") lmer(formula, data, REML = FALSE, start = start$theta)
    else glmer(formula, data, if (row$outcome == "y1") binomial else poisson, tight, start)
  ))
  gap <- max(abs(fixef(fit)[-1] - c(row$x1, row$x2, row$t)) / c(row$se_x1, row$se_x2, row$se_t))
  rows[[length(rows) + 1]] <- data.frame(from, outcome = row$outcome, shortfall = row$loglik - logLik(fit)[1], gap)
}
write.csv(do.call(rbind, rows), files[3], row.names = FALSE)
