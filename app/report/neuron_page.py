"""One model's neurons: their concepts, and the sequences that excite them most."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import xarray as xr
from PIL import Image

from surgtwin.evaluation.explanations.explained_model import ExplainedModel
from surgtwin.inputs.concepts.phase_texts import phase_title
from surgtwin.methods.time_series import look_back
from surgtwin.outputs.images import RedactedVideo, ScreenedVideos
from surgtwin.outputs.pseudonyms import Pseudonyms
from surgtwin.report.folder import ReportFolder
from surgtwin.stages.explanation import has_texts

_PICTURED = 100
_EXAMPLES = 2
_FRAMES = 4
_CONCEPTS = 5
_WIDTH = 150


def neuron_entries(
    folder: ReportFolder,
    explained: ExplainedModel,
    counts: np.ndarray,
    screened: ScreenedVideos,
    names: Pseudonyms,
    pages: Mapping[str, str],
) -> list[dict[str, Any]]:
    """Return what the page shows of each neuron: its concepts and its example sequences.

    `counts`, (neurons,), says in how many frames each contributes most. Neurons with the highest counts come
    first, and have images. Dead ones are left out.
    """
    concepts, method = explained.concepts, explained.stage.method
    videos = list(explained.stage.choice.probe.values())  # None, if the concepts have come with the model.
    peak, time_s = (
        concepts[name].to_numpy() if videos else np.zeros((len(counts), 0))
        for name in ("example_activation", "example_time_s")
    )
    phase = explained.open(next(iter(explained.results.addresses)))["phase"]
    effect = concepts["effect"].where(concepts["associated"]).to_pandas()
    favoured = phase["phase"].to_numpy()[phase["weight"].to_numpy().argmax(0)]
    images_of = lru_cache(maxsize=64)(screened.images)

    def example(neuron: int, probe: int) -> dict[str, Any]:
        images = images_of(videos[probe])
        target = np.searchsorted(images.time_s, time_s[neuron, [probe]])
        (rows,), (inside,) = look_back(images.time_s, target, method.sequence_frames, method.sequence_step_s)
        rows = np.unique(rows[inside])
        rows = rows[np.unique(np.linspace(len(rows) - 1, 0, _FRAMES).round().astype(int))].tolist()
        picture = folder.strip(images.key, "s" + "-".join(map(str, rows)), partial(_sequence, images, rows))
        shape = images.size(_WIDTH)
        return {
            "video": names.title(videos[probe]),
            "page": pages[videos[probe]],
            "times": images.time_s[rows].tolist(),
            "picture": picture,
            "shape": shape,
        }

    alive = np.flatnonzero((peak.max(1, initial=0) > 0) | (counts > 0))
    entries = []
    for rank, neuron in enumerate(alive[np.argsort(-counts[alive], kind="stable")].tolist()):
        strongest = [n for n in np.argsort(-peak[neuron]) if peak[neuron, n] > 0 and videos[n] in screened]
        entries.append(
            {
                "number": neuron,
                "share": counts[neuron] / max(1, counts.sum()),
                "favours": phase_title(favoured[neuron]),
                "follows": list(effect.iloc[neuron].dropna().nlargest(_CONCEPTS).items()),
                "texts": _texts(concepts, neuron) if has_texts(concepts) else [],
                "examples": [example(neuron, n) for n in strongest[: _EXAMPLES * (rank < _PICTURED)]],
            }
        )
    return entries


def _texts(concepts: xr.Dataset, neuron: int) -> list[str]:
    """Return a neuron's texts, best first: the checked ones, or all those of a surgical encoder."""
    own = concepts[["score", "assigned", "checked"]].isel(neuron=neuron).to_dataframe()
    own = own[own["assigned"] & (own["checked"] | ("licence" in concepts.attrs))].nlargest(_CONCEPTS, "score")
    return [f"“{text}” ({'checked' if checked else 'unchecked'})" for text, checked in own["checked"].items()]


def _sequence(images: RedactedVideo, rows: list[int]) -> list[Image.Image]:
    return [images.with_masks(row, _WIDTH) for row in rows]
