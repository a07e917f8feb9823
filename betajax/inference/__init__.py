"""Tests, intervals, marginal effects and residuals of an estimate."""
