# Fit one model tightly with each reference program, and return a record of the same shape.

record <- function(program, data, formula, options, llf, params, bse = NULL, sd = NULL, ...) {
  message(program, ": ", formula, " ", format(llf, nsmall = 4))
  list(
    program = program, data = data, formula = formula, options = options, llf = as.numeric(llf),
    names = I(names(params)), params = I(unname(params)),
    bse = if (!is.null(bse)) I(unname(bse)), variances = sd, ...
  )
}

# A row per standard deviation, and per correlation, of the random effects.
variances <- function(blocks) {
  do.call(rbind, unname(Map(function(group, block) {
    at <- which(lower.tri(block, diag = TRUE), arr.ind = TRUE)
    own <- at[, 1] == at[, 2]
    data.frame(
      row.names = NULL,
      group = sub("\\.[0-9]+$", "", group), term = rownames(block)[at[, 2]],
      other = ifelse(own, NA, rownames(block)[at[, 1]]),
      value = ifelse(own, sqrt(abs(block[at])), suppressWarnings(cov2cor(block))[at])
    )
  }, names(blocks), blocks)))
}

one_variance <- function(variance, terms = "(Intercept)") {
  variances(list(id = matrix(variance, length(terms), dimnames = list(terms, terms))))
}

# nlminb stops early on flat likelihoods, so Newton steps finish the job.
polished <- function(par, fn, gr, ...) {
  par <- nlminb(par, fn, gr, control = list(iter.max = 1000, eval.max = 1000))$par
  curvature <- eigen(optimHess(par, fn, gr), symmetric = TRUE)
  kept <- curvature$values > 1e-3
  axes <- curvature$vectors[, kept, drop = FALSE]
  for (i in 1:3) par <- par - drop(axes %*% (crossprod(axes, drop(gr(par))) / curvature$values[kept]))
  stopifnot(max(abs(gr(par))) < 1e-3)
  list(par = par, objective = fn(par), convergence = 0)
}

by_glmmtmb <- function(data, formula, family = binomial(), errors = TRUE, modes = FALSE) {
  fit <- glmmTMB::glmmTMB(
    as.formula(formula), get(data), family, se = errors, sparseX = c(cond = TRUE),
    control = glmmTMB::glmmTMBControl(optimizer = polished, rank_check = "skip")
  )
  record(
    "glmmTMB", data, formula, list(family = family$family, link = family$link, nagq = 1),
    -fit$fit$objective, glmmTMB::fixef(fit)$cond, if (errors) sqrt(diag(vcov(fit)$cond)),
    variances(glmmTMB::VarCorr(fit)$cond),
    modes = if (modes) lapply(glmmTMB::ranef(fit, condVar = FALSE)$cond, function(table) {
      list(levels = rownames(table), values = unname(as.matrix(table)))
    })
  )
}

# At the tightest inner tolerance, rounding can stop lme4's step-halving: take the next one then.
tight_glmer <- function(data, formula, family = binomial(), nagq = 25) {
  for (tolerance in 10^(-13:-11)) {
    control <- lme4::glmerControl(
      optimizer = "bobyqa", tolPwrss = tolerance, calc.derivs = FALSE,
      optCtrl = list(rhoend = 1e-9, maxfun = 1e5)
    )
    fit <- try(lme4::glmer(as.formula(formula), get(data), family, control, nAGQ = nagq))
    if (!inherits(fit, "try-error")) return(fit)
  }
  stop("glmer could not fit ", formula)
}

# lme4 differences its deviance in steps of 1e-4, where the noise of the inner iterations can move
# an error by 3%. Steps of a fiftieth of each error are clear of it.
glmer_errors <- function(fit) {
  theta <- lme4::getME(fit, "theta")
  rough <- sqrt(diag(as.matrix(suppressWarnings(vcov(fit, use.hessian = FALSE)))))
  hessian <- optimHess(
    c(theta, lme4::fixef(fit)), lme4::getME(fit, "devfun"),
    control = list(ndeps = c(0 * theta + 0.1, rough) / 50)
  )
  sqrt(diag(2 * solve(hessian)))[-seq_along(theta)]
}

# Without `nagq`, 25 nodes stand for the converged integral, which is eirm's default.
by_glmer <- function(data, formula, family = binomial(), nagq = NULL) {
  nodes <- if (is.null(nagq)) 25 else nagq
  fit <- tight_glmer(data, formula, family, nodes)
  # Under quadrature lme4 measures the log-likelihood from that of the saturated model.
  y <- lme4::getME(fit, "y")
  trials <- weights(fit)
  saturated <- if (family$family == "poisson") {
    dpois(y, y, log = TRUE)
  } else {
    dbinom(round(y * trials), trials, y, log = TRUE)
  }
  record(
    "glmer", data, formula, list(family = family$family, link = family$link, nagq = nagq),
    logLik(fit) + (nodes > 1) * sum(saturated), lme4::fixef(fit),
    glmer_errors(fit), variances(lme4::VarCorr(fit))
  )
}

score_matrix <- function(long, response) {
  score <- long[[response]]
  tapply(as.integer(score) - is.factor(score), long[c("id", "item")], identity)
}

person_rows <- function(long) long[match(levels(long$id), long$id), ]

# The coefficients under which `design` gives each item's and step's easiness.
coefficients_of <- function(steps, design) {
  cells <- as.data.frame.table(steps, responseName = "easiness")
  fit <- lm(update(design, easiness ~ .), na.omit(cells))
  stopifnot(max(abs(residuals(fit))) < 1e-8)
  na.omit(coef(fit))
}

