"""The default tracker, in which an object has one name and a name has one object.

SAM 2 looks for a departed instrument on whichever is in view. So what it finds is only a candidate here, like
a detection of the prompter. Candidates are merged into objects, objects are linked from frame to frame, and
each is named by all that its frames have shown. Nothing depends on a later picture or a later prompt.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from surgtwin.methods.tracking.appearance import BACKGROUND, Appearance, patches_on, with_colours
from surgtwin.methods.tracking.naming import assign_names, weigh
from surgtwin.methods.tracking.objects import (
    INSTRUMENT,
    LINKED,
    NO_NAME,
    Candidate,
    TrackedObject,
    distinct,
    link,
    on_grid,
)
from surgtwin.methods.tracking.pose import box_and_point, pose_of
from surgtwin.methods.tracking.prompts import Prompt, PromptedImage
from surgtwin.methods.tracking.segmenter import Encoding, Segment, Segmenter
from surgtwin.methods.tracking.sides import category_of
from surgtwin.methods.tracking.state import State, grouped, nested
from surgtwin.methods.tracking.tracker import TrackedFrame, Tracker

_ALIKE, _STILL_ALIKE = 0.6, 0.35
"""The likeness of even odds, and that below which even an unbroken track has wandered off."""
_OTHER_PORT = 0.15
"""The likeness that an instrument loses by entering at right angles to where it was prompted."""
_LOG_ODDS = 15
"""For each unit of likeness."""
_BESIDE_PROMPTER = 0.5
"""The weight of likeness where the prompter has an opinion too."""
_INSTRUMENT_HIDDEN_S, _ORGAN_HIDDEN_S = 3.0, 10.0
"""An object that is missed for this long, and in more than one frame, has left."""


class _Scene(NamedTuple):
    image: PromptedImage
    features: np.ndarray | None
    """Of its patches; None if the user has no track, and so it was not encoded."""

    def object_at(self, mask: np.ndarray, kind: int) -> TrackedObject | None:
        if not (cells := on_grid(mask)).any():
            return None
        patches = np.zeros((0, 0), np.float32) if self.features is None else patches_on(self.features, cells)
        entry = pose_of(cells, self.image.content).entry
        return TrackedObject(cells, int(kind), entry, patches, self.image.time_s)


class IdentityTracker(Tracker):
    """Ends a track when its object leaves, and resumes it only on something that looks like that object."""

    def __init__(
        self,
        segmenter: Segmenter,
        instances: Mapping[str, bool],
        state: State | None = None,
        *,
        tokens_from_masks: bool = False,
    ) -> None:
        """`instances` says of each, in order, whether it is an instrument.

        SAM 2's token for a followed object is unlike a detection's, which comes from prompting it with the
        mask. With `tokens_from_masks` all are of the second kind, so that one model can read both.
        """
        super().__init__(segmenter, len(instances), state)
        self._names, self._is_instrument = list(instances), np.array(list(instances.values()))
        category = np.array([category_of(self._names)[name] for name in instances])
        self._same_category = category[:, None] == category
        self._kinds = np.where(self._is_instrument, INSTRUMENT, self._same_category.argmax(1))
        self._tokens_from_masks = tokens_from_masks
        self._appearance = Appearance(len(instances), state or {})
        self._objects = list(map(TrackedObject.restore, grouped(state or {}, "object").values()))

    def state(self) -> dict[str, np.ndarray]:
        objects = nested("object", {n: each.state() for n, each in enumerate(self._objects)})
        return super().state() | self._appearance.state() | objects

    def _end(self, instance: int) -> None:
        super()._end(instance)
        self._objects = [each for each in self._objects if each.name != instance]

    def _step(self, encoding: Encoding | None, image: PromptedImage) -> TrackedFrame:
        # Whether it was encoded must not matter, since a resumed run knows better which tracks have ended.
        is_needed = any(image.prompts.values()) or (image.is_frame and self._tracks)
        features = with_colours(self._segmenter.describe(encoding), image.rgb) if is_needed else None
        scene = _Scene(image, features)
        prompted = self._segmented(self._apply_prompts(encoding, image), scene)
        self._take_over(prompted, scene)
        if not image.is_frame:
            self._objects += [each.object for each in prompted]
            return self._tracked_frame({}, image)

        followed = self._segmented(self._follow(encoding, self._sought(scene), image), scene)
        others = self._other_objects(prompted, followed, scene)
        self._name(prompted, others, image)
        named = {each.object.name: each.segment for each in others if each.segment}
        self._remember(encoding, {n: segment for n, segment in named.items() if n in self._tracks}, image)
        self._learn(candidates := [*prompted, *others], scene)
        self._objects = [*(each.object for each in candidates), *self._hidden(candidates, image.time_s)]
        frame = self._frame_of(candidates, image)
        if self._tokens_from_masks:
            for each in (each.object for each in candidates if each.segment and each.object.name != NO_NAME):
                prompt = replace(Prompt.at(box_and_point(each.mask)), mask=each.mask)
                composed = self._segmenter.compose([self._segmenter.segment(encoding, prompt)], (1, 1))
                frame.token[each.name] = composed.token[0]
        return frame

    # The user's prompts.

    def _segment(
        self, encoding: Encoding, instance: int, prompt: Prompt, image: PromptedImage
    ) -> Segment | None:
        """Let negative points correct the prompter's mask too."""
        detected = [each for each in image.detections if each.logit[instance] > 0]
        if prompt.stands_alone or not detected or self._held(instance):
            return super()._segment(encoding, instance, prompt, image)
        x, y = np.multiply(prompt.negatives[0], np.subtract(image.rgb.shape[1::-1], 1)).astype(int)
        draft = max(detected, key=lambda each: (each.mask[y, x], each.logit[instance]))
        return self._segmenter.segment(encoding, Prompt(negatives=prompt.negatives, mask=draft.mask))

    def _take_over(self, prompted: Sequence[Candidate], scene: _Scene) -> None:
        """Name objects as the user says, and end whatever had those names or those objects before."""
        for instance in scene.image.prompts.keys() - {each.source for each in prompted}:
            if instance not in self._appearance:  # The prompt marks nothing, so there is nothing to look for.
                self._end(instance)
        for new, instance in ((each.object, each.source) for each in prompted):
            weigh(new, None, np.where(self._same_category[instance], np.inf, -np.inf))
            new.name, new.is_held = instance, True
            self._appearance.learn(instance, new.patches, new.entry, new.seen_s, is_prompted=True)
            self._objects = [
                old for old in self._objects if old.name != instance and not old.is_one_with(new)
            ]
        if prompted:
            self._learn_background(prompted, scene)

    def _held(self, instance: int) -> TrackedObject | None:
        return next((each for each in self._objects if each.is_held and each.name == instance), None)

    # Which objects the frame has.

    def _sought(self, scene: _Scene) -> list[int]:
        """Return the instances to look for. One that has left waits until something looks like it."""
        if scene.features is None or not self._tracks:
            return []
        likely = {each.name for each in self._objects} | self._appearance.sighted(scene.features)
        unprompted = sorted(self._tracks.keys() - scene.image.prompts.keys())
        return [n for n in unprompted if self._held(n) or n in likely - scene.image.proposing]

    def _segmented(self, segments: Mapping[int, Segment], scene: _Scene) -> list[Candidate]:
        found = {n: scene.object_at(each.pixels(), self._kinds[n]) for n, each in segments.items()}
        return [Candidate(new, segments[n], n) for n, new in found.items() if new]

    def _detected(self, scene: _Scene) -> Iterator[Candidate]:
        for detection in scene.image.detections:
            # Of a prompter that knows no types of instrument, an instrument can be nothing at all.
            is_untyped = not np.isfinite(detection.logit).any()
            kind = INSTRUMENT if is_untyped else self._kinds[np.nanargmax(detection.logit)]
            if new := scene.object_at(detection.mask, kind):
                new.is_detected = True
                yield Candidate(new, detection=detection)

    def _other_objects(
        self, prompted: list[Candidate], followed: list[Candidate], scene: _Scene
    ) -> list[Candidate]:
        """Return one candidate for each object that is not prompted here, linked to its past.

        An unbroken track outranks a detection, and that outranks whatever else SAM 2 has found.
        """
        unbroken, found = {}, {}
        for each in followed:
            new, held = each.object, self._held(each.source)
            likeness = self._appearance.likeness(new.patches)[each.source]
            if held and likeness > _STILL_ALIKE and new.continuity(held) > LINKED:
                each.earlier, new.is_held, unbroken[each] = held, True, new.continuity(held)
            else:
                found[each] = likeness
        first, last = (sorted(each, key=each.__getitem__, reverse=True) for each in (unbroken, found))
        others = distinct([*prompted, *first, *self._detected(scene), *last], len(prompted))[len(prompted) :]
        # A held organ is only hidden while SAM 2 is astray, and must not be taken for what it has found.
        link(others, [old for old in self._objects if old.is_instrument or not old.is_held])
        return others

    def _hidden(self, candidates: Sequence[Candidate], time_s: float) -> Iterator[TrackedObject]:
        """Yield the earlier objects that this frame lacks, but that may come back as themselves."""
        continued, names = [each.earlier for each in candidates], {each.object.name for each in candidates}
        for old in self._objects:
            if old not in continued and not (old.is_held and old.name in names):
                old.missed += 1
                patience_s = _INSTRUMENT_HIDDEN_S if old.is_instrument else _ORGAN_HIDDEN_S
                if old.missed == 1 or time_s - old.seen_s <= patience_s:
                    yield old

    # What they are.

    def _name(self, prompted: Sequence[Candidate], others: Sequence[Candidate], image: PromptedImage) -> None:
        """Name the objects. A name stands only if the user has prompted it, or the prompter may give it."""
        for each in others:
            weigh(
                each.object,
                each.earlier,
                self._log_odds(each),
                each.detection.benefit if each.detection else 0,
            )
        assign_names([each.object for each in (*prompted, *others)], self._names)
        for new, source in ((each.object, each.source) for each in others):
            if new.name not in image.proposing and new.name not in self._tracks:
                new.name = NO_NAME
            elif new.name == source and not new.is_instrument and new.sureness > 0:
                new.is_held = True

    def _log_odds(self, candidate: Candidate) -> np.ndarray:
        """Return what this frame says of each name, by likeness and in the prompter's opinion."""
        new, by_looks = candidate.object, np.full(self._instances, np.nan)
        if alike := [n for n in self._tracks if self._kinds[n] == new.kind]:
            turned = (
                np.array([1 - self._appearance.port_cosine(n, new.entry) for n in alike]) * new.is_instrument
            )
            likeness = self._appearance.likeness(new.patches)[alike] - _OTHER_PORT * turned
            by_looks[alike] = _LOG_ODDS * (likeness - _ALIKE)
        if not candidate.detection:
            return by_looks
        by_prompter = candidate.detection.logit
        of_category = np.where(self._same_category, np.nan_to_num(by_looks), -np.inf).max(1)
        return np.where(np.isnan(by_prompter), by_looks, by_prompter + _BESIDE_PROMPTER * of_category)

    def _learn(self, candidates: Sequence[Candidate], scene: _Scene) -> None:
        """Add the objects that were prompted lately to their galleries."""
        named = (each.object for each in candidates if each.object.name in self._tracks)
        if wanted := [each for each in named if self._appearance.wants(each.name, each.seen_s, each.is_held)]:
            for each in wanted:
                self._appearance.learn(each.name, each.patches, each.entry, each.seen_s, is_prompted=False)
            self._learn_background(candidates, scene)

    def _learn_background(self, candidates: Sequence[Candidate], scene: _Scene) -> None:
        assert scene.features is not None
        self._appearance.learn_background(
            scene.features, np.any([each.object.mask for each in candidates], 0)
        )

    # The result.

    def _frame_of(self, candidates: Sequence[Candidate], image: PromptedImage) -> TrackedFrame:
        from scipy.special import expit

        named = {each.object.name: each for each in candidates if each.object.name != NO_NAME}
        frame = self._tracked_frame({n: each.segment for n, each in named.items() if each.segment}, image)
        free = ~frame.mask.any(0)
        for n, each in named.items():
            if each.detection and not each.segment:
                frame.mask[n], frame.token[n] = each.detection.mask & free, each.detection.token
                frame.present[n], frame.score[n] = True, expit(each.object.evidence[n])
                if not (each.earlier and each.earlier.name == n and each.earlier.is_detected):
                    frame.proposed_at[n] = each.detection.point
        for each in candidates:
            if each.object.name == NO_NAME and each.object.is_instrument:
                frame.unnamed[self._unnamed_pixels(each, free.shape) & free] = True
        return frame

    def _unnamed_pixels(self, candidate: Candidate, shape: tuple[int, ...]) -> np.ndarray:
        """Return the mask of an instrument that has no name. It is empty if SAM 2 has found mere tissue."""
        if candidate.detection:
            return candidate.detection.mask
        shares = self._appearance.shares(candidate.object.patches)
        tissue = shares.pop(BACKGROUND)
        if sum(share for n, share in shares.items() if self._is_instrument[n]) <= tissue:
            return np.zeros(shape, bool)
        return self._segmenter.compose([candidate.segment], shape).label_map > 0
