"""Whole analyses that are built on `Model`."""
