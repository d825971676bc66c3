# Writes data.csv and designs.json. Run from this folder: Rscript make.R
# A matrix is stored as its column names and its products with two fixed vectors of weights.
suppressMessages({library(lme4); library(splines); library(jsonlite)})
set.seed(1)

persons <- data.frame(
  id = sprintf("p%02d", 1:12), school = rep(c("s1", "s2", "s3"), each = 4),
  g = rep(c("f", "m"), 6), z = round(rnorm(12, 50, 10), 1), flag = rep(c(TRUE, TRUE, FALSE), 4)
)
items <- data.frame(item = paste0("i", 1:4), a = c("a1", "a2", "a1", "a2"))
d <- merge(persons, items)
n <- nrow(d)
d$b <- sample(c("b1", "b2", "b3"), n, TRUE)
d$x <- round(runif(n, 0.5, 4), 3)
d$k <- sample(c(2L, 5L, 20L, 100L), n, TRUE)
d$x.1 <- round(rnorm(n), 3)
d$`a b` <- round(rnorm(n), 3)
d$class <- sample(c("u", "v"), n, TRUE)
d$C <- round(rnorm(n), 3)
d$y <- rbinom(n, 1, 0.5)
write.csv(d, "data.csv", row.names = FALSE, quote = FALSE)
d[] <- lapply(d, function(column) if (is.character(column)) factor(column) else column)
new <- transform(d[1:5, ], x = c(0.1, 1, 2, 4.5, 6))
new$`a b` <- d$`a b`[1:5]

spelled <- c(
  "1", "item", "-1 + item", "0 + item + g", "item - 1", "item + 0 + 1", "item - 0", "item * g",
  "-1 + item * g", "0 + item:g", "item:g", "g + item:g", "item + item:g", "g:item + item",
  "0 + x + item:g", "0 + x:a + b", "0 + x:a + x:b", "x:a + a:b", "a / b", "a / x", "a / b / g",
  "(a + g) / b", "a / (b + x)", "x %in% a", "a + b %in% a", "(b + x) %in% (a + g)",
  "a * b %in% g", "(a + b + g)^2", "(a + b + x)^3 - a:b", "(a + b)**2", "a:b^2", "a * b - a",
  "a * b * g - a:b:g", "(a - 1) * b", "-(a + 1) + b", "a + -b + b", "item * z", "item:z",
  "0 + flag", "flag * item", "0 + flag:x", "I(k^2)", "I(k * k * k)", "I(-k^2 + 2^-1)", "k:x",
  "I((x + 1)^2) + I(x + 1^2)", "I(flag + flag)", "I(x > 2)", "0 + I(x > 2 & k < 20 | !flag)",
  "I(!x > 2)", "I(b == 'b2')", "I(a != \"a1\")", "I(b %in% c('b1', 'b3'))", "I(k %in% 1:5)",
  "I(x * k %% 3)", "I((x * k) %% 3)", "I(x * k %/% 3)", "I(x * b %in% 'b1')", "I(k == '5')",
  "factor(k)", "as.factor(k) * g", "factor(k, levels = c(100, 2, 20, 5))", "factor(x > 2)",
  "factor(g, labels = c('girl', 'boy'))", "ordered(b)", "0 + ordered(b)",
  "relevel(b, 'b2')", "relevel(b, ref = 3) * x", "relevel(factor(k), ref = '20')",
  "interaction(a, g)", "as.numeric(b)", "as.integer(x)", "as.numeric(as.character(k))",
  "ifelse(x > 2, x, 0)", "ifelse(k > 5, 'high', 'low')", "cut(x, 3)", "cut(k, c(0, 5, 50, Inf))",
  "cut(x, quantile(x), include.lowest = TRUE, right = FALSE)", "dummy(b, 'b2')",
  "scale(x)", "scale(z) * item", "scale(x, scale = FALSE)", "scale(x, center = F)",
  "scale(x, center = 2, scale = 4)", "scale(log(k))", "I(z - mean(z))", "I(x / sd(x, na.rm = TRUE))",
  "log(x) + sqrt(k) + exp(x.1)", "log(k, 2) + abs(x.1) + round(x, 1)", "pmin(x, 2) + qlogis(x / 5)",
  "poly(x, 3)", "poly(z, 2) * a", "a:poly(x, degree = 2)", "poly(k, 2, raw = TRUE)",
  "bs(x)", "bs(x, df = 6)", "bs(x, 4, degree = 2)", "bs(x, knots = c(1.5, 3), intercept = TRUE)",
  "bs(x, df = 5, Boundary.knots = c(1, 3.5))", "ns(x)", "ns(x, 3)", "splines::ns(z, df = 2):g",
  "ns(x, knots = quantile(x, c(.3, .6)))", "ns(x, 4, intercept = TRUE)",
  "ns(x, df = 3, Boundary.knots = c(1, 3.5))", "cbind(x, z)",
  "C(b, contr.sum) * g", "C(b, sum)", "C(item, helmert)", "C(item, contr.poly)", "C(b, base = 2)",
  "C(b, contr.treatment(3, base = 3))", "C(b, contr.SAS)", "0 + C(b, sum) + C(item, sum)",
  "x.1 + `a b`", "scale(`a b`):class", "I(x.1^2) + C + C(b)", "item + offset(log(k))",
  "offset(z) + a + offset(x / 2)"
)
term <- function(depth) {
  if (depth == 0 || runif(1) < 0.2) return(sample(c("a", "b", "g", "x", "z", "flag"), 1))
  joined <- paste(term(depth - 1), sample(c("+", "+", "*", ":", ":", "/", "%in%"), 1), term(depth - 1))
  sprintf(sample(c("%s", "%s", "(%s)", "(%s)", "(%s)^2"), 1), joined)
}
random <- replicate(150, paste0(
  sample(c("", "", "0 + "), 1), term(3), sample(c("", "", " - a", " - a:b", " - 1"), 1)
))
bars <- c(
  "(1 | id)", "(x | id)", "(0 + a | id)", "(-1 + b + x | id)", "(1 + a * x | id)", "(1 + x || id)",
  "(a + x || id)", "(0 + a || id)", "(1 | id) + (0 + x | id)", "(1 | school/id)", "(1 | id:a)",
  "(x | school/g)", "(1 | school/g/id)", "(1 | id) + (1 + g | item)", "(0 + scale(z) | item)",
  "(0 + dummy(b, 'b2') | id)"
)

