"""The phase models. Each file has one architecture and its network."""
