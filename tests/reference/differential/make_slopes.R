# The explanatory DIF model with shared slopes, by mirt: Rscript make_slopes.R
# Both groups have a mean of zero and their own intercepts; the focal variance is free.
library(mirt)
set.seed(7)
group <- rep(c("a", "b"), c(900, 700))
ability <- rnorm(1600, ifelse(group == "b", -0.6, 0), ifelse(group == "b", 1.2, 1))
slopes <- c(0.6, 1, 1.4, 1.8, 2.2, 0.8, 1.2, 1.6)
logits <- outer(ability, slopes) + rep(seq(-1, 1.5, length.out = 8), each = 1600)
logits[group == "b", 3] <- logits[group == "b", 3] - 0.9
scores <- 1 * (matrix(runif(1600 * 8), 1600) < plogis(logits))
colnames(scores) <- paste0("Q", 1:8)
write.csv(data.frame(scores, group), "slopes.csv", row.names = FALSE, quote = FALSE)
fit <- multipleGroup(scores, 1, group, invariance = c("slopes", "free_var"), SE = TRUE,
                     quadpts = 101, TOL = 1e-8, verbose = FALSE, technical = list(NCYCLES = 5000))
values <- coef(fit, simplify = TRUE)
a <- values$a$items[, "a1"]
difference <- values$b$items[, "d"] - values$a$items[, "d"]
# DIF against the first item alone, with its error by the delta method.
covariance <- vcov(fit)
kind <- sub("[.].*", "", colnames(covariance))
at_a <- which(kind == "a1"); at_d <- matrix(which(kind == "d"), 8)
gap <- difference[1] / a[1]
se <- sapply(2:8, function(i) {
  gradient <- numeric(ncol(covariance))
  gradient[at_d[i, ]] <- c(-1, 1); gradient[at_d[1, ]] <- c(1, -1) * a[i] / a[1]
  gradient[at_a[c(i, 1)]] <- c(-gap, gap * a[i] / a[1])
  sqrt(gradient %*% covariance %*% gradient)
})
jsonlite::write_json(
  list(versions = paste(R.version.string, "mirt", packageVersion("mirt")),
       llf = extract.mirt(fit, "logLik"), gap = gap, sd = sqrt(values$b$cov[1]),
       b = unname(-values$a$items[, "d"] / a), dif = unname(difference - a * gap)[-1], se = se),
  "slopes.json", auto_unbox = TRUE, digits = 8, pretty = TRUE)
