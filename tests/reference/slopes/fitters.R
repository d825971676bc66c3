# Tightly converged mirt fits, each described by eirm's labels. validation/slopes.R uses them too.
suppressMessages({library(mirt); library(jsonlite)})

tight <- list(model = 1, quadpts = 81, TOL = 1e-7, verbose = FALSE,
              technical = list(NCYCLES = 3000, theta_lim = c(-9, 9)))

# Each of eirm's parameters as a function of mirt's table of values.
reported <- function(values, type) {
  first <- values[values$group == values$group[1], ]
  out <- c()
  for (item in setdiff(unique(first$item), c("GROUP", "BETA"))) {
    own <- setNames(first$value[first$item == item], first$name[first$item == item])
    steps <- own[grep("^d[0-9]+$", names(own))]
    if (type == "gpcm") steps <- diff(steps)  # mirt's are cumulative sums, from d0 = 0
    if (length(steps)) {
      out[sprintf("item[%s]:step[%d]", item, seq_along(steps))] <- steps
    } else {
      out[sprintf("item[%s]", item)] <- own["d"]
    }
    out[sprintf("discrimination:item[%s]", item)] <- own["a1"]
    if (type == "3PL") out[sprintf("guessing:item[%s]", item)] <- qlogis(own["g"])
  }
  slopes <- first[first$item == "BETA" & first$est, ]
  out[sub("^F1_", "", slopes$name)] <- slopes$value
  for (group in unique(values$group)[-1]) {
    own <- values[values$group == group & values$item == "GROUP", ]
    out[sprintf("group[T.%s]", group)] <- own$value[own$name == "MEAN_1"]
    out[sprintf("spread:group[T.%s]", group)] <- log(own$value[own$name == "COV_11"]) / 2
  }
  out
}

# mirt holds the covariance of g on the logit scale, with tied parameters under one name.
describe <- function(fit, type, covariance) {
  message(type, ": ", extract.mirt(fit, "iterations"), " EM cycles")
  values <- mod2values(fit)
  members <- lapply(strsplit(colnames(covariance), ".", fixed = TRUE), function(parts) {
    match(suppressWarnings(as.integer(parts[-1])), values$parnum)
  })
  jacobian <- sapply(members, function(rows) {
    (reported(moved(values, rows, 1e-6), type) - reported(moved(values, rows, -1e-6), type)) / 2e-6
  })
  list(llf = extract.mirt(fit, "logLik"), estimate = as.list(reported(values, type)),
       se = as.list(sqrt(diag(jacobian %*% covariance %*% t(jacobian)))))
}

moved <- function(values, rows, by) {
  logit <- values$name[rows] == "g"
  old <- values$value[rows]
  values$value[rows] <- ifelse(logit, plogis(qlogis(pmin(abs(old), 1)) + by), old + by)
  values
}

groups <- function(Y, type, group) {
  fit <- do.call(multipleGroup, c(tight, list(
    data = Y, itemtype = type, group = group, SE = TRUE, SE.type = "Oakes",
    invariance = c("free_means", "free_var", colnames(Y)))))
  describe(fit, type, vcov(fit))
}

# mirt has no observed information for a latent regression. So this takes second differences of
# the marginal likelihood, which it sums from mirt's own item curves at mirt's estimates.
regression <- function(Y, type, persons, formula, errors = TRUE) {
  fit <- do.call(mirt, c(tight, list(data = Y, itemtype = type, covdata = persons, formula = formula)))
  values <- mod2values(fit)
  if (!errors) return(list(llf = extract.mirt(fit, "logLik"), estimate = as.list(reported(values, type))))
  nodes <- matrix(seq(-9, 9, length.out = 101))
  items <- lapply(seq_len(ncol(Y)), function(j) extract.item(fit, j))
  scores <- apply(Y, 2, function(y) y - min(y, na.rm = TRUE) + 1)
  X <- model.matrix(formula, persons)
  by_item <- function(values, j) {
    own <- values[values$item == colnames(Y)[j], ]
    item <- items[[j]]
    item@par <- ifelse(own$name %in% c("g", "u"), qlogis(pmin(abs(own$value), 1)), own$value)
    terms <- t(log(probtrace(item, nodes)))[scores[, j], ]
    terms[is.na(terms)] <- 0
    terms
  }
  prior <- function(values) {
    dnorm(outer(drop(X %*% values$value[values$item == "BETA"]), drop(nodes), "-"), log = TRUE)
  }
  owners <- c(colnames(Y), "BETA")
  part <- function(values, k) if (k > ncol(Y)) prior(values) else by_item(values, k)
  parts <- lapply(seq_along(owners), part, values = values)
  total <- Reduce(`+`, parts)
  loglik <- function(rows, steps) {
    at <- moved(moved(values, rows[1], steps[1]), rows[2], steps[2])
    joint <- total
    for (k in unique(match(values$item[rows], owners))) joint <- joint - parts[[k]] + part(at, k)
    sum(log(rowSums(exp(joint))))
  }
  free <- which(values$est)
  h <- 1e-3
  information <- matrix(0, length(free), length(free))
  for (i in seq_along(free)) for (j in seq_len(i)) {
    rows <- free[c(i, j)]
    bend <- loglik(rows, c(h, -h)) + loglik(rows, c(-h, h)) - loglik(rows, c(h, h)) - loglik(rows, c(-h, -h))
    information[i, j] <- information[j, i] <- bend / (4 * h^2)
  }
  covariance <- solve(information)
  colnames(covariance) <- paste0("p.", values$parnum[free])
  describe(fit, type, covariance)
}

save_fits <- function(fits, path) {
  versions <- list(R = as.character(getRversion()), mirt = as.character(packageVersion("mirt")))
  write_json(list(versions = versions, fits = fits), path, auto_unbox = TRUE, digits = 8, pretty = TRUE)
}
