"""Trains the prompter from users' tracks, tool labels and COCO files."""
