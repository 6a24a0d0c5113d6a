"""Scores the twin itself: its masks, and what it says is in view."""
