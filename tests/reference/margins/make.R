# Marginal means, contrasts, term tests, R-squared and profiles. Run with Rscript in this folder.
suppressMessages({
  library(glmmTMB); library(lme4); library(ordinal); library(emmeans); library(performance)
  library(car); library(jsonlite)
})
verbal <- VerbAgg
verbal$y <- as.integer(verbal$r2 == "Y")
school <- read.csv("../glmm/school.csv", stringsAsFactors = TRUE)

tight <- glmmTMBControl(optCtrl = list(iter.max = 1e4, eval.max = 1e4, rel.tol = 1e-14))
laplace <- function(formula, data, family = binomial) {
  suppressWarnings(glmmTMB(formula, data, family, control = tight))
}
numbers <- function(grid, ...) {
  table <- as.data.frame(summary(grid, infer = TRUE, ...))
  se <- match("SE", names(table))
  list(estimate = table[[se - 1]], se = table$SE, ci_low = table[[se + 2]],
       ci_high = table[[se + 3]], pvalue = table$p.value)
}
explained <- function(model, ...) {
  r2 <- r2_nakagawa(model, ...)
  share <- icc(model, ...)
  list(marginal = r2$R2_marginal, conditional = r2$R2_conditional,
       adjusted = share$ICC_adjusted, unadjusted = share$ICC_unadjusted)
}
out <- list()

lltm <- laplace(y ~ btype * mode + situ + Gender + Anger + (1 | id) + (1 | item), verbal)
out$link <- numbers(emmeans(lltm, ~ mode | btype))
out$response <- numbers(emmeans(lltm, ~ mode | btype, type = "response"))
out$averaged_on_response <- numbers(emmeans(lltm, ~ mode | btype, regrid = "response"))
out$proportional <- numbers(emmeans(lltm, ~ btype, weights = "proportional"))
out$at <- numbers(emmeans(lltm, ~ Anger, at = list(Anger = c(15, 25), situ = "self")))
for (adjust in c("tukey", "holm", "bonferroni", "none")) {
  out[[paste0("pairs_", adjust)]] <- numbers(pairs(emmeans(lltm, ~ btype | mode)), adjust = adjust)
}
out$pairs_response <- numbers(pairs(regrid(emmeans(lltm, ~ btype | mode))), adjust = "none")
out$explained <- explained(lltm)
out$icc_by_factor <- icc(lltm, by_group = TRUE)$ICC
out$type_2 <- as.list(Anova(lltm)[, 1:2])

rasch <- laplace(y ~ item * Gender + (1 | id), verbal)
out$dif_type_2 <- as.list(Anova(rasch)[, 1:2])
out$dif_means <- numbers(emmeans(rasch, ~ Gender))

slopes <- laplace(y ~ mode + btype + Anger + (1 + mode | id), verbal)
out$explained_slopes <- explained(slopes)
probit <- laplace(y ~ length + ses + (1 | id), school, binomial("probit"))
out$explained_probit <- explained(probit)
out$probit <- numbers(emmeans(probit, ~ ses, at = list(ses = c(-1, 1)), type = "response"))
out$explained_trials <- explained(laplace(cbind(wins, trials - wins) ~ length + ses + (1 | id), school))
counts <- laplace(count ~ length + group + (1 | id), school, poisson)
out$explained_counts <- explained(counts, null_model = laplace(count ~ 1 + (1 | id), school, poisson))
out$counts <- numbers(emmeans(counts, ~ group, type = "response"))

graded <- clmm(resp ~ btype + mode + (1 | id), data = verbal)
out$expected_score <- numbers(emmeans(graded, ~ btype, mode = "mean.class"))
out$ordered_pairs <- numbers(pairs(emmeans(graded, ~ btype)), adjust = "none")

# Rates averaged over the persons' effects by integrate(), with a delta method by differences.
simple <- laplace(y ~ Gender + Anger + (1 | id), verbal)
point <- simple$fit$par
rate <- function(x, male, anger) {
  density <- function(u) plogis(x[1] + x[2] * male + x[3] * anger + exp(x[4]) * u) * dnorm(u)
  integrate(density, -10, 10, rel.tol = 1e-12)$value
}
delta <- function(f) {
  slope <- numDeriv::grad(f, point)
  list(estimate = f(point), se = sqrt(drop(slope %*% vcov(simple, full = TRUE) %*% slope)))
}
persons <- unique(verbal[c("id", "Gender", "Anger")])
average <- function(x, male, anger) mean(mapply(rate, list(x), male, anger))
male <- persons$Gender == "M"
out$population_rate <- delta(function(x) rate(x, 1, mean(verbal$Anger)))
out$effect_of_gender <- delta(function(x) average(x, 1, persons$Anger) - average(x, 0, persons$Anger))
out$effect_of_anger <- delta(function(x) {
  (average(x, male, persons$Anger + 0.01) - average(x, male, persons$Anger - 0.01)) / 0.02
})

control <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-9, maxfun = 1e5))
crossed <- glmer(y ~ length + group + (1 | id) + (1 | item), school, binomial, control = control)
out$coef <- coef(crossed)$item[[1]]  # before the profile, which changes the fitted object
out$drop1 <- as.list(drop1(crossed, test = "Chisq")[c("AIC", "LRT")])
out$profile <- unname(confint(crossed, parm = "theta_", quiet = TRUE))
two <- glmer(y ~ mode + (1 + mode | id), verbal, binomial, control = control)
out$profile_slopes <- unname(confint(two, parm = "theta_", quiet = TRUE))

packages <- c("glmmTMB", "lme4", "ordinal", "emmeans", "performance", "car")
out$versions <- c(list(R = R.version.string), sapply(packages, function(p) format(packageVersion(p))))
lines <- sprintf('"%s": %s', names(out), sapply(out, toJSON, digits = 8, auto_unbox = TRUE, na = "null"))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "expected.json")
