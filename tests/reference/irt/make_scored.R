# From this folder: "Rscript make_scored.R" writes mirt_scored.json from scored.csv, a simulated test
# of three items with guessing and five graded ones, in two groups, with 5% of the responses missing.
# "Rscript make_scored.R DATA_FOLDER" writes validation/irt_scored.json, here, from the real data.
suppressMessages({library(mirt); library(jsonlite)})

# The reference group's slopes, and then all its thresholds item by item. Their errors are by the
# delta method from mirt's covariance: the errors that coef(IRTpars = TRUE) prints for the inner
# steps of a partial credit item do not agree with that covariance.
slopes_and_thresholds <- function(fit, items, type) {
  values <- mod2values(fit)
  values <- values[values$est & values$group == values$group[1], ]
  covariance <- extract.mirt(fit, "vcov")
  number <- as.integer(sapply(strsplit(rownames(covariance), ".", fixed = TRUE), `[`, 2))
  out <- list()
  for (j in seq_along(items)) {
    own <- values[values$item == items[j] & grepl("^(a1|d)", values$name), ]
    V <- covariance[match(own$parnum, number), match(own$parnum, number)]
    a <- own$value[1]
    steps <- diag(nrow(own) - 1)
    if (type[j] == "gpcm") steps[row(steps) == col(steps) + 1] <- -1
    b <- -drop(steps %*% own$value[-1]) / a
    J <- cbind(-b / a, -steps / a)
    new <- list(a = a, a_se = sqrt(V[1, 1]), b = b, b_se = sqrt(diag(J %*% V %*% t(J))))
    for (name in names(new)) out[[name]] <- c(out[[name]], new[[name]])
  }
  out
}

run <- function(Y, type, group = NULL, free = NULL, errors = TRUE, nodes = 101) {
  binary <- sapply(Y, function(y) length(unique(na.omit(y)))) == 2
  type <- ifelse(binary & rep_len(type, ncol(Y)) != "3PL", "2PL", type)
  common <- list(data = Y, model = 1, itemtype = type, quadpts = nodes, TOL = 1e-7, verbose = FALSE,
                 accelerate = "squarem", SE = errors, technical = list(NCYCLES = 20000, theta_lim = c(-9, 9)))
  fit <- if (is.null(group)) do.call(mirt, common) else do.call(multipleGroup, c(common, list(
    group = group, invariance = c("free_means", "free_var", setdiff(colnames(Y), free)))))
  out <- list(llf = extract.mirt(fit, "logLik"))
  if (!errors) return(out)
  out <- c(out, slopes_and_thresholds(fit, colnames(Y), type))
  if (is.null(group)) return(out)
  focal <- coef(fit, printSE = TRUE)[[2]]$GroupPars
  c(out, list(mean = focal[1, 1], mean_se = focal[2, 1], sd = sqrt(focal[1, 2]),
              sd_se = focal[2, 2] / (2 * sqrt(focal[1, 2]))))
}

models <- function(Y, types, group, studied, ...) {
  out <- list()
  for (name in names(types)) {
    message(name)
    out[[name]] <- run(Y, types[[name]], ...)
    out[[paste(name, "groups")]] <- run(Y, types[[name]], group, ...)
    out[[paste(name, "free")]] <- run(Y, types[[name]], group, studied, errors = FALSE, ...)
  }
  out
}

both <- list(grm = "graded", gpcm = "gpcm")
folder <- commandArgs(trailingOnly = TRUE)
if (length(folder)) {
  frame <- read.csv(file.path(folder, "anxiety.csv"))
  # Both groups give every score of the studied item. EM stops short of an infinite threshold.
  out <- list(anxiety = models(frame[startsWith(names(frame), "R")], both, factor(frame$age), "R23", nodes = 131))
  frame <- read.csv(file.path(folder, "timss2011_partial_credit.csv"))
  Y <- frame[startsWith(names(frame), "M0")]
  studied <- names(which(sapply(Y, max, na.rm = TRUE) == 2))[1]
  out$timss <- c(models(Y, both, factor(frame$country), studied), studied = studied)
  frame <- read.csv(file.path(folder, "timss2011_austria.csv"))
  out$austria <- run(frame[startsWith(names(frame), "M0")], "gpcm", errors = FALSE, nodes = 61)
} else {
  frame <- read.csv("scored.csv")
  mixed <- list(mixed = c(rep("3PL", 3), rep("graded", 3), rep("gpcm", 2)))
  out <- models(frame[-1], c(both, mixed), factor(frame$group), "item4")
}
out$versions <- paste(R.version.string, "mirt", packageVersion("mirt"))
write_json(out, if (length(folder)) "irt_scored.json" else "mirt_scored.json", digits = 7, auto_unbox = TRUE, pretty = TRUE)
