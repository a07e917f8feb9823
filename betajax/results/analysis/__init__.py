"""What follows a fit: robust errors, tests, the bootstrap, intervals, marginal effects, residuals and plots."""
