# Writes exam.csv and observed.json. Run in this folder: Rscript make_observed.R
source("observed.R")
set.seed(1)
n <- 1600
focal <- rep(0:1, c(1000, 600))
school <- sample(40, n, TRUE)
ability <- rnorm(n) - 0.5 * focal + rnorm(40, sd = 0.4)[school]
eta <- outer(ability, seq(-1, 1, length.out = 12), "+")
eta[, 2] <- eta[, 2] - 0.7 * focal
eta[, 6] <- eta[, 6] + 0.9 * focal * ability
draw <- function(eta) (matrix(runif(length(eta)), n) < plogis(eta)) + 0
Y <- draw(eta)
P <- draw(eta[, 2:3]) + draw(eta[, 4:5])
colnames(Y) <- paste0("q", 1:12)
colnames(P) <- paste0("p", 1:2)
booklet <- rep(1:2, n / 2)
weight <- sample(1:5, n, TRUE) / 2
external <- round(ability + rnorm(n, sd = 0.3), 1)
write.csv(data.frame(focal, school, booklet, weight, external, Y, P), "exam.csv", row.names = FALSE, quote = FALSE)

values <- list(exam = all_methods(Y, focal))
both <- cbind(Y, P)
values$polytomous <- each(13:14, function(j) sibtest(both, focal, j))
B <- Y
B[booklet == 1, 1:2] <- NA
B[booklet == 2, 11:12] <- NA
total <- rowSums(B, na.rm = TRUE)
values$mh_booklets <- each(1:12, function(j) mantel_haenszel(B[, j], focal, paste(booklet, total)))
values$logistic_booklets <- each(3:10, function(j) logistic(B[, j], focal, total, booklet))
values$logistic_external <- each(1:12, function(j) logistic(B[, j], focal, external))
values$logistic_survey <- each(1:12, function(j) logistic(Y[, j], focal, rowSums(Y), NULL, weight, school))

data(VerbAgg, package = "lme4")
V <- tapply(VerbAgg$r2 == "Y", VerbAgg[c("id", "item")], sum)
values$verbal_aggression <- all_methods(V, tapply(VerbAgg$Gender == "M", VerbAgg$id, max))
save_reference(values, "observed.json")
