"""Explanations put to the test, and put into words."""
