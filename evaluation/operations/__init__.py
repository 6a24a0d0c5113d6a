"""Summaries of whole operations: the use of instruments, and which cases are unusual."""
