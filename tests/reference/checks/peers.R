# What lavaan and mirt say about one matrix of scores.
suppressMessages({library(lavaan); library(mirt); library(jsonlite)})

versions <- function() {
  c(list(R = as.character(getRversion())),
    sapply(c("lavaan", "mirt"), function(p) as.character(packageVersion(p)), simplify = FALSE))
}

one_factor <- function(scores) {
  fit <- cfa(paste("f =~", paste(names(scores), collapse = " + ")), scores, ordered = TRUE,
             std.lv = TRUE, missing = if (anyNA(scores)) "pairwise" else "listwise")
  measures <- c(chi2 = "chisq.scaled", df = "df", cfi = "cfi.scaled", tli = "tli.scaled",
                rmsea = "rmsea.scaled", low = "rmsea.ci.lower.scaled",
                high = "rmsea.ci.upper.scaled", srmr = "srmr")
  loadings <- subset(parameterEstimates(fit), op == "=~")
  correlations <- unclass(lavInspect(fit, "sampstat")$cov)
  c(as.list(setNames(as.numeric(fitMeasures(fit)[measures]), names(measures))),
    list(loading = loadings$est, se = loadings$se, eigenvalues = eigen(correlations)$values))
}

classical <- function(scores) {
  stats <- itemstats(scores)
  c(as.list(stats$overall), items = list(as.list(stats$itemstats)))
}

fit_statistics <- function(scores, type, persons = 40) {
  # The default grid ends at 6, which cuts into a Rasch model's wide ability distribution.
  model <- mirt(scores, 1, type, verbose = FALSE, TOL = 1e-6, quadpts = 121,
                technical = list(NCYCLES = 5000, theta_lim = c(-12, 12)))
  theta <- fscores(model, method = "WLE", verbose = FALSE)[, 1, drop = FALSE]
  parameters <- coef(model, simplify = TRUE)
  items <- parameters$items
  residual <- scores - sapply(seq_along(scores), function(i) expected.item(extract.item(model, i), theta))
  first <- seq_len(persons)
  list(slope = unname(items[, "a1"]), sd = sqrt(parameters$cov[1]),
       intercepts = unname(items[, grep("^d[1-9]?$", colnames(items)), drop = FALSE]),
       intercept_names = I(grep("^d[1-9]?$", colnames(items), value = TRUE)),
       items = as.list(itemfit(model, c("S_X2", "infit"), Theta = theta)[-1]),
       persons = as.list(cbind(personfit(model, Theta = theta), ability = theta[, 1])[first, ]),
       q3 = unname(cor(residual)))
}

everything <- function(scores, types) {
  c(list(cfa = one_factor(scores), classical = classical(scores)),
    sapply(types, function(type) fit_statistics(scores, type), simplify = FALSE))
}

save_json <- function(values, path) {
  write_json(c(list(versions = versions()), values), path, digits = I(9), auto_unbox = TRUE, na = "null")
}
