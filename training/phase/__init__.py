"""Trains the phase models, from a study's split and labels to a folder under `models/`."""
