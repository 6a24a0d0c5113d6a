"""`surgtwin report`: static pages on a study, its videos and its models' neurons, to hand to colleagues."""
