"""What estimators return to users: NumPy and pandas objects, summaries, predictions and files."""
