"""Posterior results: draws, their diagnostics, predictions, leave-one-out scores and plots."""
