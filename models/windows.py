"""Which frames make up a clip or a sequence. Spacings are in seconds, whatever the frame rate."""

import numpy as np

# Sampled times wander by up to a source frame, which must not cost a window its oldest entry.
_JITTER_S = 0.1


def look_back(
    time_s: np.ndarray, targets: np.ndarray, length: int, step_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """The rows nearest to `length` moments `step_s` apart that end at each of `targets`, oldest first.

    Also returns which of those moments lie within the video. The others repeat the earliest one that does,
    as Surgformer's clips do. Both are (targets, length), and no row lies after its target.
    """
    now = time_s[targets, None]
    steps = np.arange(length)[::-1]
    available = np.floor((now - time_s[0] + min(_JITTER_S, step_s / 2)) / step_s)
    wanted = now - np.minimum(steps, available) * step_s
    after = np.searchsorted(time_s, wanted)
    before = (after - 1).clip(0)
    return np.where(wanted - time_s[before] < time_s[after] - wanted, before, after), steps <= available
