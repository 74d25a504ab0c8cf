"""The mathematics behind the lessons. NumPy and SciPy only."""
