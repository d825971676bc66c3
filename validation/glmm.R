# From the repository's root: Rscript validation/glmm.R DATA_FOLDER. Writes validation/glmm.json.
source("tests/reference/glmm/fitters.R")
read <- function(name) read.csv(file.path(commandArgs(trailingOnly = TRUE)[1], name))

melt <- function(wide, items) {
  long <- data.frame(
    wide[setdiff(names(wide), items)], id = factor(wide$student), row.names = NULL,
    item = factor(rep(items, each = nrow(wide)), items), y = unlist(wide[items], use.names = FALSE)
  )
  long[!is.na(long$y), ]
}

items <- read("timss2011_austria_items.csv")
wide <- transform(read("timss2011_austria.csv"), school = factor(school), class = factor(class))
austria <- merge(melt(transform(wide, weight = weight / mean(weight)), items$item), items)
first <- transform(subset(wide, booklet == 1), weight = weight / mean(weight))
booklet <- droplevels(merge(melt(first, items$item), items))
wide <- transform(read("timss2011_partial_credit.csv"), taiwan = as.numeric(country == 158))
credit <- melt(wide, grep("^M0", names(wide), value = TRUE))
wide <- transform(read("fims_scored.csv"), japan = as.numeric(country == "Japan"))
fims <- melt(wide, grep("^M1", names(wide), value = TRUE))

save_records(list(
  by_mirt("booklet", "y ~ 0 + item + (1|id)", "weight", "school"),
  by_tam("credit", "y ~ 0 + item:step + taiwan + (1|id)", ~ 0 + item:step, "taiwan",
         nodes = seq(-12, 12, length.out = 161)),
  by_mirt("credit", "y ~ 0 + item:step + (1|id)"),
  by_tam("fims", "y ~ 0 + item + japan + (1|id)", ~ 0 + item, "japan"),
  by_tam("austria", "y ~ 0 + item + female + (1|id)", ~ 0 + item, "female", "weight"),
  by_glmmtmb("booklet", "y ~ 0 + item + (1|school) + (1|id) + (1|id:content)"),
  by_glmmtmb("austria", "y ~ female + content + cognitive + (1|id) + (1|item)"),
  by_glmmtmb("austria", "y ~ female + (1|school/id) + (1|item)"),
  by_glmmtmb("austria", "y ~ female + (1|id) + (1 + female|item)")
), "validation/glmm.json")
