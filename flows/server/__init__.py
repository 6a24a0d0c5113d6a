"""Runs a Prefect server on this machine, for its own user alone."""
