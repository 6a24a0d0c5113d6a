"""Decides which object is which, over any segmenter."""
