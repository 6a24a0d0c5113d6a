"""Tests trained models: their scores, their robustness and their explanations."""
