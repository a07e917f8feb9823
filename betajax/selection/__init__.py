"""Selection: L1 budgets, their paths and their cross-validation."""
