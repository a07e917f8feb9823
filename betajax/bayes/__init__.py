"""Bayesian estimation: priors, the sampler, Gaussian approximations and the posterior."""
