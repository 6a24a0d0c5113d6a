"""One model's neurons: what each follows, what it stands for, and the sequences that excite it most."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from PIL import Image

from surgtwin.evaluation.explanations.explained_model import ExplainedModel
from surgtwin.evaluation.explanations.sentences import NeuronSentences
from surgtwin.methods.time_series import look_back
from surgtwin.outputs.images import RedactedVideo, ScreenedVideos
from surgtwin.outputs.pseudonyms import Pseudonyms
from surgtwin.report.folder import ReportFolder

_PICTURED = 100
_EXAMPLES = 2
_FRAMES = 4
_WIDTH = 150


def neuron_entries(
    folder: ReportFolder,
    explained: ExplainedModel,
    neurons: NeuronSentences,
    counts: np.ndarray,
    screened: ScreenedVideos,
    names: Pseudonyms,
) -> list[dict[str, Any]]:
    """Return what the page shows of each neuron: its cue, its concepts and its example sequences.

    `counts`, (neurons,), says in how many frames each contributes most. Neurons with the highest counts come
    first, and have images. Dead ones are left out.
    """
    concepts, method = explained.concepts, explained.stage.method
    peak, time_s = concepts["example_activation"].to_numpy(), concepts["example_time_s"].to_numpy()
    videos = [explained.stage.probe[content] for content in concepts["probe"].to_numpy()]
    phase = explained.probe.videos[0]["phase"]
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
            "times": images.time_s[rows].tolist(),
            "picture": picture,
            "shape": shape,
        }

    alive = np.flatnonzero((peak.max(1) > 0) | (counts > 0))
    entries = []
    for rank, neuron in enumerate(alive[np.argsort(-counts[alive], kind="stable")].tolist()):
        strongest = [n for n in np.argsort(-peak[neuron]) if peak[neuron, n] > 0 and videos[n] in screened]
        entries.append(
            {
                "number": neuron,
                "share": counts[neuron] / max(1, counts.sum()),
                "favours": favoured[neuron],
                "follows": neurons.follows(neuron),
                "concepts": neurons.concepts(neuron),
                "examples": [example(neuron, n) for n in strongest[: _EXAMPLES * (rank < _PICTURED)]],
            }
        )
    return entries


def _sequence(images: RedactedVideo, rows: list[int]) -> list[Image.Image]:
    return [images.with_masks(row, _WIDTH) for row in rows]
