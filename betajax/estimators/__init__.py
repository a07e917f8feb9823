"""Estimators, each written once against the likelihood. None asks which family it has."""
