"""Scores of phase recognition, each under a named protocol."""
