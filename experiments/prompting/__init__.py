"""Prompts without clicks: learning the prompter, and exchanging annotations with other tools."""
