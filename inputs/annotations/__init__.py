"""Other tools' annotations. Each reader gives a list of `Sheet`s, and `files` chooses the reader."""
