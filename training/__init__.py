"""Trains models. One loop serves the phase models and the prompter."""
