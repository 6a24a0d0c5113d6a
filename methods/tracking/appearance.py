"""What the user's instances look like, learnt from the frames just after their prompts."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from PIL import Image

from surgtwin.methods.tracking.state import State, grouped, nested

BACKGROUND = -1

_LEVELS, _COLOUR_SPREAD = np.linspace(0, 1, 5, dtype=np.float32), 0.04
_PATCHES = 32
"""The most that are kept of an object in one frame. The background keeps twice as many."""
_VIEWS, _PROMPTED_VIEWS, _VIEW_STEP_S = 12, 3, 2.9
_SOON_S = 50
"""For this long after a prompt, what has the instance's name is learnt even if its track has broken."""
_RIDGE = 1 / 30
_SIGHTED, _SIGHTED_PATCHES = 0.6, 2


def with_colours(features: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """Return a frame's (rows, columns, width) patch features, each joined to a soft histogram of its colour.

    A segmenter's features know steel from tissue, but it is mostly colour that tells two instruments apart.
    """
    colour = np.asarray(Image.fromarray(rgb).resize(features.shape[1::-1], Image.Resampling.BOX), np.float32)
    red, green, blue = np.exp(-((colour.transpose(2, 0, 1)[..., None] / 255 - _LEVELS) ** 2) / _COLOUR_SPREAD)
    histogram = np.einsum("yxr,yxg,yxb->yxrgb", red, green, blue).reshape(*features.shape[:2], -1)
    return _centred(np.dstack([_centred(features), _centred(histogram)]))


def _centred(features: np.ndarray) -> np.ndarray:
    features = features - features.mean((0, 1))
    return features / np.linalg.norm(features, axis=2, keepdims=True).clip(1e-6)


def patches_on(features: np.ndarray, mask: np.ndarray, most: int = _PATCHES) -> np.ndarray:
    """Return an even sample of the (patches, width) features that a bool mask covers."""
    rows, columns, _ = features.shape
    share = mask.reshape(rows, -1, columns, mask.shape[1] // columns).mean((1, 3))
    covered = features[share >= 0.6 * share.max()]
    return covered[np.linspace(0, len(covered) - 1, min(most, len(covered))).astype(int)]


def similarity(patches: np.ndarray, views: list[np.ndarray]) -> float:
    """Return how well the views explain the patches and the patches the best view, as a mean cosine."""
    cosines = [patches @ view.T for view in views]
    return float(np.hstack(cosines).max(1).mean() + max(each.max(0).mean() for each in cosines)) / 2


def cosine(first: np.ndarray, second: np.ndarray) -> float:
    """Return the cosine of the angle between two vectors."""
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


@dataclass
class Gallery:
    """Holds the patches of one instance in a few frames. The prompted frames come first."""

    views: list[np.ndarray] = field(default_factory=list)
    port: np.ndarray = field(default_factory=lambda: np.zeros(2))
    """The sum of its entries since the last prompt, each as in a `Pose`."""
    prompted_views: int = 0
    prompted_s: float = 0
    learnt_s: float = 0

    @classmethod
    def restore(cls, saved: State) -> Self:
        """Return the gallery whose `state` that was."""
        views = np.split(saved["patches"].astype(np.float32), saved["ends"][:-1])
        return cls(views, saved["port"], int(saved["prompted_views"]), *saved["times"].tolist())

    def state(self) -> dict[str, np.ndarray]:
        """Return the fields as arrays."""
        return {
            "patches": np.concatenate(self.views).astype(np.float16),
            "ends": np.cumsum([len(view) for view in self.views]),
            "port": self.port,
            "prompted_views": np.array(self.prompted_views),
            "times": np.array([self.prompted_s, self.learnt_s], float),
        }


class Appearance:
    """Says how much an object looks like each instance that the user has prompted."""

    def __init__(self, instances: int, state: State) -> None:
        self._instances = instances
        self._galleries = {n: Gallery.restore(saved) for n, saved in grouped(state, "gallery").items()}

    def __contains__(self, instance: int) -> bool:
        return instance in self._galleries

    def state(self) -> dict[str, np.ndarray]:
        """Return the galleries as arrays."""
        return nested("gallery", {n: gallery.state() for n, gallery in self._galleries.items()})

    def wants(self, instance: int, time_s: float, is_held: bool) -> bool:
        """Say whether to learn from an object that has an instance's name.

        A full gallery stays as it is. One that kept learning would follow a track onto whatever it drifts to.
        """
        gallery = self._galleries[instance]
        is_due = len(gallery.views) < _VIEWS and time_s - gallery.learnt_s >= _VIEW_STEP_S
        return is_due and (is_held or time_s - gallery.prompted_s < _SOON_S)

    def learn(
        self, instance: int, patches: np.ndarray, entry: np.ndarray, time_s: float, *, is_prompted: bool
    ) -> None:
        """Add a view. A prompt may say that the track went wrong, so it drops the views that were tracked."""
        gallery = self._galleries.setdefault(instance, Gallery())
        if is_prompted:
            kept = gallery.views[: gallery.prompted_views][1 - _PROMPTED_VIEWS :]
            gallery = self._galleries[instance] = Gallery(kept, np.zeros(2), len(kept) + 1, time_s)
        gallery.learnt_s, gallery.port = time_s, gallery.port + entry
        self._add(gallery, patches)

    def learn_background(self, features: np.ndarray, objects: np.ndarray) -> None:
        """Add a view of all that lies outside a bool mask of the objects, in place of the oldest."""
        gallery = self._galleries.setdefault(BACKGROUND, Gallery())
        del gallery.views[:-_VIEWS]
        self._add(gallery, patches_on(features, ~objects, 2 * _PATCHES))

    def _add(self, gallery: Gallery, patches: np.ndarray) -> None:
        # Rounded as a checkpoint keeps them, so that a resumed run goes on exactly.
        gallery.views.append(patches.astype(np.float16).astype(np.float32))
        vars(self).pop("_classifier", None)

    def likeness(self, patches: np.ndarray) -> np.ndarray:
        """Return (instances,) scores from about 0 to 1; NaN for an instance that was never prompted.

        The nearest patches say whether it is such a thing at all, and the classifier which of them it is.
        """
        scores = np.full(self._instances, np.nan)
        for instance, share in self.shares(patches).items():
            if instance != BACKGROUND:
                scores[instance] = (share + similarity(patches, self._galleries[instance].views)) / 2
        return scores

    def port_cosine(self, instance: int, entry: np.ndarray) -> float:
        """Return the cosine between an entry and the one that an instance had after its prompt."""
        return cosine(self._galleries[instance].port, entry)

    def shares(self, patches: np.ndarray) -> dict[int, float]:
        """Return the classifier's mean answer for each instance and for the `BACKGROUND`."""
        return dict(zip(sorted(self._galleries), patches.mean(0) @ self._classifier, strict=True))

    def sighted(self, features: np.ndarray) -> set[int]:
        """Return the instances that some patches of a whole frame look like."""
        is_seen = (features @ self._classifier > _SIGHTED).sum((0, 1)) >= _SIGHTED_PATCHES
        return set(np.array(sorted(self._galleries))[is_seen].tolist())

    @cached_property
    def _classifier(self) -> np.ndarray:
        """Return the (width, galleries) weights of a ridge regression in which all galleries count alike."""
        members = [np.concatenate(self._galleries[n].views) for n in sorted(self._galleries)]
        moments = sum(each.T @ each / len(each) for each in members) + _RIDGE * np.eye(members[0].shape[1])
        return np.linalg.solve(moments, np.transpose([each.mean(0) for each in members])).astype(np.float32)
