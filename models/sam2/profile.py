"""How much of SAM 2's work is done. Whatever is set here changes the masks."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    """Sets SAM 2's image size and how much it remembers. The defaults are SAM 2 as published."""

    side: int = 1024
    pooling: tuple[int, ...] = (1,) * 7
    """For the prompted frame, then for each recent frame from new to old: its memory is averaged over squares
    of this side. Older frames are forgotten."""
    remembers_absence: bool = True
    """Whether frames without the instance take the place of those with it."""
    patience_s: float = math.inf
    """An instance that has been out of view for this long is looked for only every `patience_s`."""
    restores_colours: bool = False
    """Whether a washed-out, dim or tinted picture is first made ordinary."""


PROFILES = {
    "reference": Profile(),
    "fast": Profile(
        side=512, pooling=(2, 2, 2), remembers_absence=False, patience_s=4.0, restores_colours=True
    ),
}
