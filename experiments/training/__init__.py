"""From a study's split and labels, or from another's checkpoint, to a folder under `models/`."""
