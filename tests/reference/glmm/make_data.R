# Write school.csv: 240 persons in 20 schools answer most of 12 items in three testlets.
set.seed(20)
persons <- data.frame(
  id = sprintf("p%03d", 1:240), school = rep(sprintf("s%02d", 1:20), each = 12),
  group = sample(c("a", "b"), 240, TRUE), ses = round(rnorm(240), 2), weight = c(0.25, 0.75, 2)
)
items <- data.frame(
  item = sprintf("i%02d", 1:12), testlet = rep(c("t1", "t2", "t3"), each = 4),
  length = round(runif(12, -1, 1), 1)
)
person <- rep(1:240, each = 12)
item <- rep(1:12, 240)
long <- cbind(persons[person, ], items[item, ])
n <- nrow(long)
focal <- long$group == "b"
eta <- rnorm(20, 0, 0.6)[factor(long$school)] + rnorm(240)[person] + 0.4 * long$ses - 0.3 * focal +
  rnorm(12, 0, 0.7)[item] - 0.5 * long$length + focal * rnorm(12, 0, 0.7)[item] +
  rnorm(720, 0, 0.8)[factor(paste(long$id, long$testlet))]
long$y <- rbinom(n, 1, plogis(eta))
long$trials <- sample(2:6, n, TRUE)
long$wins <- rbinom(n, long$trials, plogis(eta))
long$minutes <- sample(1:4, n, TRUE)
long$count <- rpois(n, long$minutes * exp(eta / 2 - 0.5))
long$rating <- findInterval(eta + rlogis(n), c(-1.5, 0, 1.5))
long$credit <- pmin(long$rating, item %% 3 + 1)
# Persons differ less than chance would have it, so their variance is estimated as zero.
long$coin <- as.integer(xor((person + item) %% 2, runif(n) < 0.1))
write.csv(long[runif(n) > 0.25, ], "school.csv", row.names = FALSE, quote = FALSE)
