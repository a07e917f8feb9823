# Stores R's model matrices for formulas on simulated data. Run from the repository's root:
#   Rscript tests/data/model_matrices.R
# A matrix is stored as its rank and two fixed mixtures of its columns, for the training rows and then the new rows.
library(splines)
set.seed(1)

simulate <- function(n) {
  data.frame(
    y = round(rbeta(n, 5, 5), 3), x = round(rnorm(n), 2), z = round(rnorm(n), 2), t = round(runif(n, 0.5, 10), 2),
    dose = sample(c(0, 0, 0, 1, 2, 5, 10), n, TRUE), k = sample(rep_len(0:3, n)), treated = rbinom(n, 1, 0.5),
    flag = runif(n) < 0.5, a = rep_len(c("p", "q", "r"), n), b = rep_len(rep(c("u", "v"), each = 3), n),
    class = sample(rep_len(1:3, n)), yield = round(runif(n, 1, 5), 2), lambda = round(runif(n, 1, 5), 2),
    x.1 = round(runif(n, 1, 5), 2), `a b` = round(rnorm(n), 2), `a b c` = round(rnorm(n), 2),
    Intercept = round(rnorm(n), 2), check.names = FALSE
  )
}
training <- simulate(48)
new <- simulate(6)
new$t <- c(-3, 0.1, 4, 7, 11, 15)
new$x <- seq(-1, 1, length.out = 6)

# The columns of these equal R's one by one.
same_columns <- c(
  "I(x > 0 & treated)", "I(x > 0 & t > 5)", "I(x > 0 | t > 5 & z < 0)", "I(!x > 0)", "I(!flag & z > 0 | treated)",
  "I(!treated == 1)", "I(-x^2)", "I(2^-x)", "I(2^x^2)", "I((-k)^2 - -z)", "I(-k %% 3)", "I(2 * k %% 3)",
  "I(t %/% 2 * 3)", "I(t / 2 %/% 1)", "I(k %in% c(1, 3))", "I(!a %in% c('p', 'r'))", "I(k + 1 %in% 1:2)",
  "I(k %in% 1:2 + x)", "I(a == 'p' | b != 'u')", "I(k == '2')", "I(flag == TRUE)", "I(flag == F)", "I(flag * x)",
  "I(xor(flag, x > 0))", "(x > 0) + z", "flag * x", "ifelse(x > 0, x, 0)", "ifelse(flag, T, F)",
  "ifelse(a == 'p', x, ifelse(a == 'q', z, 1L))", "ifelse(x > 0, 'high', 'low')", "ifelse(k > 0, log(k), -1)",
  "pmin(x, z, 0.5) + pmax(t - 5, 0)", "as.factor(k)", "factor(class)", "as.numeric(flag) + as.integer(t)",
  "as.numeric(factor(a))", "as.numeric(as.character(factor(k)))", "as.numeric(a == 'q')", "as.character(k)",
  "relevel(factor(a), ref = 'q')", "relevel(as.factor(k), '2')", "relevel(factor(k), ref = 2)",
  "factor(a, levels = c('r', 'p', 'q'))", "factor(k, c(3, 2, 1, 0))", "factor(k, levels = c('2', '0', '1', '3'))",
  "factor(class, labels = c('one', 'two', 'three'))", "factor(k, 0:3, c('lo', 'lo', 'mid', 'hi'))", "factor(x > 0)",
  "interaction(a, b)", "paste(a, b)", "ordered(k)", "factor(k, ordered = TRUE)", "C(factor(a), sum)",
  "C(factor(k), contr.helmert)", "C(factor(a), contr.treatment(3, base = 2))", "C(factor(a), contr.SAS)",
  "C(factor(a), base = 3)", "cut(t, c(-Inf, 3, 6, Inf))", "cut(k, breaks = c(0, 1, 3), include.lowest = TRUE)",
  "cut(t, seq(-5, 20, by = 12.5), right = FALSE, labels = c('early', 'late'))",
  "log(yield) + sqrt(lambda) + log(x.1)", "log(`lambda`, 2) + log(yield, base = 10)", "I(`a b c` - `a b`)",
  "Intercept + x", "sin(2 * pi * t / 12) + cos(2 * pi * t / 12)", "ceiling(t) + round(x, digits = 1) + atan(z)",
  "qlogis(yield / 6) + plogis(x) + qnorm(lambda / 6)", "scale(x) + scale(z, scale = F) + scale(t, center = FALSE)",
  "scale(t, center = 5, scale = 2)", "ns(t, df = 4)", "ns(t, 1)", "ns(dose, df = 2)", "ns(dose, df = 4)",
  "splines::ns(t, knots = c(3, 6))", "ns(t, knots = 5, Boundary.knots = c(2, 8))", "ns(t, df = 3, Boundary = c(2, 8))",
  "ns(t, knots = quantile(t, c(0.3, 0.6)))", "0 + ns(t, df = 4, intercept = TRUE)", "0 + ns(log(yield), 2)",
  "ns(t, df = 2):a", "bs(x, df = 5)", "bs(x, degree = 1, knots = c(-0.5, 0.5))", "bs(dose, df = 4, degree = 2)",
  "0 + bs(x, df = 5, intercept = TRUE)", "bs(t, df = 5, Boundary.knots = c(1, 9))", "poly(t, 3)",
  "poly(t, degree = 2, raw = T)", "poly(x, z, degree = 2)", "poly(x, z, degree = 2, raw = TRUE)",
  "x %in% a", "a / x", "(x + z + t)^2 - x:z", "0 + a + b", "a * b - 1", "x + (0 + z)", "0 + flag + a", "x:flag"
)
# These span the same space as R's columns.
same_space <- c(
  "a:b", "0 + a:b", "a + b %in% a", "(x + z) %in% (a + b)", "x + z %in% a * b", "(a + b) / x", "a * b - a", "x:a",
  "x:a + x:b", "x:z + x:a", "a:x + a:b", "0 + x:a + b", "0 + x + x:a", "x + x:a:b", "0 + a:b + x:b", "a:b + a:flag",
  "(1 + x) * a", "I(x > 0):z", "I(x > 0):a", "0 + I(x > 0)", "flag:I(z > 0)", "0 + poly(x, 2):b", "a:ns(t, 2) - 1",
  "ns(t, df = 3, intercept = TRUE)", "b * bs(x, df = 4, intercept = TRUE)", "x:z + x:C(factor(a), sum)",
  "0 + b:z + b:a"
)

stored <- function(text) {
  frame <- suppressWarnings(model.frame(as.formula(paste("~", text)), training))
  design <- model.matrix(terms(frame), frame)
  # The new rows follow the training rows, so that every level occurs. The terms hold what the training rows gave.
  both <- model.matrix(terms(frame), suppressWarnings(model.frame(terms(frame), rbind(training, new))))
  stopifnot(all.equal(c(both[seq_len(nrow(design)), ]), c(design)))
  mixtures <- both %*% cbind(cos(seq_len(ncol(both))), 1 / seq_len(ncol(both)))
  list(rank = qr(design)$rank, same_columns = text %in% same_columns, mixtures = unname(t(round(mixtures, 7))))
}
formulas <- c(same_columns, same_space)
answers <- list(training = training, new = new, formulas = sapply(formulas, stored, simplify = FALSE))
jsonlite::write_json(answers, "tests/data/model_matrices.json", dataframe = "columns", digits = NA, auto_unbox = TRUE)
