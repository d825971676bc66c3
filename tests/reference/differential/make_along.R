# DIF along a covariate, by glmer's adaptive quadrature: Rscript make_along.R
# With five ages, a natural spline with a knot at each is the same as a mean for each age.
library(lme4)
set.seed(11)
age <- sample(c(20, 30, 40, 50, 60), 600, replace = TRUE)
ability <- rnorm(600, (age - 40) / 50 - ((age - 40) / 30)^2, 1.1)
logits <- outer(ability, seq(-0.8, 1.2, length.out = 6), "+")
logits[, 3] <- logits[, 3] - (age - 40) / 40
scores <- 1 * (matrix(runif(600 * 6), 600) < plogis(logits))
colnames(scores) <- paste0("Q", 1:6)
write.csv(data.frame(scores, age), "along.csv", row.names = FALSE, quote = FALSE)
long <- data.frame(y = c(scores), item = factor(col(scores)), id = c(row(scores)), age = age)
# The trends are per 20 years, against the first item alone.
trends <- model.matrix(~item, long)[, -1] * (long$age - 40) / 20
control <- glmerControl("bobyqa", optCtrl = list(rhoend = 1e-9))
null <- glmer(y ~ item + factor(age) + (1 | id), long, binomial, control, nAGQ = 21)
fit <- update(null, . ~ . + trends)
table <- coef(summary(fit))[paste0("trends", colnames(trends)), ]
jsonlite::write_json(
  list(versions = paste(R.version.string, "lme4", packageVersion("lme4")),
       llf = c(logLik(fit)), omnibus = 2 * c(logLik(fit) - logLik(null)),
       dif = unname(table[, 1]), se = unname(table[, 2])),
  "along.json", auto_unbox = TRUE, digits = 8, pretty = TRUE)
