# Stores the answers of betareg, sandwich, lmtest and glmmTMB on simulated data. Run from the repository's root:
#   Rscript tests/r_answers/make_answers.R
library(betareg) # Its extended beta needs the package statmod.
library(glmmTMB)
set.seed(1)

n <- 200
table <- data.frame(
  x = round(rnorm(n), 2), z = round(rnorm(n), 2), shift = round(runif(n, -0.3, 0.3), 2),
  w = sample(rep_len(c(0.5, 0.75, 1.25, 1.5), n)), a = rep_len(1:12, n), b = sample(7, n, TRUE)
)
draw <- function(eta, log_phi) rbeta(n, plogis(eta) * exp(log_phi), plogis(-eta) * exp(log_phi))
eta <- with(table, -0.6 + 0.4 * x - 0.3 * z)
table$y <- round(draw(eta, 3 + 0.3 * table$z), 4)
table$grouped <- round(draw(eta + rnorm(12, 0, 0.5)[table$a] + rnorm(7, 0, 0.4)[table$b], 3 + 0.3 * table$z), 4)
stretch <- rexp(n, 1 / 0.3)
table$bounded <- round(pmin(pmax((1 + 2 * stretch) * draw(2 * eta + 1.2, 2 + 0.3 * table$z) - stretch, 0), 1), 4)
shown <- 1:8 # the rows whose predictions and residuals are stored

errors <- function(covariance) unname(sqrt(diag(covariance)))
predicted <- function(fit, ...) unname(predict(fit, table[shown, ], ...))
estimates <- function(fit) list(params = unname(coef(fit)), stderr = errors(vcov(fit)), loglik = c(logLik(fit)))
exact <- betareg.control(fstol = 1e-12, reltol = 1e-15)
beta <- function(formula, ...) betareg(formula, table, ..., control = exact)

by_link <- function(link, precision_link) {
  fit <- beta(y ~ x + z | z, link = link, link.phi = precision_link)
  c(estimates(fit), list(
    link = link, precision_link = precision_link, aic = AIC(fit), bic = BIC(fit),
    pseudo_r_squared = fit$pseudo.r.squared, mean = predicted(fit, type = "response"),
    variance = predicted(fit, type = "variance"), precision = predicted(fit, type = "precision"),
    quantiles = predicted(fit, type = "quantile", at = c(0.05, 0.5, 0.9)),
    density = predicted(fit, type = "density", at = 0.3), cdf = predicted(fit, type = "probability", at = 0.3),
    residuals = sapply(c("quantile", "pearson", "deviance", "response"), simplify = FALSE,
                       function(kind) unname(residuals(fit, kind)[shown])),
    leverage = unname(hatvalues(fit)[shown]), cooks_distance = unname(cooks.distance(fit)[shown])
  ))
}
links <- c("logit", "probit", "cloglog", "loglog", "cauchit", "log", "logit", "logit")
precision_links <- c(rep("log", 6), "sqrt", "identity")

full <- beta(y ~ x + z | z)
smaller <- beta(y ~ x + z | 1)
smallest <- beta(y ~ x | 1)
tested <- function(result) list(statistic = result$Chisq[2], df = result$Df[2], p_value = result$`Pr(>Chisq)`[2])
tests <- function(null) list(lr = tested(lmtest::lrtest(null, full)), wald = tested(lmtest::waldtest(null, full)))
log_likelihood <- function(p) {
  mu <- with(table, plogis(p[1] + p[2] * x + p[3] * z))
  phi <- exp(p[4] + p[5] * table$z)
  sum(dbeta(table$y, mu * phi, (1 - mu) * phi, log = TRUE))
}
extended <- betareg(bounded ~ x + z | z, table, dist = "xbetax", control = betareg.control(quad = 20, reltol = 1e-15))

# glmmTMB stops at about five digits, so two Newton steps on its own objective follow.
polished <- function(formula, family) {
  objective <- glmmTMB(formula, table, family = family, dispformula = ~z)$obj
  point <- with(objective$env, last.par.best[if (length(random)) -random else TRUE])
  for (step in 1:2) {
    curvature <- numDeriv::jacobian(function(p) c(objective$gr(p)), point)
    point <- point - solve(curvature, c(objective$gr(point)))
  }
  loglik <- -c(objective$fn(point))
  fixed <- names(point) != "theta"
  list(
    params = unname(point[fixed]), stderr = errors(solve(curvature))[fixed], loglik = loglik,
    sd = I(unname(exp(point[!fixed]))), effects = unname(with(objective$env, last.par[random]))
  )
}

answers <- list(
  versions = sapply(c("betareg", "glmmTMB"), function(name) format(packageVersion(name)), simplify = FALSE),
  table = table,
  links = unname(Map(by_link, links, precision_links)),
  observed_stderr = errors(solve(-numDeriv::hessian(log_likelihood, coef(full)))),
  intervals = unname(confint(full, level = 0.9)),
  p_values = unname(lmtest::coeftest(full)[, 4]),
  weights = estimates(betareg(y ~ x + z | z, table, weights = w, control = exact)),
  offsets = estimates(beta(y ~ x + z + offset(shift) | z + offset(-2 * shift))),
  bias = list(
    correct = estimates(betareg(y ~ x + z | z, table, type = "BC", control = exact)),
    reduce = estimates(betareg(y ~ x + z | z, table, type = "BR", control = exact))
  ),
  sandwich = errors(sandwich::sandwich(full)),
  cluster = errors(sandwich::vcovCL(full, cluster = table$a, type = "HC0")),
  tests = list(`y ~ x + z` = tests(smaller), `y ~ x` = tests(smallest)),
  extended = c(estimates(extended), list(
    mean = predicted(extended, type = "response"), p_lower = predicted(extended, type = "probability", at = 0)
  )),
  ordered = polished(bounded ~ x + z, ordbeta()),
  random = list(
    `(1 | a)` = polished(grouped ~ x + z + (1 | a), beta_family()),
    `(1 | a) + (1 | b)` = polished(grouped ~ x + z + (1 | a) + (1 | b), beta_family())
  )
)
jsonlite::write_json(answers, "tests/r_answers/answers.json", dataframe = "columns", digits = I(11), auto_unbox = TRUE)
