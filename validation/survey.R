# The survey package's errors on the Austrian TIMSS data. survey.py calls this with a folder that
# holds students.csv and, for each jackknife, the estimates under every replicate's weights.
suppressPackageStartupMessages({library(survey); library(jsonlite)})
folder <- commandArgs(trailingOnly = TRUE)[1]
students <- read.csv(file.path(folder, "students.csv"))
zones <- sort(unique(students$zone))
up <- sapply(zones, function(z) ifelse(students$zone == z, 2 * students$half, 1))
designs <- list(one_sided = list(up, 1), two_sided = list(cbind(up, 2 - up), 0.5))
draws <- grep("^pv", names(students), value = TRUE)
results <- lapply(setNames(nm = names(designs)), function(name) {
  design <- svrepdesign(data = students, weights = ~weight, repweights = designs[[name]][[1]],
                        combined.weights = FALSE, type = "other", scale = designs[[name]][[2]],
                        rscales = 1, mse = TRUE)
  estimates <- as.matrix(read.csv(file.path(folder, paste0(name, ".csv"))))
  variance <- svrVar(estimates[-1, ], design$scale, design$rscales, mse = TRUE, coef = estimates[1, ])
  means <- lapply(draws, function(pv) svyby(reformulate(pv), ~female, design, svymean))
  sampling <- rowMeans(sapply(means, function(m) SE(m)^2))
  between <- apply(sapply(means, coef), 1, var)
  list(se = unname(sqrt(diag(variance))),
       mean_se = unname(sqrt(sampling + (1 + 1 / length(draws)) * between)))
})
results$version <- as.character(packageVersion("survey"))
write_json(results, file.path(folder, "survey.json"), digits = NA)
