"""Data for many models: matrices of responses, their samples matched to a design, and chunks for the batch engine."""
