# Writes lme4.json. Run in this folder: Rscript make.R
library(lme4)
library(jsonlite)

control <- glmerControl("bobyqa", tolPwrss = 1e-13, calc.derivs = TRUE,
                        optCtrl = list(rhoend = 1e-9, maxfun = 1e5))
fit <- function(formula, nodes) glmer(formula, d, binomial, control, nAGQ = nodes)
terms <- function(model, pattern) {
  table <- coef(summary(model))
  rows <- grep(pattern, rownames(table))
  list(estimate = unname(table[rows, 1]), se = unname(table[rows, 2]),
       llf = as.numeric(logLik(model)), aic = AIC(model), bic = BIC(model))
}

items <- c("S1WantCurse", "S1WantScold", "S2WantShout", "S1DoCurse", "S2DoCurse", "S2DoScold")
d <- subset(VerbAgg, item %in% items)
d$item <- factor(d$item, items)
d$do <- (d$Gender == "M") * (d$mode == "do")
d$own <- (d$Gender == "M") * (d$item == "S2DoCurse")

write_json(list(
  versions = paste(R.version.string, "lme4", packageVersion("lme4")),
  items = items,
  quadrature = terms(fit(r2 ~ item * Gender + (1 | id), 25), ":"),
  laplace = terms(fit(r2 ~ item * Gender + (1 | id), 1), ":"),
  null = terms(fit(r2 ~ item + Gender + (1 | id), 25), "Gender"),
  bundle = terms(fit(r2 ~ item + Gender + do + (1 | id), 25), "^do"),
  together = terms(fit(r2 ~ item + Gender + do + own + (1 | id), 25), "^(do|own)")
), "lme4.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)
