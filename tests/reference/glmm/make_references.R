# In this folder: Rscript make_references.R [SECTION ...]. Each section writes SECTION.json.
source("fitters.R")

verbagg <- transform(
  lme4::VerbAgg,
  dif = as.numeric(Gender == "F" & mode == "do" & btype != "shout"),
  dep = c(rep(0, 3792), r2[1:3792] == "Y"),
  M = as.numeric(Gender == "M"), W = as.numeric(Gender == "F")
)
answers <- mirt::expand.table(mirt::LSAT6)
lsat <- data.frame(id = factor(1:1000), item = factor(paste0("item", col(answers))), y = unlist(answers))
school <- read.csv("school.csv", stringsAsFactors = TRUE)
probit <- binomial("probit")
cloglog <- binomial("cloglog")

sections <- list(
  scalar = function() c(
    lapply(list(1, 2, 3, 5, NULL), function(n) by_glmer("lsat", "y ~ 0 + item + (1|id)", nagq = n)),
    lapply(list(2, 3, 5, NULL), function(n) by_glmer("school", "y ~ group*ses + length + (1|id)", nagq = n)),
    list(
      by_glmer("lsat", "y ~ item + (1|id)", probit),
      by_glmer("lsat", "y ~ item + (1|id)", cloglog),
      by_glmmtmb("lsat", "y ~ item + (1|id)", probit),
      by_glmmtmb("lsat", "y ~ item + (1|id)", cloglog),
      by_glmer("verbagg", "r2 ~ btype + mode + Gender + (1|id)", probit),
      by_glmer("school", "y ~ group + ses + length + (1|id)", cloglog),
      by_glmmtmb("school", "y ~ item + group + ses + (1|id)", probit),
      by_glmmtmb("school", "y ~ item + group + ses + (1|id)", cloglog),
      by_glmer("school", "y ~ testlet/length + I(ses^2) + (1|school)"),
      by_glmer("school", "y ~ poly(ses, 2) + scale(length) + (1|id)"),
      by_glmer("school", "y ~ group + (0 + ses|school)"),
      by_glmer("school", "cbind(wins, trials - wins) ~ group + length + (1|id)"),
      by_glmmtmb("school", "cbind(wins, trials - wins) ~ item + ses + (1|id)"),
      by_glmmtmb("school", "cbind(wins, trials - wins) ~ length + (1|id)", probit),
      by_glmer("school", "count ~ group + length + offset(log(minutes)) + (1|id)", poisson()),
      by_glmmtmb("school", "count ~ item + ses + offset(log(minutes)) + (1|id)", poisson()),
      by_glmer("school", "coin ~ group + length + (1|id)"),
      by_glmer("school", "y ~ testlet + item + (1|id)", nagq = 1),
      by_glmer("school", "y ~ ses + I(2 * ses) + group + (1|id)")
    )
  ),
  verbagg = function() c(
    lapply(paste("r2 ~", c(
      "-1 + item + (1|id)",
      "item*Gender + (1|id)",
      "-1 + btype + mode + situ + (1|id)",
      "-1 + item + Anger + Gender + (1|id)",
      "-1 + item + dif + Gender + (1|id)",
      "-1 + item + dep + (1|id)",
      "-1 + item + dif + Gender + (1 + dif|id)",
      "-1 + item + (-1 + mode|id)",
      "-1 + item + (-1 + btype|id)",
      "-1 + item + Anger + Gender + (-1 + M|id) + (-1 + W|id)",
      "-1 + btype + mode + situ + (1|id) + (1|item)",
      "Anger + Gender + btype + situ + (1|id) + (1|item)"
    )), by_glmmtmb, data = "verbagg"),
    list(by_glmmtmb("verbagg", "r2 ~ -1 + btype + mode + situ + (1|id) + (-1 + mode|item)", errors = FALSE))
  ),
  quadrature = function() list(
    by_glmer("verbagg", "r2 ~ 0 + item + Gender + (1|id)"),
    by_tam(
      "verbagg", "r2 ~ 0 + item + (0 + mode|id)", ~ 0 + item, modes = c("modewant", "modedo"),
      Q = diag(2)[rep(1:2, each = 12), ], nodes = seq(-9, 9, length.out = 45)
    )
  ),
  several = function() list(
    by_glmmtmb("school", "y ~ item + ses + (1|school/id)"),
    by_glmmtmb("school", "y ~ 0 + item + (1|id) + (1|id:testlet)"),
    by_glmmtmb("school", "y ~ group + length + (1|id) + (1 + group|item)", modes = TRUE),
    by_glmmtmb("school", "y ~ group + (1|id) + (1|item) + (1|item:group)"),
    by_glmmtmb("school", "y ~ ses + (1|school) + (1|id) + (1|item)", modes = TRUE),
    by_glmmtmb("school", "y ~ ses + (1|id) + (1|item)", probit),
    by_glmmtmb("school", "y ~ ses + (1|id) + (1|item)", cloglog),
    by_glmmtmb("school", "cbind(wins, trials - wins) ~ item + (0 + testlet|id)", modes = TRUE),
    by_glmmtmb("school", "cbind(wins, trials - wins) ~ length + (1|item) + (1|school) + (0 + ses|school)"),
    by_glmmtmb("school", "count ~ ses + offset(log(minutes)) + (1|school/id) + (1|item)", poisson())
  ),
  adjacent = function() list(
    by_tam("verbagg", "resp ~ 0 + item:step + (1|id)", ~ 0 + item:step),
    by_tam("verbagg", "resp ~ item + step + (1|id)", ~ item + step, irtmodel = "RSM"),
    by_tam("school", "rating ~ item + step + (1|id)", ~ item + step, irtmodel = "RSM"),
    by_tam("school", "credit ~ 0 + item:step + ses + (1|id)", ~ 0 + item:step, "ses"),
    by_mirt("school", "credit ~ 0 + item:step + (1|id)")
  ),
  cumulative = function() list(
    by_clmm("verbagg", "resp", "btype + mode + Gender + (1|id)", 1),
    by_clmm("school", "rating", "group + ses + length + (1|id)", 1),
    by_clmm("school", "rating", "group + ses + length + (1|id)"),
    by_clmm("school", "rating", "ses + length + (1|id)", link = "probit"),
    by_clmm("school", "rating", "group + ses + (1|id) + (1|item)", 1)
  ),
  survey = function() list(
    by_tam("school", "y ~ 0 + item + ses + (1|id)", ~ 0 + item, "ses", "weight"),
    by_tam("school", "credit ~ 0 + item:step + (1|id)", ~ 0 + item:step, weights = "weight"),
    by_mirt("school", "y ~ 0 + item + (1|id)", "weight"),
    by_mirt("school", "y ~ 0 + item + (1|id)", cluster = "school"),
    by_mirt("school", "y ~ 0 + item + (1|id)", "weight", "school")
  ),
  methods = function() {
    formulas <- c("y ~ length + (1|id)", "y ~ group*ses + length + (1|id)", "y ~ ses + (1|id) + (1|item)")
    fits <- lapply(formulas, tight_glmer, data = "school", nagq = 1)
    test <- anova(fits[[1]], fits[[2]])
    rows <- seq(1, nrow(school), 100)
    lapply(2:3, function(k) list(
      formula = formulas[k], aic = AIC(fits[[k]]), bic = BIC(fits[[k]]), nobs = nobs(fits[[k]]),
      rows = rows - 1,
      ranef = with(as.data.frame(lme4::ranef(fits[[k]], condVar = TRUE)), list(
        group = grpvar, level = as.character(grp), mode = condval, sd = condsd
      )),
      conditional = unname(predict(fits[[k]], school[rows, ], type = "response")),
      fixed = unname(predict(fits[[k]], school[rows, ], re.form = NA)),
      pearson = unname(residuals(fits[[k]], "pearson")[rows]),
      anova = if (k == 2) {
        list(against = formulas[1], statistic = test$Chisq[2], df = test$Df[2], pvalue = test$Pr[2])
      }
    ))
  }
)

chosen <- commandArgs(trailingOnly = TRUE)
for (name in if (length(chosen)) chosen else names(sections)) {
  save_records(sections[[name]](), paste0(name, ".json"))
}
