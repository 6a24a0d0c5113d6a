"""The methods, in NumPy and SciPy. Nothing here imports torch."""
