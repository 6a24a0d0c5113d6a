"""Decides which Dask worker computes which step, and what happens when one dies."""