digest <- function(X) {
  rows <- seq_len(NROW(X))
  unname(crossprod(as.matrix(X), cbind(sin(rows), cos(rows^2))))
}
fixed <- function(text) {
  frame <- suppressWarnings(model.frame(as.formula(paste("~", text)), d))
  X <- model.matrix(terms(frame), frame)
  offset <- model.offset(frame)
  out <- list(formula = text, names = I(as.character(colnames(X))), digest = digest(X))
  if (!is.null(offset)) out$offset <- digest(offset)
  if (grepl("^(scale|poly|bs|ns)\\(x", text)) {
    out$new <- digest(suppressWarnings(model.matrix(terms(frame), model.frame(terms(frame), new))))
  }
  out
}
random_part <- function(text) {
  control <- glmerControl(check.nobs.vs.nlev = "ignore", check.nobs.vs.nRE = "ignore")
  terms <- glFormula(as.formula(paste("y ~", text)), d, binomial, control = control)$reTrms
  blocks <- lapply(seq_along(terms$cnms), function(i) list(
    grouping = gsub("[()]", "", names(terms$cnms)[i]), names = I(terms$cnms[[i]]),
    levels = I(unique(rownames(terms$Ztlist[[i]]))), digest = digest(t(as.matrix(terms$Ztlist[[i]])))
  ))
  list(formula = text, blocks = blocks)
}
lines <- function(cases) {
  paste(vapply(cases, toJSON, "", auto_unbox = TRUE, digits = I(11)), collapse = ",\n")
}
cat(sprintf(
  '{"versions": "%s, lme4 %s",\n"spelled": [\n%s],\n"generated": [\n%s],\n"bars": [\n%s]}\n',
  R.version.string, packageVersion("lme4"), lines(lapply(spelled, fixed)),
  lines(lapply(unique(random), fixed)), lines(lapply(bars, random_part))
), file = "designs.json")
