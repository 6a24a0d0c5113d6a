"""Other tools' formats: annotations and checkpoints come in, and phases, masks and overlay videos go out."""
