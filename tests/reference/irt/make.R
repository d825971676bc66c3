# From this folder: "Rscript make.R" writes mirt.json from LSAT and exam.csv (an eirm.simulate exam).
# "Rscript make.R fims_scored.csv" writes validation/irt.json, here, from that file.
suppressMessages({library(mirt); library(jsonlite)})

# With its "expbeta" prior, mirt's EM stops where the gradient of its log posterior is not zero. So
# c gets the normal prior on the logit that has Beta(5, 17)'s slope and curvature at the current
# estimate, and the fit is repeated until that estimate stays put: it is then the beta's mode.
# mirt's lognormal is a density in a, so a mean of sd^2 gives a normal(0, sd) prior on ln a.
# The two groups' values of a free item each take half of its log prior.
with_priors <- function(values, free) {
  parts <- ifelse(values$item %in% free, 2, 1)
  slope <- values$name == "a1"
  guess <- values$name == "g"
  g <- ifelse(guess, values$value, 0.5)
  curvature <- 20 * g * (1 - g)
  values$prior.type <- ifelse(slope, "lnorm", ifelse(guess, "norm", "none"))
  values$prior_1 <- ifelse(slope, 0.25 * parts, ifelse(guess, qlogis(g) + (4 - 20 * g) / curvature, NaN))
  values$prior_2 <- ifelse(slope, 0.5 * sqrt(parts), ifelse(guess, sqrt(parts / curvature), NaN))
  values
}

# Without priors these FIMS items' c is 0, which mirt's logit would approach for ever.
no_guessing <- paste0("M1PTI", c(1, 3, 6, 11, 18))

run <- function(Y, type, priors = FALSE, group = NULL, free = NULL, ...) {
  if (!priors) type <- ifelse(colnames(Y) %in% no_guessing, "2PL", type)
  common <- list(data = Y, model = 1, itemtype = type, quadpts = 101, TOL = 1e-9, verbose = FALSE,
                 technical = list(NCYCLES = 20000, theta_lim = c(-9, 9)), ...)
  fitter <- if (is.null(group)) mirt else multipleGroup
  if (!is.null(group)) common <- c(common, list(group = group, invariance = c(
    "free_means", "free_var", setdiff(colnames(Y), free))))
  if (!priors) return(do.call(fitter, common))
  values <- do.call(fitter, c(common, pars = "values"))
  for (round in 1:12) {
    fit <- do.call(fitter, c(common, list(pars = with_priors(values, free))))
    before <- values$value
    values$value <- mod2values(fit)$value
    if (max(abs(values$value - before)) < 1e-5) break
  }
  fit
}

describe <- function(fit, priors = FALSE) {
  tables <- coef(fit, simplify = TRUE)
  if (!is.null(tables$items)) tables <- list(tables)
  stacked <- do.call(rbind, lapply(tables, function(t) t$items))
  out <- list(llf = extract.mirt(fit, "logLik"), log_prior = 0,
              slope = unname(stacked[, "a1"]), intercept = unname(stacked[, "d"]),
              c = unname(stacked[, "g"]), mean = unname(sapply(tables, function(t) t$means)),
              sd = sqrt(unname(sapply(tables, function(t) t$cov))))
  if (priors) out$log_prior <- sum(
    dnorm(log(out$slope), 0, 0.5, log = TRUE), dbeta(out$c, 5, 17, log = TRUE)) / length(tables)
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
    message(name)
    fit <- function(...) describe(run(Y, case[[1]], case[[2]], ...), case[[2]])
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
  out <- models(Y, factor(frame$sex), "M1PTI12")
} else {
  frame <- read.csv("exam.csv")
  Y <- frame[startsWith(names(frame), "item")]
  out <- models(Y, factor(frame$group), c("item3", "item6"))
  out[["2pl weighted"]] <- describe(run(Y, "2PL", survey.weights = frame$weight / mean(frame$weight)))
  fit <- run(Y, "3PL")
  score <- function(fit, method) unname(
    fscores(fit, method = method, response.pattern = Y[1:12, ], quadpts = 201, theta_lim = c(-9, 9)))
  out$abilities <- list(eap = score(fit, "EAP"), map = score(fit, "MAP"), wle = score(run(Y, "2PL"), "WLE"))
  out$information <- testinfo(fit, matrix(-3:3))
  lsat <- expand.table(LSAT6)
  out[["lsat 1pl"]] <- describe(run(lsat, "Rasch"))
  out[["lsat 2pl"]] <- describe(run(lsat, "2PL", SE = TRUE))
  out[["lsat 3pl priors"]] <- describe(run(lsat, "3PL", TRUE), TRUE)
}
out$versions <- paste(R.version.string, "mirt", packageVersion("mirt"))
write_json(out, if (length(fims)) "irt.json" else "mirt.json", digits = 7, auto_unbox = TRUE, pretty = TRUE)
