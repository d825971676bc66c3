# Run at the top of the project: Rscript validation/diagnostics.R DATA_FOLDER
source("tests/reference/checks/peers.R")
scores <- function(name) read.csv(file.path(commandArgs(TRUE)[1], name))[-(1:3)]
# Statistics of single persons would repeat part of the data.
totals <- function(values) lapply(values, function(part) part[names(part) != "persons"])

save_json(list(
  fims_scored = totals(everything(scores("fims_scored.csv"), c("Rasch", "2PL"))),
  timss2011_partial_credit = totals(everything(scores("timss2011_partial_credit.csv"), c("Rasch", "gpcm")))
), "validation/diagnostics.json")
