"""`surgtwin evaluate --folds`: cross-validation, and paired differences between models."""
