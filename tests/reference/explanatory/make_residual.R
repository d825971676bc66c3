# Writes metafor.json. Run in this folder: Rscript make_residual.R
library(lme4)
library(metafor)
library(jsonlite)

d <- droplevels(subset(VerbAgg, grepl("^S[23]", item)))
d$male <- as.numeric(d$Gender == "M")
control <- glmerControl("bobyqa", tolPwrss = 1e-13, calc.derivs = TRUE,
                        optCtrl = list(rhoend = 1e-9, maxfun = 1e5))
model <- glmer(r2 ~ 0 + item + item:male + (1 | id), d, binomial, control, nAGQ = 21)
rows <- grep("male", names(fixef(model)))
items <- d[match(levels(d$item), d$item), c("item", "btype", "mode")]
items$difference <- fixef(model)[rows]
v <- as.matrix(vcov(model))[rows, rows]

second <- function(mods, ...) {
  rma.mv(difference, v, mods = mods, random = ~ 1 | item, data = items, test = "t",
         control = list(rel.tol = 1e-10), ...)
}
total <- second(~1)
fit <- second(~btype)
write_json(list(
  versions = paste(R.version.string, "lme4", packageVersion("lme4"),
                   "metafor", packageVersion("metafor")),
  items = levels(d$item),
  estimate = unname(coef(fit))[-1], se = fit$se[-1], pvalue = fit$pval[-1],
  ci_low = fit$ci.lb[-1], sd_total = sqrt(total$sigma2), sd_residual = sqrt(fit$sigma2),
  statistic = 2 * as.numeric(logLik(fit) - logLik(second(~btype, sigma2 = 0))),
  residuals = ranef(fit)$item$intrcpt
), "metafor.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)
