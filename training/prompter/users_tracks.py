"""What a user's prompts vouch for in a video's masks. The prompter must not learn from its own guesses."""

from typing import NamedTuple

import numpy as np

from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.tracking.sides import categories

_VOUCHED_S = 60
"""A correction speaks for so long. Nobody may have looked whether its track then passes to another object."""


class UsersTracks(NamedTuple):
    """Holds where the user has said that a category is in view, and where that it is not."""

    vouched: np.ndarray
    """(frames, instances) bool: whether the mask is of a track that the user started."""
    tracked: dict[str, np.ndarray]
    absent: dict[str, np.ndarray]
    """Both are (frames,) bool by category."""

    def at(self, row: int) -> dict[str, bool]:
        """Return whether each category is in view in a frame, for those of which that is known."""
        known = (name for name in self.tracked if self.tracked[name][row] or self.absent[name][row])
        return {name: bool(self.tracked[name][row]) for name in known}


def users_tracks(inputs: Inputs) -> UsersTracks:
    """Return what the prompts say of each frame, from a video's prompts and masks."""
    is_handed_over = "auto" in inputs["prompts"]["mark_kind"].to_numpy()
    vouched, absent = (_corrections if is_handed_over else _clicks)(inputs)
    present, members = inputs["masks"]["present"].to_numpy(), _members(inputs)
    all_named = np.array([not unnamed.any() for unnamed in inputs["masks"]["unnamed"]])
    return UsersTracks(
        vouched,
        {name: np.max(vouched[:, own], 1) for name, own in members.items()},
        {name: absent[name] & all_named & ~present[:, own].any(1) for name, own in members.items()},
    )


def _clicks(inputs: Inputs) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the vouched masks, and where a category would have a track, in a video that the user prompts.

    That is wherever the prompter may not start one. A category that the user never prompted may still be in
    the video.
    """
    is_users, proposing = _last_prompt(inputs)[1], inputs["prompts"]["proposing"].to_numpy()
    absent = {
        name: is_users[:, own].any() & ~np.max(proposing[:, own], 1) for name, own in _members(inputs).items()
    }
    return is_users & inputs["masks"]["present"].to_numpy(), absent


def _corrections(inputs: Inputs) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the same for a video that is left to the prompter, and of which the user has seen only parts.

    A prompt vouches for its track until that first breaks, and `gone` for its own frame.
    """
    prompts, present = inputs["prompts"], inputs["masks"]["present"].to_numpy()
    time_s, (since, is_users) = prompts["time_s"].to_numpy(), _last_prompt(inputs)
    missed = np.cumsum(~present, 0)
    is_unbroken = present & (missed == np.take_along_axis(missed, since, 0))
    is_gone = prompts["mark_kind"].to_numpy() == "gone"
    marked_s, instances = (
        prompts["picture_time_s"].to_numpy()[prompts["mark_picture"]],
        prompts["mark_instance"],
    )
    absent = {
        name: np.isin(time_s, marked_s[is_gone & instances.isin(list(members)).to_numpy()])
        for name, members in categories(prompts["instance"].to_numpy().tolist()).items()
    }
    return is_users & is_unbroken & (time_s[:, None] - time_s[since] <= _VOUCHED_S), absent


def _last_prompt(inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """Return the (frames, instances) rows at which each track was started, and whether the user did that."""
    by = inputs["masks"]["prompted_by"].to_numpy()
    rows = np.maximum.accumulate(np.arange(len(by))[:, None] * (by != ""))
    return rows, np.take_along_axis(by == "user", rows, 0)


def _members(inputs: Inputs) -> dict[str, np.ndarray]:
    instances = inputs["masks"]["instance"].to_numpy().tolist()
    return {name: np.isin(instances, list(members)) for name, members in categories(instances).items()}
