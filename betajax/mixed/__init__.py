"""Random effects: the marginal likelihood and its maximum."""
