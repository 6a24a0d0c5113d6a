"""Networks and their maths. NumPy at the boundary, torch inside, and no knowledge of the store."""


class ModelError(Exception):
    """A model cannot be had or cannot be used. The message says what to do."""
