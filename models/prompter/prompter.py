"""The trained prompter: finds whole objects in an image, has SAM 2 refine them, and says what they may be."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from surgtwin.inputs.card_fields import TOOL, Supervision
from surgtwin.methods.detection.regions import (
    apart_by_type,
    instrument_regions,
    organ_region,
    region_logits,
    rejoined,
)
from surgtwin.methods.detection.spots import GRID, SIDE, find_spots
from surgtwin.methods.imaging.content_box import WHOLE, square
from surgtwin.methods.tracking.pose import box_and_point
from surgtwin.methods.tracking.prompts import Prompt
from surgtwin.models.prompter.classifier import PatchClassifier, inner_layers
from surgtwin.models.prompter.encoder import PatchEncoder
from surgtwin.models.prompter.outliner import PROFILE, SAM_SIDE, Outliner
from surgtwin.models.runtime.batches import AdaptiveBatcher
from surgtwin.models.runtime.device import Placement, to_numpy
from surgtwin.models.runtime.weight_files import restore
from surgtwin.models.sam2.encoder import ImageFeatures
from surgtwin.models.sam2.network import Sam2

_COMMON, _SPOT_DOUBT = 1.6, 1.3
"""A doubtful instrument is most likely of a common type, so its sureness gains this many times that type's
handicap. A spot has no outline to vouch for it, and loses the second number."""
_LEAST_SPOT = 0.08
"""A spot of a lower probability is not worth a mask."""
_SURE_CELL, _OUTSIDE = 6.0, -8.0
_SAM_REACH = 4
"""In cells: how far beyond the outliner's region SAM 2 may extend it."""


class FoundObject(NamedTuple):
    """Holds one object that the prompter has found in an image."""

    cells: np.ndarray
    """(side / 4, side / 4) logits of its mask."""
    token: np.ndarray
    logit: np.ndarray
    """(categories,): the log-odds of each; −∞ for what it cannot be."""
    parts: np.ndarray
    """The `PARTS`, as fractions of the image."""
    is_spot: bool = False


class FoundObjects(NamedTuple):
    """Holds the objects in an image, after they have competed for its pixels."""

    label_map: np.ndarray
    """(height, width) uint8: 0 for the background, or else 1 + the position of the object."""
    token: np.ndarray
    logit: np.ndarray
    sureness: np.ndarray
    """(objects,): the log-odds that each can be named at all."""
    parts: np.ndarray


class Maps(NamedTuple):
    """Holds what the networks make of one image."""

    patches: np.ndarray
    """(categories, GRID, GRID): the classifier's logits."""
    cells: np.ndarray
    """(outputs, side / 4, side / 4): the outliner's logits."""
    features: ImageFeatures


