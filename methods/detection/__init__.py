"""Turns the prompter's maps of one frame into objects."""
