"""Optimisers. They see a function to maximise, never a model, and report failure as an integer status."""
