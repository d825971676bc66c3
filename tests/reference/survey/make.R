# Replicate errors by the survey package, on a simulated two-stage sample. Run from this folder.
# survey makes the replicate weights and combines the estimates. Each replicate's Rasch model is
# maximized here from the likelihood's definition, on a dense grid.
suppressPackageStartupMessages({library(survey); library(jsonlite)})
set.seed(19)
zones <- 32; size <- 8; items <- paste0("i", 1:5)
d <- data.frame(school = rep(seq_len(2 * zones), each = size))
d$zone <- (d$school + 1) %/% 2; d$half <- d$school %% 2
d$weight <- round(runif(2 * zones, 5, 30)[d$school] * runif(nrow(d), 0.8, 1.2), 2)
d$girl <- rbinom(nrow(d), 1, 0.5)
ability <- 0.4 * d$girl + rnorm(2 * zones, sd = 0.6)[d$school] + rnorm(nrow(d))
for (k in 1:5) d[[items[k]]] <- rbinom(nrow(d), 1, plogis(ability + (k - 3) / 2))
d$total <- rowSums(d[items])

nodes <- seq(-7, 7, by = 0.25); prior <- dnorm(nodes) / sum(dnorm(nodes))
rasch <- function(w, data) {
  cells <- aggregate(list(w = w), data[c(items, "girl")], sum)
  y <- as.matrix(cells[items])
  loglik <- function(p) {
    total <- 0
    for (g in 0:1) {
      eta <- outer(p[1:5] + g * p[6], p[7] * nodes, "+"); own <- cells$girl == g
      given <- y[own, ] %*% plogis(eta, log.p = TRUE) + (1 - y[own, ]) %*% plogis(-eta, log.p = TRUE)
      total <- total + sum(cells$w[own] * log(exp(given) %*% prior))
    }
    total / sum(w)
  }
  control <- list(fnscale = -1, reltol = 1e-15, maxit = 1000, ndeps = rep(1e-5, 7))
  optim(c(-2:2 / 2, 0.4, 1), loglik, method = "BFGS", control = control)$par
}

paired <- svydesign(~school, strata = ~zone, weights = ~weight, data = d)
one_sided <- sapply(1:zones, function(z) ifelse(d$zone == z, 2 * d$half, 1))
designs <- list(
  jk1 = as.svrepdesign(svydesign(~school, weights = ~weight, data = d), type = "JK1", mse = TRUE),
  two_sided = as.svrepdesign(paired, type = "JKn", mse = TRUE),
  one_sided = svrepdesign(data = d, weights = ~weight, repweights = one_sided, type = "other",
                          combined.weights = FALSE, scale = 1, rscales = 1, mse = TRUE),
  fay = as.svrepdesign(paired, type = "Fay", fay.rho = 0.5, mse = TRUE)
)
results <- lapply(designs, function(design) {
  fit <- withReplicates(design, rasch)
  list(estimate = as.vector(coef(fit)), covariance = unname(as.matrix(vcov(fit))[, ]),
       mean_se = as.vector(SE(svymean(~total, design))),
       total_se = as.vector(SE(svytotal(~total, design))))
})
results$fay_multipliers <- unname(weights(designs$fay, "replication")[!duplicated(d$school), ])
results$versions <- list(R = R.version.string, survey = as.character(packageVersion("survey")))
write.csv(d, "sample.csv", row.names = FALSE, quote = FALSE)
write_json(results, "survey.json", digits = I(8), auto_unbox = TRUE)
