"""Many models at once, from the user's matrix to the table of results."""
