"""Tables, formulas, checks and column scaling: from what users have to what the likelihood takes."""
