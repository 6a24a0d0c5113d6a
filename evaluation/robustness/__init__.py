"""`surgtwin evaluate --robustness`: what the models make of corrupted videos, and of other groups of them."""
