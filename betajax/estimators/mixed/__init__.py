"""Random effects: marginal likelihood by Laplace and quadrature, and a Gibbs sampler."""