class Prompter:
    """Finds objects with the outliner. A category that it had no masks of is found as a spot, for SAM 2."""

    def __init__(
        self,
        dinov2: Path,
        sam: Path,
        placement: Placement,
        weights: Path,
        taught: Mapping[str, Supervision],
        outlined: Mapping[str, Sequence[str]],
    ) -> None:
        """`taught` and `outlined` are from the prompter's card."""
        self._encoder = PatchEncoder(dinov2, placement)
        self.placement = placement
        self._sam = Sam2.load(sam, PROFILE, self.placement)
        self._classifier, self._outliner = trained_parts(weights, self._encoder.width, taught, outlined)
        in_one_file(self._classifier, self._outliner).to(self.placement.device)
        self._handicap = to_numpy(self._outliner.handicap) if self._outliner else np.zeros(0)
        self.batches = AdaptiveBatcher(self.placement.device)
        self._taught, self._outputs = taught, list(outlined)
        self._covers = np.array([[name in each for name in taught] for each in outlined.values()], bool)
        self._is_spotted = np.array([all(name not in each for each in outlined.values()) for name in taught])
        is_type = [name in outlined.get(TOOL, ()) for name in taught]
        self._commonness = _COMMON * to_numpy(self._classifier.handicap) * is_type

    def find(self, images: Sequence[np.ndarray], most_alike: int, most: int) -> Iterator[FoundObjects]:
        """Yield at most `most` objects for each (height, width, 3) uint8 image, which is all content."""
        for rgb, maps in zip(images, self.batches.all(self.maps, images), strict=True):
            yield self._composed(self._objects(maps, most_alike)[:most], rgb.shape[:2])

    @torch.inference_mode()
    def maps(self, images: list[np.ndarray]) -> list[Maps]:
        """Run the encoders, the classifier and the outliner on a batch of images."""
        patches = self._encoder([square(rgb, WHOLE, SIDE) for rgb in images])
        logits = self._classifier(inner_layers(patches)) - self._classifier.handicap[:, None]
        features = self._sam.features(images)
        cells = self._outliner(patches, features)[0] if self._outliner else features.fine[:, :0]
        return list(map(Maps, to_numpy(logits.unflatten(2, (GRID, GRID))), to_numpy(cells), features.apart()))

    def _objects(self, maps: Maps, most_alike: int) -> list[FoundObject]:
        """Return the instruments, then the spots, then the organs: each lies in front of those after it."""
        cells, instruments, organs = maps.cells, [], []
        for n, (output, covers) in enumerate(zip(self._outputs, self._covers, strict=True)):
            mask = (cells[n] > 0) & (cells[n] == cells.max(0))
            if output == TOOL:
                instruments = [_draft(cells[n], *each) for each in self._typed(mask, maps.patches, covers)]
            elif (organ := organ_region(mask)) is not None:
                logit = np.where(covers, cells[n][organ].mean() - self._handicap[n], -np.inf)
                organs.append(_draft(cells[n], organ, logit))
        refined = self._refined(maps.features, instruments + organs)
        return [*refined[: len(instruments)], *self._spots(maps, most_alike), *refined[len(instruments) :]]

    def _typed(
        self, mask: np.ndarray, maps: np.ndarray, is_type: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each instrument's region and logits, unless it is rather part of a spot, such as a bag."""
        parts = [part for each in instrument_regions(mask) for part in apart_by_type(each, maps[is_type])]
        for region in rejoined(parts, maps[is_type]):
            logit = region_logits(maps, region)
            if not (self._is_spotted[logit.argmax()] and logit.max() > 0):
                yield region, np.where(is_type, logit, -np.inf)

    def _refined(self, features: ImageFeatures, drafts: Sequence[FoundObject]) -> list[FoundObject]:
        """Prompt SAM 2 with all the outliner's objects at once, and add its logits to theirs."""
        if not drafts:
            return []
        cells = self.placement.send(torch.tensor(np.stack([each.cells for each in drafts])))
        segments = self._sam.refine(features, [Prompt.at(each.parts) for each in drafts], cells)
        return [
            draft._replace(cells=draft.cells + logits.clip(_OUTSIDE, -_OUTSIDE), token=token)
            for draft, logits, token in zip(
                drafts, to_numpy(segments.logits), to_numpy(segments.tokens), strict=True
            )
        ]

    def _spots(self, maps: Maps, most_alike: int) -> list[FoundObject]:
        """Have SAM 2 outline the likeliest spots. One that lies on a surer one is a second opinion."""
        spotted, kinds = np.flatnonzero(self._is_spotted), list(self._taught.values())
        # Beside outlined instruments, a spot was taught to cover its object.
        extents = ["masks" if TOOL in self._outputs and kinds[n] == "labels" else kinds[n] for n in spotted]
        by_category = find_spots(maps.patches[spotted], extents, most_alike)
        spots = [(*spot, n) for n, each in zip(spotted, by_category, strict=True) for spot in each]
        found: list[FoundObject] = []
        for probability, parts, category in sorted(spots, key=lambda spot: -spot[0]):
            if probability < _LEAST_SPOT:
                break
            x, y = (parts[:2] * (SAM_SIDE // 4)).astype(int)
            if not (under := next((each for each in found if each.cells[y, x] > 0), None)):
                (cells,), (token,), _ = map(to_numpy, self._sam.segment(maps.features, Prompt.at(parts)))
                under = FoundObject(cells, token, np.full(len(kinds), -np.inf), parts, True)
                found.append(under)
            under.logit[category] = max(under.logit[category], np.log(probability / (1 - probability + 1e-4)))
        return found

    @torch.inference_mode()
    def _composed(self, objects: Sequence[FoundObject], shape: tuple[int, ...]) -> FoundObjects:
        label_map = torch.zeros(shape, dtype=torch.uint8, device=self.placement.device)
        for label, each in reversed(list(enumerate(objects, 1))):
            cells = self.placement.send(torch.tensor(each.cells))
            label_map.masked_fill_(F.interpolate(cells[None, None], shape, mode="bilinear")[0, 0] > 0, label)
        logit = np.reshape([each.logit for each in objects], (-1, len(self._taught)))
        is_spot = np.array([each.is_spot for each in objects], bool)
        return FoundObjects(
            to_numpy(label_map),
            np.reshape([each.token for each in objects], (-1, self._sam.token_width)),
            logit,
            logit.max(1) + np.where(is_spot, -_SPOT_DOUBT, self._commonness[logit.argmax(1)]),
            np.reshape([each.parts for each in objects], (-1, 6)),
        )


def _draft(cells: np.ndarray, region: np.ndarray, logit: np.ndarray) -> FoundObject:
    """Return an object with the outliner's logits in and around its region, and as yet no token."""
    from scipy.ndimage import maximum_filter

    near, cells = maximum_filter(region, 2 * _SAM_REACH + 1), cells.clip(-_SURE_CELL, _SURE_CELL)
    own = np.where(region | (near & (cells <= 0)), cells, _OUTSIDE)
    return FoundObject(own, np.zeros(0), logit, box_and_point(region))


def new_parts(
    width: int, taught: Collection[str], outlined: Mapping[str, Sequence[str]]
) -> tuple[PatchClassifier, Outliner | None]:
    """Return a prompter's classifier and any outliner, for patch features of that width."""
    classifier = PatchClassifier(len(inner_layers(torch.empty(width))), taught, outlined)
    return classifier, Outliner(width, len(outlined)) if outlined else None


def trained_parts(
    weights: Path, width: int, taught: Collection[str], outlined: Mapping[str, Sequence[str]]
) -> tuple[PatchClassifier, Outliner | None]:
    """Return the two parts that a prompter's file holds, apart and ready to predict."""
    classifier, outliner = new_parts(width, taught, outlined)
    restore(in_one_file(classifier, outliner), weights)
    in_one_file(classifier, None)
    return classifier, outliner


def in_one_file(classifier: PatchClassifier, outliner: Outliner | None) -> nn.Module:
    """Return the module whose weights a prompter's file holds: the classifier's, and any outliner's."""
    classifier.add_module("outliner", outliner)
    return classifier
