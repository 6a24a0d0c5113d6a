"""`surgtwin review`: a local page to look through twins, and to give and correct prompts."""
