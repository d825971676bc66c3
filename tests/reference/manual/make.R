# Runs the R calls of docs/coming-from-r.md and writes r.json. In this folder: Rscript make.R
suppressMessages({
  library(lme4); library(mirt); library(TAM); library(emmeans); library(ordinal); library(jsonlite)
})
options(warn = 1)
out <- list()

# lme4, ordinal and emmeans, on the verbal aggression data.
tight <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-13, calc.derivs = TRUE,
                      optCtrl = list(rhoend = 1e-9, maxfun = 1e5))
m0 <- glmer(r2 ~ btype + mode + (1 | id), VerbAgg, binomial, control = tight)
m <- glmer(r2 ~ btype * mode + (1 | id), VerbAgg, binomial, control = tight)
rows <- c(1, 400, 4000, 7584)
new <- VerbAgg[rows, ]
out$glmer <- list(
  fixef = lme4::fixef(m), se = sqrt(diag(vcov(m))), logLik = c(logLik(m)),
  sd = as.data.frame(VarCorr(m))$sdcor, ranef = head(ranef(m)$id[[1]]), chisq = anova(m0, m)$Chisq[2],
  rows = rows - 1, link = predict(m, new), zero = predict(m, new, type = "response", re.form = NA),
  residuals = residuals(m)[rows])
out$car <- list(type_3 = car::Anova(m, type = 3)$Chisq[-1],
                equal = car::linearHypothesis(m, "btypescold = btypeshout")$Chisq[2])
out$emmeans <- list(
  link = as.data.frame(emmeans(m, ~ btype)),
  response = as.data.frame(emmeans(m, ~ mode | btype, type = "response")),
  pairs = as.data.frame(pairs(emmeans(m, ~ btype), adjust = "holm")))
out$profile <- c(confint(m0, parm = "modedo", quiet = TRUE))
m <- clmm(resp ~ btype + (1 | id), data = VerbAgg, control = clmm.control(gradTol = 1e-6))
out$clmm <- list(thresholds = m$alpha, beta = m$beta, logLik = c(logLik(m)))

# TAM, on the 12 items in which someone else is to blame.
long <- droplevels(subset(VerbAgg, situ == "other"))
P <- tapply(as.integer(long$resp) - 1, long[c("id", "item")], sum)
Y <- (P > 0) + 0
male <- as.vector(tapply(long$Gender == "M", long$id, max))
anger <- as.vector(tapply(long$Anger, long$id, max))
fine <- list(nodes = seq(-12, 12, length.out = 121), conv = 1e-8, convD = 1e-9, convM = 1e-8,
             maxiter = 5000, progress = FALSE)
tam_values <- function(m) list(logLik = -m$deviance / 2, xsi = m$xsi$xsi)
m <- tam.mml(Y, control = fine)
persons <- match(0:12, rowSums(Y))  # one for each total score
out$tam <- list(rasch = tam_values(m), persons = persons - 1, eap = m$person$EAP[persons],
                wle = tam.wle(m, progress = FALSE)$theta[persons])
out$tam$pcm <- tam_values(tam.mml(P, irtmodel = "PCM", control = fine))
out$tam$rsm <- tam_values(tam.mml(P, irtmodel = "RSM", control = fine))
out$tam$regression <- tam_values(
  tam.mml(Y, formulaY = ~ anger, dataY = data.frame(anger = anger - 20), control = fine))
out$tam$group <- tam_values(tam.mml(Y, group = male, control = fine))
out$tam$weights <- tam_values(tam.mml(Y, pweights = anger, control = fine))
facets <- function(...) {
  capture.output(m <- tam.mml.mfr(Y, facets = data.frame(g = c("F", "M")[male + 1]),
                                  formulaA = ~ item * g, control = fine, ...))
  list(logLik = -m$deviance / 2, xsi = as.list(setNames(m$xsi.facets$xsi, m$xsi.facets$parameter)))
}
out$tam$facets <- facets()
out$tam$facets_centred <- facets(constraint = "items")

# TAM with slopes, with known items, and with the two situations in the place of raters.
m <- tam.mml.2pl(P, irtmodel = "GPCM", control = fine)
out$tam$gpcm <- list(logLik = -m$deviance / 2, a = unname(m$B[, 2, 1]))
m <- tam.mml(Y, xsi.fixed = cbind(1:3, c(-1, -0.5, 0)), control = fine)
out$tam$known <- c(tam_values(m), mean = m$beta[1])
by_situation <- lapply(c("S1", "S2"), function(s) P[, startsWith(colnames(P), s)])
rated <- do.call(rbind, by_situation)
colnames(rated) <- substring(colnames(rated), 3)
capture.output(m <- tam.mml.mfr(rated, facets = data.frame(rater = rep(c("S1", "S2"), each = 316)),
                                pid = rep(1:316, 2), formulaA = ~ item + rater + step, control = fine))
out$tam$raters <- list(logLik = -m$deviance / 2,
                       xsi = m$xsi.facets$xsi[m$xsi.facets$facet == "rater"])

# mirt's testlet model: each item has one slope, on the general and on its specific factor.
mode <- 1 + grepl("Do", colnames(Y))
model <- mirt.model(paste0(
  "G = 1-12\nCOV = S1*S1, S2*S2\nCONSTRAIN = ",
  paste0("(", 1:12, ", a1, a", mode + 1, ")", collapse = ", ")))
m <- bfactor(Y, mode, model, TOL = 1e-7, quadpts = 61, verbose = FALSE,
             technical = list(NCYCLES = 20000))
values <- coef(m, simplify = TRUE)
out$mirt_testlet <- list(logLik = extract.mirt(m, "logLik"), a = unname(values$items[, "a1"]),
                         variances = unname(diag(values$cov)))

# mirt's DIF test, with each of three items freed in turn.
g <- c("F", "M")[male + 1]
m <- multipleGroup(Y, 1, g, itemtype = "2PL", TOL = 1e-7, quadpts = 121, verbose = FALSE,
                   technical = list(NCYCLES = 20000),
                   invariance = c("slopes", "intercepts", "free_means", "free_var"))
tests <- DIF(m, c("a1", "d"), scheme = "drop", items2test = c(1, 6, 11), verbose = FALSE,
             TOL = 1e-7, quadpts = 121, technical = list(NCYCLES = 20000))
out$mirt_dif <- list(item = rownames(tests), X2 = tests$X2)

# Mantel-Haenszel on a given anchor: the studied item joins the anchor in the matching score.
anchor <- 1:6
studied <- 7:12
p <- sapply(studied, function(j) {
  counts <- table(male, Y[, j], rowSums(Y[, c(anchor, j)]))
  mantelhaen.test(counts[, , apply(counts, 3, sum) > 1])$p.value
})
out$mh_anchor <- list(anchor = colnames(Y)[anchor], item = colnames(Y)[studied], pvalue = p,
                      adjusted = p.adjust(p, "BH"))

# The three proportional-odds models of lordif, for one item, with the total as the trait.
frame <- data.frame(y = ordered(P[, "S2DoScold"]), theta = rowSums(P), g = g)
fits <- lapply(c(y ~ theta, y ~ theta + g, y ~ theta * g), function(f) clm(f, data = frame))
out$proportional_odds <- 2 * diff(sapply(fits, logLik))

packages <- c("lme4", "mirt", "TAM", "emmeans", "ordinal", "car")
out$versions <- c(list(R = as.character(getRversion())),
                  sapply(packages, function(p) as.character(packageVersion(p)), simplify = FALSE))
write_json(out, "r.json", digits = I(9), auto_unbox = TRUE, pretty = TRUE)