# `design` is the formula's part in item and step; `regression` its numeric person covariates.
by_tam <- function(data, formula, design, regression = NULL, weights = NULL, modes = NULL,
                   nodes = seq(-10, 10, length.out = 161), ...) {
  long <- get(data)
  scores <- score_matrix(long, all.vars(as.formula(formula))[1])
  persons <- person_rows(long)
  fit <- TAM::tam.mml(
    scores, Y = if (!is.null(regression)) as.matrix(persons[regression]),
    pweights = if (!is.null(weights)) persons[[weights]], verbose = FALSE, ...,
    control = list(nodes = nodes, conv = 1e-8, convD = 1e-8, convM = 1e-9, maxiter = 5000)
  )
  stopifnot(fit$iter < 5000)
  steps <- fit$AXsi[, -1, drop = FALSE] - fit$AXsi[, -ncol(fit$AXsi), drop = FALSE]
  steps[col(steps) > apply(scores, 2, max, na.rm = TRUE)] <- NA
  dimnames(steps) <- list(item = colnames(scores), step = seq_len(ncol(steps)))
  record(
    "TAM", data, formula,
    list(family = if (ncol(steps) > 1) "adjacent" else "binomial", person_weights = weights),
    -fit$deviance / 2, c(setNames(fit$beta[-1, 1], regression), coefficients_of(steps, design)),
    sd = if (is.null(modes)) one_variance(fit$variance) else one_variance(fit$variance, modes)
  )
}

# clmm models P(score < step) = F(threshold - eta), so a step's easiness is minus its threshold.
by_clmm <- function(data, response, terms, nagq = NULL, link = "logit") {
  long <- get(data)
  long[[response]] <- ordered(long[[response]])
  fit <- do.call(ordinal::clmm, list(
    as.formula(paste(response, "~", terms)), long, link = link, nAGQ = if (is.null(nagq)) 25 else nagq,
    control = ordinal::clmm.control(method = "ucminf", gradTol = 1e-10, grtol = 1e-7, grad = "central")
  ))
  params <- c(setNames(-fit$alpha, paste0("step", seq_along(fit$alpha))), fit$beta)
  record(
    "clmm", data, paste(response, "~ 0 + step +", terms),
    list(family = "cumulative", link = link, nagq = nagq), logLik(fit), params,
    sqrt(diag(vcov(fit)))[seq_along(params)], variances(ordinal::VarCorr(fit))
  )
}

# mirt gives full observed-information errors and person scores, which TAM does not. Its
# "Rasch" variance is not quite the maximum, so a common slope stands for the standard deviation.
by_mirt <- function(data, formula, weights = NULL, cluster = NULL) {
  long <- get(data)
  scores <- score_matrix(long, all.vars(as.formula(formula))[1])
  persons <- person_rows(long)
  w <- if (is.null(weights)) rep(1, nrow(scores)) else persons[[weights]]
  model <- sprintf("F = 1-%1$d \n CONSTRAIN = (1-%1$d, a1)", ncol(scores))
  fit <- mirt::mirt(
    as.data.frame(scores), model, "gpcm", SE = TRUE, SE.type = "Oakes", survey.weights = w,
    quadpts = 161, TOL = 1e-9, verbose = FALSE, technical = list(theta_lim = c(-10, 10), NCYCLES = 5000)
  )
  covariance <- mirt::vcov(fit)
  if (!is.null(c(weights, cluster))) {
    rows <- mirt::estfun.AllModelClass(fit, weights = w)
    stopifnot(max(abs(colSums(rows))) < 1e-4)
    registerS3method("estfun", "rows", function(x, ...) x$rows, asNamespace("sandwich"))
    meat <- nrow(rows) * sandwich::meatCL(
      structure(list(rows = rows), class = "rows"), type = "HC0", cadjust = TRUE,
      cluster = if (is.null(cluster)) seq_along(w) else persons[[cluster]]
    )
    covariance <- covariance %*% meat %*% covariance
  }
  # mirt's intercepts are the running sums of an item's steps.
  step <- sequence(apply(scores, 2, max, na.rm = TRUE))
  contrast <- cbind(0, diag(length(step)))
  contrast[cbind(which(step > 1), which(step > 1))] <- -1
  values <- mirt::extract.mirt(fit, "parvec")
  labels <- paste0("item", colnames(scores)[cumsum(step == 1)], if (max(step) > 1) paste0(":step", step))
  record(
    "mirt", data, formula,
    list(family = if (max(step) > 1) "adjacent" else "binomial", person_weights = weights, cluster = cluster),
    mirt::extract.mirt(fit, "logLik"), setNames(drop(contrast %*% values), labels),
    sqrt(diag(contrast %*% covariance %*% t(contrast))), one_variance(values[1]^2)
  )
}

save_records <- function(records, path) {
  packages <- c("lme4", "glmmTMB", "TAM", "ordinal", "mirt", "sandwich")
  versions <- c(R = format(getRversion()), sapply(packages, function(p) packageDescription(p)$Version))
  lines <- vapply(records, jsonlite::toJSON, "", auto_unbox = TRUE, digits = I(10), null = "null", na = "null")
  writeLines(c(
    paste0('{"versions": ', jsonlite::toJSON(as.list(versions), auto_unbox = TRUE), ', "records": ['),
    paste0(lines, c(rep(",", length(lines) - 1), "")), "]}"
  ), path)
}
