"""Finds recordings, and turns them into upright RGB pictures with times."""
