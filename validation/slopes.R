# From this folder: "Rscript slopes.R DATA_FOLDER" writes slopes.json.
source("../tests/reference/slopes/fitters.R")
folder <- commandArgs(TRUE)[1]
anxiety <- read.csv(file.path(folder, "anxiety.csv"))
symptoms <- as.matrix(anxiety[, paste0("R", 1:29)]) - 1
timss <- read.csv(file.path(folder, "timss2011_partial_credit.csv"))
points <- as.matrix(timss[, grep("^M0", names(timss))])
timss$taiwan <- 1 * (timss$country == 158)
timss$girl <- 1 * (timss$sex == 1)
austria <- read.csv(file.path(folder, "timss2011_austria.csv"))
austria <- austria[!is.na(austria$female), ]
booklets <- as.matrix(austria[, grep("^M0", names(austria))])

# The 29 steep anxiety items give posteriors narrower than the spacing of 81 nodes.
tight$quadpts <- 151

# Second differences in the 148 or 349 parameters of the longer tests would take many minutes.
save_fits(list(
  "austria regression 2PL" = regression(booklets, "2PL", austria["female"], ~female, errors = FALSE),
  "timss groups gpcm" = groups(points, "gpcm", ifelse(timss$taiwan == 1, "b", "a")),
  "timss regression gpcm" = regression(points, "gpcm", timss, ~ taiwan + girl),
  "anxiety groups graded" = groups(symptoms, "graded", ifelse(anxiety$gender == 1, "b", "a")),
  "anxiety regression graded" = regression(symptoms, "graded", anxiety, ~ age + gender + education, errors = FALSE)
), "slopes.json")
