# From this folder: "Rscript make.R" writes mirt.json from LSAT and exam.csv (an eirm.simulate exam).
# "Rscript make.R fims_scored.csv" writes mirt_fims.json from that file.
suppressMessages({library(mirt); library(jsonlite)})

# mirt's lognormal is a density in a, so a mean of sd^2 gives a normal(0, sd) prior on ln a.
# Each group's copy of a parameter takes an equal part of the one log prior.
with_priors <- function(values, parts) {
  sd <- 0.5 * sqrt(parts)
  columns <- c("prior.type", "prior_1", "prior_2")
  values$prior.type <- as.character(values$prior.type)
  values[values$name == "a1", columns] <- list("lnorm", sd^2, sd)
  values[values$name == "g", columns] <- list("expbeta", 1 + 4 / parts, 1 + 16 / parts)
  values
}

run <- function(Y, type, priors = FALSE, group = NULL, free = NULL, ...) {
  common <- list(data = Y, model = 1, itemtype = type, quadpts = 101, TOL = 1e-8, verbose = FALSE,
                 technical = list(NCYCLES = 20000, theta_lim = c(-9, 9)), ...)
  fitter <- if (is.null(group)) mirt else multipleGroup
  if (!is.null(group)) common <- c(common, list(group = group, invariance = c(
    "free_means", "free_var", setdiff(colnames(Y), free))))
  values <- do.call(fitter, c(common, pars = "values"))
  if (priors) values <- with_priors(values, max(1, nlevels(group)))
  do.call(fitter, c(common, list(pars = values)))
}

describe <- function(fit) {
  tables <- coef(fit, simplify = TRUE)
  if (!is.null(tables$items)) tables <- list(tables)
  stacked <- do.call(rbind, lapply(tables, function(t) t$items))
  out <- list(llf = extract.mirt(fit, "logLik"), log_prior = extract.mirt(fit, "logPrior"),
              slope = unname(stacked[, "a1"]), intercept = unname(stacked[, "d"]),
              c = unname(stacked[, "g"]), mean = unname(sapply(tables, function(t) t$means)),
              sd = sqrt(unname(sapply(tables, function(t) t$cov))))
  errors <- sqrt(diag(extract.mirt(fit, "vcov")))
  if (length(errors) > 1) out <- c(out, list(
    slope_se = unname(errors[startsWith(names(errors), "a1")]),
    intercept_se = unname(errors[startsWith(names(errors), "d")])))
  out
}

models <- function(Y, group, studied) {
  out <- list()
  for (case in list(list("2PL", FALSE), list("3PL", FALSE), list("3PL", TRUE))) {
    name <- paste0(tolower(case[[1]]), if (case[[2]]) " priors")
    fit <- function(...) describe(run(Y, case[[1]], case[[2]], ...))
    out[[name]] <- fit(SE = !case[[2]])
    out[[paste(name, "groups")]] <- fit(group = group)
    for (item in studied) out[[paste(name, "free", item)]] <- fit(group = group, free = item)
  }
  out
}

fims <- commandArgs(trailingOnly = TRUE)
if (length(fims)) {
  frame <- read.csv(fims)
  Y <- frame[startsWith(names(frame), "M1PTI")]
  out <- models(Y, factor(frame$sex), names(Y)[c(1, 9)])
} else {
  frame <- read.csv("exam.csv")
  Y <- frame[startsWith(names(frame), "item")]
  out <- models(Y, factor(frame$group), c("item3", "item6"))
  out[["2pl weighted"]] <- describe(run(Y, "2PL", survey.weights = frame$weight / mean(frame$weight)))
  fit <- run(Y, "3PL", TRUE)
  out$abilities <- lapply(c(eap = "EAP", map = "MAP", wle = "WLE"), function(method) unname(
    fscores(fit, method = method, response.pattern = Y[1:12, ], quadpts = 201, theta_lim = c(-9, 9))))
  out$information <- testinfo(fit, matrix(-3:3))
  lsat <- expand.table(LSAT6)
  out[["lsat 1pl"]] <- describe(run(lsat, "Rasch"))
  out[["lsat 2pl"]] <- describe(run(lsat, "2PL", SE = TRUE))
  out[["lsat 3pl priors"]] <- describe(run(lsat, "3PL", TRUE))
}
out$versions <- paste(R.version.string, "mirt", packageVersion("mirt"))
write_json(out, if (length(fims)) "mirt_fims.json" else "mirt.json", digits = 7, auto_unbox = TRUE, pretty = TRUE)
