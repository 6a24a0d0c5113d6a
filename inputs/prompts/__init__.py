"""Reads and rewrites `prompts/NAME.csv`."""
