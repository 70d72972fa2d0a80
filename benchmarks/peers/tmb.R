# Usage: Rscript tmb.R FOLDER [CASE.json]. Without a case, it compiles the template in FOLDER.
library(TMB)
arguments <- commandArgs(TRUE)
setwd(arguments[1])
elapsed <- function(job) system.time(job)[["elapsed"]]
report <- function(...) {
  writeLines(c("", jsonlite::toJSON(list(...), auto_unbox = TRUE, digits = NA), readLines("/proc/self/status")))
}

if (length(arguments) == 1) {
  report(run = elapsed(compile("mrss.cpp", flags = "-O3", framework = "TMBad", safebounds = FALSE)))
  quit()
}
dyn.load(dynlib("mrss"))
case <- jsonlite::fromJSON(arguments[2])
map <- lapply(case$free, function(free) factor(ifelse(free, seq_along(free), NA)))

fit <- elapsed({
  objective <- MakeADFun(case$data, case$start, map, random = "states", DLL = "mrss", silent = TRUE)
  optimum <- nlminb(objective$par, objective$fn, objective$gr, control = list(iter.max = 2000, eval.max = 4000))
})
hessian <- elapsed(information <- optimHess(optimum$par, objective$fn, objective$gr))

# Points a tenth of a standard error apart, so that each inner search starts warm, as late in a fit.
set.seed(0)
points <- optimum$par + backsolve(chol(information), matrix(rnorm(20 * length(optimum$par)), ncol = 20)) / 10
each <- elapsed(apply(points, 2, function(point) c(objective$fn(point), objective$gr(point)))) / 20
report(run = fit, hessian = hessian, evaluation = each, loglik = -optimum$objective, status = optimum$message)
