"""Linear constraints, in maximum likelihood and in least squares."""
