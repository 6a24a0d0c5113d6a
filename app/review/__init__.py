"""`surgtwin review`: a local page on which phases are labelled, and prompts are given and corrected."""
