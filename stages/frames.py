"""Frames sampled from the recording by time, each with the endoscope's content box."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from surgtwin.inputs.cards import FPS, LONGEST_SIDE
from surgtwin.inputs.text import shown
from surgtwin.inputs.video.recording import Recording
from surgtwin.inputs.video.source import Size, Source, Timeline
from surgtwin.methods.coordinates import Inputs
from surgtwin.methods.imaging import corruptions
from surgtwin.methods.imaging.content_box import ContentBoxTracker
from surgtwin.methods.imaging.corruptions import Corruption
from surgtwin.methods.time_series import spans
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.contract import Block, Cost, Stage
from surgtwin.storage_schema.arrays import GRID, TEXT, TIMELINE, Array, Values, labels
from surgtwin.storage_schema.keys import Address, fingerprint
from surgtwin.storage_schema.store import Store

if TYPE_CHECKING:
    import xarray as xr

PICTURES_PER_BLOCK = 32

CHANNEL = labels("channel", "Colour")
CONTENT_BOX = (
    Array("content_box", ("frame", "edge"), "int32", "The part that the endoscope sees", "px"),
    labels("edge", "Side of the box; right and bottom are exclusive"),
)


@dataclass(frozen=True)
class Sampler:
    """Samples a recording as the `[frames]` settings ask. The worker opens it on first use."""

    recording: Recording
    fps: float
    longest_side: int
    corruption: Corruption | None = None
    seed: int = 0
    """The corruption's seed. It comes from the recording's content, so that each has smoke of its own."""

    @classmethod
    def of(cls, context: Context, video: str) -> Self:
        """Return the sampler of a video, with the experiment's corruption if there is one."""
        settings, experiment = context.settings.frames, context.study.experiment
        recording = context.recording(video)
        if damage := context.store.damage(context.content(video)):
            recording = replace(recording, damage=damage)
        clean = cls(recording, settings.fps, settings.longest_side)
        if not (experiment and experiment.corruption):
            return clean
        seed = int(context.content(video)[:8], 16)
        return replace(clean, corruption=Corruption.named(experiment.corruption), seed=seed)

    def recipe(self) -> dict[str, Any]:
        """Return the settings that affect the sampled frames, as JSON."""
        recipe: dict[str, Any] = {
            "fps": self.fps,
            "longest_side": self.longest_side,
            "numbering_fps": self.recording.numbering_fps,
            "eye": self.recording.eye,
        }
        if self.corruption:
            recipe["corruption"] = [str(self.corruption), corruptions.VERSION]
        if self.recording.damage:
            recipe["damage"] = fingerprint(self.recording.damage)
        return recipe

    def provenance(self) -> dict[str, str]:
        """Return the recording's path, for a result's provenance."""
        return {"recording": shown(self.recording.path)}

    @cached_property
    def source(self) -> Source:
        """Open the recording, once."""
        return self.recording.open()

    @cached_property
    def samples(self) -> np.ndarray:
        """Return the positions of the sampled frames in the source's timeline."""
        return self.source.timeline.sample(self.fps)

    @property
    def timeline(self) -> Timeline:
        """Return the times and the source frame numbers of the sampled frames."""
        return Timeline(self.source.timeline.time_s[self.samples], self.source.timeline.number[self.samples])

    @property
    def gap_s(self) -> np.ndarray:
        """Return, for each sampled frame, the seconds that the recording lacks since the one before.

        The last frame's also has what was lost after it.
        """
        whole = self.source.timeline
        gap_s = np.diff(np.cumsum(whole.missing_s())[self.samples], prepend=0)
        last_s = whole.time_s[self.samples[-1]]
        gap_s[-1] += sum(end_s - start_s for start_s, end_s in whole.losses if start_s > last_s)
        return gap_s.round(6)

    def notice(self) -> str:
        """Return sentences about the recording's gaps, its end and its clock; or nothing if all is well."""
        whole, gap_s, sentences = self.source.timeline, self.gap_s, []
        if total_s := gap_s.sum():
            paused_s = whole.time_s[:-1][whole.missing_s()[1:] > 0]
            first_s = min([*paused_s[:1], *(loss.start_s for loss in whole.losses[:1])])
            length = f"{total_s:.0f}" if total_s >= 1 else f"{total_s:.2g}"
            sentences.append(f"The recording has gaps: {length} s in all, the first after {first_s:.0f} s.")
        if whole.losses:
            sentences.append("Pictures that were lost or damaged are left out.")
        if whole.is_stopped:
            sentences.append("It stops within a picture. If it is a copy, check that it is whole.")
        if restarts_s := whole.restarts_s:
            when = f"{len(restarts_s)} times, first at" if len(restarts_s) > 1 else "at"
            sentences.append(
                f"The recorder's clock starts again {when} {restarts_s[0]:.0f} s; time counts on."
            )
        return " ".join(sentences)

    @property
    def size(self) -> Size:
        """Return the working size: the source's, scaled to fit `longest_side`."""
        return self.source.size.scaled(self.longest_side / max(self.source.size))

    def coordinates(self) -> dict[str, np.ndarray]:
        """Return the timeline, the colour channels and the pixel grid of the sampled frames."""
        return {
            "time_s": self.timeline.time_s,
            "source_frame": self.timeline.number,
            "channel": np.array(["red", "green", "blue"], TEXT),
            **self.size.grid(self.source.size),
        }

    def blocks(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the uncorrupted images at `positions`, as (images, height, width, 3) at working size."""
        pictures = self.source.pictures(positions.tolist(), self.size)
        for span in spans(0, len(positions), PICTURES_PER_BLOCK):
            block = np.stack(list(islice(pictures, len(span))))
            self.recording.check_unchanged()
            yield block

    def pictures(self, rows: np.ndarray) -> np.ndarray:
        """Return the frames at some rising rows, as the frames stage stores them."""
        block = np.concatenate(list(self.blocks(self.samples[rows])))
        return self.corrupted(block, self.timeline.time_s[rows].tolist())

    def corrupted(self, block: np.ndarray, time_s: Sequence[float]) -> np.ndarray:
        """Return a block of images with the corruption applied, or unchanged if there is none."""
        if not (change := self.corruption):
            return block
        return np.stack([change.apply(rgb, at, self.seed) for rgb, at in zip(block, time_s, strict=True)])


@dataclass(frozen=True)
class Frames(Stage):
    """Decodes the sampled frames of a recording, and finds the content box of each."""

    sampler: Sampler

    name = "frames"
    is_evictable = True
    version = 2
    arrays = (
        Array(
            "rgb",
            ("frame", "y", "x", "channel"),
            "uint8",
            "The picture",
            pictures_per_file=PICTURES_PER_BLOCK,
        ),
        Array("gap_s", ("frame",), "float64", "Time without pictures since the frame before", "s"),
        *CONTENT_BOX,
        CHANNEL,
        *TIMELINE,
        *GRID,
    )

    @classmethod
    def configure(cls, context: Context, video: str) -> Self:
        return cls(Sampler.of(context, video))

    @classmethod
    def input_signature(cls, context: Context) -> dict[str, Any]:
        return {FPS: context.settings.frames.fps, LONGEST_SIDE: context.settings.frames.longest_side}

    @classmethod
    def typical_cost(cls, context: Context) -> Cost:
        return Cost(0.03, 0, bytes_per_pixel=1.6)

    def recipe(self) -> dict[str, Any]:
        return self.sampler.recipe()

    def open_result(self, store: Store, address: Address, *, chunked: bool = False) -> xr.Dataset:
        from surgtwin.storage_schema.evicted import open_frames

        # A copy, so that the recording that it opens does not travel with this stage.
        return open_frames(store, address, replace(self.sampler).pictures, chunked=chunked)

    def header(self, inputs: Inputs) -> Values:
        edges = np.array(["left", "top", "right", "bottom"], TEXT)
        return self.sampler.coordinates() | {"edge": edges, "gap_s": self.sampler.gap_s}

    def blocks(self, inputs: Inputs, start: int, state: Values) -> Iterator[Block]:
        steady, times = ContentBoxTracker(**state), iter(self.sampler.timeline.time_s[start:])
        for rgb in self.sampler.blocks(self.sampler.samples[start:]):
            time_s = list(islice(times, len(rgb)))
            # From the clean pictures: a corruption that brightens the border would hide it.
            fractions = np.array(list(map(steady.update, rgb, time_s)))
            boxes = (fractions * np.tile(self.sampler.source.size, 2)).round().astype(np.int32)
            yield Block({"rgb": self.sampler.corrupted(rgb, time_s), "content_box": boxes}, asdict(steady))

    def attributes(self) -> dict[str, str]:
        return {"corruption": str(self.sampler.corruption)} if self.sampler.corruption else {}

    def findings(self, inputs: Inputs) -> dict[str, str]:
        return {"notice": notice} if (notice := self.sampler.notice()) else {}

    def provenance(self) -> dict[str, str]:
        return self.sampler.provenance()
