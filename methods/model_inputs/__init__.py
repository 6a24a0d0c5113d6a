"""Turns a video's results into what a phase model reads: clips, or a vector for each frame."""
