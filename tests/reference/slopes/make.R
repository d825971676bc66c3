# From this folder: "Rscript make.R" simulates data.csv and writes mirt.json from it.
source("fitters.R")
set.seed(15)
n <- 900
persons <- data.frame(group = rep(c("a", "b", "c"), n / 3), ses = round(rnorm(n), 2))
place <- match(persons$group, c("a", "b", "c"))
ability <- 0.4 * persons$ses + c(0, -0.5, 0.3)[place] + c(1, 1.3, 0.8)[place] * rnorm(n)
binary <- sapply(1:10, function(j) {
  rbinom(n, 1, 0.2 + 0.8 * plogis(seq(1.4, 2.6, length.out = 10)[j] * ability - j %% 4 + 1))
})
ordered <- sapply(1:6, function(j) {
  findInterval((0.8 + j / 5) * ability + rlogis(n) + j / 4 - 1, if (j < 6) c(-1.2, 0, 1.4) else c(-1, 1))
})
colnames(binary) <- sprintf("b%02d", 1:10)
colnames(ordered) <- sprintf("o%02d", 1:6)
binary[cbind(1:300, sample(10, 300, TRUE))] <- NA
ordered[cbind(1:300, sample(6, 300, TRUE))] <- NA
write.csv(cbind(persons, binary, ordered), "data.csv", row.names = FALSE, na = "", quote = FALSE)

responses <- list("2PL" = binary, "3PL" = binary, graded = ordered, gpcm = ordered)
fits <- list()
for (type in names(responses)) {
  fits[[paste("regression", type)]] <- regression(responses[[type]], type, persons, ~ses)
  fits[[paste("groups", type)]] <- groups(responses[[type]], type, persons$group)
}
save_fits(fits, "mirt.json")
