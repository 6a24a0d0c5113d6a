"""What all stages share: their contract, their view of the study, their registry and their runner."""


class Waiting(Exception):
    """Raised when a stage lacks something that only the user can give. The message says what to do."""


class KeyUnknown(Exception):
    """Raised when a stage's key needs something that this plan may not do, such as a download."""
