# From this folder, "Rscript score_tables.R" writes score_tables.json: abilities by summed score from
# mirt, and by raw score from TAM, for items with given parameters.
suppressMessages({library(mirt); library(TAM); library(jsonlite)})

a <- c(0.8, 1.5, 1.1, 2.0, 0.6, 1.3)
b <- list(-1, 0.4, 1.2, c(-0.9, 0.3, 1.1), c(0.5, -0.4), c(-1.2, 0.8))
guess <- c(0, 0.2, 0.25, 0, 0, 0)
type <- c("2PL", "3PL", "3PL", "graded", "gpcm", "gpcm")
top <- lengths(b)
# One response pattern for each raw score.
patterns <- t(sapply(0:sum(top), function(s) pmin(top, pmax(0, s - c(0, cumsum(top))[1:6]))))
colnames(patterns) <- letters[1:6]

values <- mirt(patterns, 1, type, pars = "values")
set <- function(item, name, value) values$value[values$item == item & values$name == name] <<- value
for (i in 1:6) {
  d <- -a[i] * b[[i]]
  if (type[i] == "gpcm") d <- cumsum(d)
  set(letters[i], "a1", a[i])
  set(letters[i], "g", guess[i])
  for (k in seq_along(d)) set(letters[i], if (top[i] == 1) "d" else paste0("d", k), d[k])
}
values$est <- FALSE
model <- mirt(patterns, 1, type, pars = values, TOL = NaN, verbose = FALSE)
summed <- fscores(model, "EAPsum", full.scores = FALSE, quadpts = 201, theta_lim = c(-9, 9),
                  mean = 0.3, cov = matrix(1.2^2), verbose = FALSE)

# The partial credit model with the same b.
xsi <- unlist(b)
credit <- tam.mml(patterns, xsi.fixed = cbind(seq_along(xsi), xsi), beta.fixed = cbind(1, 1, 0.3),
                  beta.inits = cbind(1, 1, 0.3), variance.fixed = cbind(1, 1, 1.2^2),
                  verbose = FALSE,
                  control = list(nodes = seq(-9, 9, length.out = 201), maxiter = 2))
wle <- tam.wle(credit, progress = FALSE, convM = 1e-10, Msteps = 500)

write_json(list(
  versions = sapply(c("mirt", "TAM"), function(p) paste(p, packageVersion(p))),
  a = a, b = lapply(b, I), c = guess, mean = 0.3, sd = 1.2,
  summed = list(ability = summed[, 2], se = summed[, 3], share = summed$expected / nrow(patterns)),
  eap = list(ability = credit$person$EAP, se = credit$person$SD.EAP),
  wle = list(ability = wle$theta, se = wle$error)
), "score_tables.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)
