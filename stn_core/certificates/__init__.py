"""Vote counts to confidence bounds to radii. NumPy and SciPy only."""
