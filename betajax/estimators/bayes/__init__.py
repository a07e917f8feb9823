"""Bayesian estimators: the Gibbs sampler, and the Laplace and variational approximations."""
