# Run in this folder: Rscript make.R
source("peers.R")
set.seed(8)

draw <- function(name, n, top, spread, missing = 0) {
  ability <- rnorm(n)
  scores <- as.data.frame(lapply(setNames(top, sprintf("q%02d", seq_along(top))), function(m) {
    cuts <- sort(rnorm(1, 0, spread) + seq_len(m) - (m + 1) / 2 + runif(m, -0.3, 0.3))
    score <- findInterval(runif(1, 0.9, 1.8) * ability + rlogis(n), cuts)
    replace(score, runif(n) < missing, NA)
  }))
  write.csv(scores, paste0(name, ".csv"), row.names = FALSE, na = "", quote = FALSE)
  scores
}

save_json(list(
  binary = everything(draw("binary", 400, rep(1, 12), 1.2), c("Rasch", "2PL")),
  graded = everything(draw("graded", 400, c(1, 2, 3, 4, 2, 1, 3, 2), 0.8), c("Rasch", "gpcm")),
  # More pairs than persons, and empty cells.
  sparse = everything(draw("sparse", 120, rep(1, 18), 1.5), "Rasch"),
  missing = list(cfa = one_factor(draw("missing", 400, c(1, 1, 2, 3, 1, 2, 1), 0.8, 0.2)))
), "expected.json")
