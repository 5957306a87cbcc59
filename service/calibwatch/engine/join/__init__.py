"""Where a prediction meets its outcome."""
