"""Reads tables as people and spreadsheets save them, and writes them safely."""
