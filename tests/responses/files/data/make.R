# Writes the R and SAS files of these tests: Rscript make.R (R 4.5, haven 2.5)
exam <- data.frame(id = c("a", "b", "c", "d"), Q1 = c(0L, 1L, NA, 1L), Q2 = c(1, 1, 0, 0))
suppressWarnings(haven::write_sas(exam, "exam.sas7bdat"))
write.table(exam, "quoted.txt")
write.table(exam, "bare.txt", quote = FALSE, sep = "\t")

wide <- exam
wide$z <- scale(c(1, 2, 3, 6), scale = FALSE)
wide$basis <- cbind(u = 1:4, v = 5:8)
model <- glm(Q2 ~ Q1, binomial, exam)
bytes <- as.raw(1:3)
helper <- compiler::cmpfun(eval(bquote(function(x) .(compiler::cmpfun(function(y) y + 1))(x))))
correlations <- cor(exam[-1], use = "complete.obs")
save(model, bytes, helper, wide, correlations, file = "workspace.RData")

saveRDS(tibble::tibble(
  person = c(1, 1, 2, 2),
  item = haven::labelled(c(1, 2, 1, 2), c(sum = 1, area = 2)),
  response = haven::labelled_spss(c(1, 2, 9, 1), c(Correct = 1, Incorrect = 2, Omitted = 9), 9),
  sex = haven::labelled(c(1L, 1L, 2L, 2L), c(Girl = 1L, Boy = 2L)),
  area = haven::labelled_spss(c("n", "n", "z", "z"), c(North = "n", South = "s"), "z"),
  age = haven::labelled_spss(c(10, 10, 98, 98), na_range = c(90, 99))
), "labelled.rds")
