# Observed-score DIF statistics from R, for a matrix of scores and a 0/1 indicator of the focal group.
suppressMessages({library(mirt); library(jsonlite); library(sandwich)})

mantel_haenszel <- function(y, focal, stratum) {
  keep <- !is.na(y)
  counts <- table(factor(focal[keep], 0:1), factor(y[keep], 1:0), stratum[keep])
  counts <- counts[, , apply(counts, 3, sum) > 1]
  corrected <- mantelhaen.test(counts)
  plain <- unname(mantelhaen.test(counts, correct = FALSE)$statistic)
  # R skips a correction that would overshoot; eirm stops it at zero.
  list(odds_ratio = unname(corrected$estimate),
       statistic = if (corrected$statistic == plain) 0 else unname(corrected$statistic),
       se = diff(log(corrected$conf.int)) / (2 * qnorm(0.975)),
       uncorrected = plain)
}

logistic <- function(y, focal, score, booklet = NULL, weight = NULL, cluster = NULL) {
  frame <- data.frame(y, focal, score, w = if (is.null(weight)) 1 else weight)
  frame$booklet <- factor(if (is.null(booklet)) 1 else booklet)
  frame$cluster <- cluster
  frame <- droplevels(frame[!is.na(y), ])
  frame$z <- ave(frame$score, frame$booklet, FUN = function(s) (s - mean(s)) / sqrt(mean((s - mean(s))^2)))
  base <- if (is.null(booklet)) "y ~ z" else "y ~ booklet * z"
  fits <- lapply(paste(base, c("", "+ focal", "+ focal + focal:z")), function(model)
    glm(as.formula(model), quasibinomial, frame, weights = w, control = glm.control(1e-14, 100)))
  deviances <- sapply(fits, deviance)
  if (!is.null(cluster)) {
    v <- lapply(fits, vcovCL, cluster = frame$cluster, type = "HC0")
    both <- c("focal", "z:focal")
    b <- coef(fits[[3]])[both]
    return(list(estimate = coef(fits[[2]])[["focal"]], se = sqrt(v[[2]]["focal", "focal"]),
                chi2_nonuniform = b[[2]]^2 / v[[3]]["z:focal", "z:focal"],
                chi2_joint = drop(b %*% solve(v[[3]][both, both], b))))
  }
  null <- deviance(glm(if (is.null(booklet)) y ~ 1 else y ~ booklet, binomial, frame))
  r2 <- (1 - exp((deviances - null) / nrow(frame))) / (1 - exp(-null / nrow(frame)))
  list(estimate = coef(fits[[2]])[["focal"]],
       se = sqrt(summary(fits[[2]])$cov.unscaled["focal", "focal"]),
       interaction = coef(fits[[3]])[["z:focal"]],
       chi2_uniform = deviances[1] - deviances[2], chi2_nonuniform = deviances[2] - deviances[3],
       chi2_joint = deviances[1] - deviances[3], delta_r2_joint = r2[3] - r2[1])
}

sibtest <- function(Y, focal, suspect, anchor = seq_len(ncol(Y)), ...) {
  first <- order(focal)  # mirt takes the direction of its contrast from the order of the rows
  run <- function(details) SIBTEST(Y[first, ], c("R", "F")[focal[first] + 1], suspect,
                                   setdiff(anchor, suspect), focal_name = "F", details = details, ...)
  found <- run(FALSE)
  list(beta_uni = found$beta[1], se = found$SE[1], beta_cross = found$beta[2], crossing = found$X2[2],
       df = found$df[2])
}

each <- function(columns, f) do.call(rbind, lapply(columns, function(j) as.data.frame(f(j))))

all_methods <- function(Y, focal) {
  items <- seq_len(ncol(Y))
  anchor <- items[items %% 3 != 0]
  list(
    mh = each(items, function(j) mantel_haenszel(Y[, j], focal, rowSums(Y))),
    mh_anchored = each(items, function(j) mantel_haenszel(Y[, j], focal, rowSums(Y[, union(anchor, j)]))),
    logistic = each(items, function(j) logistic(Y[, j], focal, rowSums(Y))),
    sibtest = each(items, function(j) sibtest(Y, focal, j)),
    sibtest_anchored = each(items, function(j) sibtest(Y, focal, j, anchor)),
    sibtest_focal = each(items, function(j) sibtest(Y, focal, j, pk_focal = TRUE)),
    sibtest_uncorrected = each(items, function(j) sibtest(Y, focal, j, correction = FALSE)),
    sibtest_guessing = each(items, function(j) sibtest(Y, focal, j, guess_correction = rep(0.2, ncol(Y)))),
    sibtest_bundle = each(list(1:3, 4:8), function(j) sibtest(Y, focal, j))
  )
}

save_reference <- function(values, path) {
  values$versions <- c(R.version.string, paste("mirt", packageVersion("mirt")),
                       paste("sandwich", packageVersion("sandwich")))
  write_json(values, path, digits = I(11), dataframe = "columns", auto_unbox = TRUE, na = "null")
}
