# Writes observed.json. Run in this folder: Rscript observed.R DATA_FOLDER
source("../tests/reference/differential/observed.R")
fims <- read.csv(file.path(commandArgs(TRUE)[1], "fims_scored.csv"))
Y <- as.matrix(fims[grep("^M1", names(fims))])
save_reference(list(country = all_methods(Y, 0 + (fims$country == "Japan")),
                    sex = all_methods(Y, 0 + (fims$sex == 2))), "observed.json")
