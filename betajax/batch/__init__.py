"""Many models at once: chunks in, results out. Nothing here opens a table."""
