"""The phase models: a file for each network, what they share in `network`, and their `registry`."""
