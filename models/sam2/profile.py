"""How much of SAM 2's work is done. Whatever is set here changes the masks."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    """Sets SAM 2's image size and how much it remembers. The defaults are SAM 2 as published."""

    shape: tuple[int, int] = (1024, 1024)
    """The height and the width that an image is resized to, each a multiple of 32."""
    pooling: tuple[int, ...] = (1,) * 7
    """For the prompted frame, then for each recent frame from new to old: its memory is averaged over squares
    of this side. Older frames are forgotten."""
    remembers_absence: bool = True
    """Whether frames without the instance take the place of those with it."""
    patience_s: float = math.inf
    """An instance that has been out of view for this long is looked for only every `patience_s`."""
    restores_colours: bool = False
    """Whether a washed-out, dim or tinted picture is first made ordinary."""
    crops: bool = False
    """Whether the tracker sees the content box alone."""

    def grid(self, stride: int) -> tuple[int, int]:
        """Return the rows and the columns of the feature map with this stride."""
        return self.shape[0] // stride, self.shape[1] // stride


PROFILES = {
    "reference": Profile(),
    "fast": Profile(
        shape=(384, 448),
        crops=True,
        pooling=(2, 2, 2),
        remembers_absence=False,
        patience_s=4.0,
        restores_colours=True,
    ),
}
