# Abilities in a two-dimensional regression and in many-facet models. Run with Rscript in this folder.
suppressMessages({library(TAM); library(jsonlite)})
control <- function(nodes) {
  list(nodes = nodes, conv = 1e-7, convD = 1e-8, convM = 1e-8, maxiter = 3000, Msteps = 8)
}
out <- list()

verbal <- lme4::VerbAgg
scores <- with(verbal, tapply(as.integer(r2 == "Y"), list(id, item), sum))
persons <- verbal[match(rownames(scores), verbal$id), ]
do <- as.integer(grepl("Do", colnames(scores)))
fit <- tam.mml(
  scores, Q = cbind(1 - do, do), Y = cbind(persons$Gender == "M", (persons$Anger - 20) / 5),
  control = control(seq(-11, 11, length.out = 49)), verbose = FALSE
)
stopifnot(fit$iter < 3000)
out$dimensions <- list(
  llf = -fit$deviance / 2, eap = unname(as.matrix(fit$person[c("EAP.Dim1", "EAP.Dim2")])),
  se = unname(as.matrix(fit$person[c("SD.EAP.Dim1", "SD.EAP.Dim2")]))
)

# Two of five raters score each of 120 essays on four criteria, from 0 to 3.
set.seed(1)
essays <- data.frame(id = rep(1:120, each = 2), rater = paste0("R", replicate(120, sample(5, 2))))
essays$girl <- essays$id %% 2
eta <- rnorm(120, sd = 1.4)[essays$id] + 0.6 * essays$girl - (as.integer(factor(essays$rater)) - 3) / 3
criteria <- paste0("c", 1:4)
essays[criteria] <- lapply(c(-0.6, 0, 0.2, 0.7), function(b) findInterval(eta - b + rlogis(240), c(-1.8, 0, 1.8)))
write.csv(essays, "essays.csv", row.names = FALSE, quote = FALSE)

facets <- function(formula, ...) {
  fit <- tam.mml.mfr(
    essays[criteria], facets = essays["rater"], formulaA = formula, pid = essays$id, ...,
    control = control(seq(-8, 8, length.out = 121)), verbose = FALSE
  )
  stopifnot(fit$iter < 3000)
  wle <- tam.wle(fit, convM = 1e-9, Msteps = 200, progress = FALSE)
  list(
    llf = -fit$deviance / 2, eap = fit$person$EAP, se = fit$person$SD.EAP,
    wle = wle$theta, wle_se = wle$error,
    raters = fit$xsi.facets$xsi[fit$xsi.facets$facet == "rater"]
  )
}
out$rating_scale <- facets(~ item + step + rater)
out$partial_credit <- facets(~ item + item:step + rater, formulaY = ~ girl, dataY = essays["girl"])

out$versions <- list(R = R.version.string, TAM = format(packageVersion("TAM")))
lines <- sprintf('"%s": %s', names(out), sapply(out, toJSON, digits = 6, auto_unbox = TRUE))
writeLines(c("{", paste(lines, collapse = ",\n"), "}"), "tam.json")
