# Makes the R output of replication-lme4.ipynb. Run with R 4.5.3, lme4 2.0-6 and glmmTMB 1.1.14.
options(width = 90)
library(lme4)
long <- droplevels(subset(VerbAgg, situ == "other"))
long$Gender <- relevel(long$Gender, ref = "M")
tight <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-13, calc.derivs = TRUE,
                      optCtrl = list(rhoend = 1e-9, maxfun = 1e5))
m0 <- glmer(r2 ~ item + Gender + (1 | id), long, binomial, control = tight)
m1 <- glmer(r2 ~ item * Gender + (1 | id), long, binomial, control = tight)
anova(m0, m1)
VarCorr(m1)
round(tail(coef(summary(m1)), 11), 4)
round(head(ranef(m1)$id, 3), 4)
write.csv(round(coef(summary(m1))[, 1:2], 6), "glmer_coefficients.csv")

# glmer's errors come from finite differences; glmmTMB's gradient is exact.
exact <- glmmTMB::glmmTMB(r2 ~ item * Gender + (1 | id), long, family = binomial)
write.csv(round(coef(summary(exact))$cond[, 1:2], 6), "glmmtmb_coefficients.csv")
