# Times mhsmm's C routines alone. Usage: Rscript mhsmm.R FOLDER smoothing|viterbi
suppressMessages(library(mhsmm))
arguments <- commandArgs(TRUE)
chain <- jsonlite::fromJSON(file.path(arguments[1], "chain.json"))
states <- length(chain$initial)
days <- sum(chain$lengths)
emissions <- matrix(readBin(file.path(arguments[1], "emissions.bin"), "double", days * states), days)
pmf <- t(chain$sojourns)
survivor <- apply(pmf, 2, function(column) rev(cumsum(rev(column))))
longest <- rep(nrow(pmf), states)
user <- rep(seq_along(chain$lengths), chain$lengths)
logs <- function(p) pmax(log(p), -1e300)

if (arguments[2] == "smoothing") {
  cells <- double(days * states)
  seconds <- system.time(result <- .C(
    "backward", as.double(chain$transitions), as.double(chain$initial), emissions, pmf, survivor,
    chain$lengths, states, longest, cells, scale = double(days), double(length(pmf)), cells, cells, cells,
    length(chain$lengths), days, cells, PACKAGE = "mhsmm", NAOK = TRUE
  ))[["elapsed"]]
  scores <- suppressWarnings(tapply(log(result$scale), user, sum))
} else {
  laws <- lapply(list(chain$transitions, chain$initial, pmf, survivor), logs)
  tables <- lapply(split(seq_len(days), user), function(rows) logs(emissions[rows, , drop = FALSE]))
  seconds <- system.time(scores <- sapply(tables, function(table) {
    n <- nrow(table)
    result <- .C(
      "viterbi", laws[[1]], laws[[2]], table, laws[[3]], laws[[4]], n, states, longest,
      best = double(n * states), integer(n), integer(n * states), integer(n * states), PACKAGE = "mhsmm"
    )
    max(result$best[n * seq_len(states)])
  }))[["elapsed"]]
}
measured <- list(run = seconds, scores = as.vector(scores))
writeLines(c(jsonlite::toJSON(measured, auto_unbox = TRUE, digits = NA, na = "null"), readLines("/proc/self/status")))
