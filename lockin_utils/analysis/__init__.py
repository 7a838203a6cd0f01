"""Statistics and geometry, in NumPy and pandas alone."""
