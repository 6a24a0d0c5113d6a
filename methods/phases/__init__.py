"""From a network's answer for each frame to an operation's phases, and how far to trust them."""
