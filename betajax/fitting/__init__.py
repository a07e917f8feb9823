"""Maximum likelihood: the starts, the search, and the finishing step that every estimator shares."""
