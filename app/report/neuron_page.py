"""One model's neurons: what each follows, what it stands for, and the sequences that excite it most."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from PIL import Image

from surgtwin.experiments.explaining.narration import Neurons
from surgtwin.experiments.explaining.subject import Subject
from surgtwin.experiments.outputs.pseudonyms import Pseudonyms
from surgtwin.models.windows import look_back
from surgtwin.report.folder import Folder
from surgtwin.report.footage import Archive, Footage

_PICTURED = 100
_EXAMPLES = 2
_FRAMES = 4
_WIDTH = 150


def neuron_entries(
    folder: Folder,
    subject: Subject,
    neurons: Neurons,
    counts: np.ndarray,
    archive: Archive,
    names: Pseudonyms,
) -> list[dict[str, Any]]:
    """Those that count most in the most frames come first, and have pictures. Dead ones are left out."""
    concepts, method = subject.concepts, subject.stage.method
    peak, time_s = concepts["example_activation"].to_numpy(), concepts["example_time_s"].to_numpy()
    videos = [subject.stage.probe[content] for content in concepts["probe"].to_numpy()]
    phase = subject.probe.videos[0]["phase"]
    favoured = phase["phase"].to_numpy()[phase["weight"].to_numpy().argmax(0)]
    footage_of = lru_cache(maxsize=64)(archive.footage)

    def example(neuron: int, probe: int) -> dict[str, Any]:
        footage = footage_of(videos[probe])
        target = np.searchsorted(footage.time_s, time_s[neuron, [probe]])
        (rows,), (inside,) = look_back(footage.time_s, target, method.sequence_frames, method.sequence_step_s)
        rows = np.unique(rows[inside])
        rows = rows[np.unique(np.linspace(len(rows) - 1, 0, _FRAMES).round().astype(int))].tolist()
        picture = folder.strip(footage.key, "s" + "-".join(map(str, rows)), partial(_sequence, footage, rows))
        shape = footage.size(_WIDTH)
        return {
            "video": names.title(videos[probe]),
            "times": footage.time_s[rows].tolist(),
            "picture": picture,
            "shape": shape,
        }

    alive = np.flatnonzero((peak.max(1) > 0) | (counts > 0))
    entries = []
    for rank, neuron in enumerate(alive[np.argsort(-counts[alive], kind="stable")].tolist()):
        strongest = [n for n in np.argsort(-peak[neuron]) if peak[neuron, n] > 0 and videos[n] in archive]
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


def _sequence(footage: Footage, rows: list[int]) -> list[Image.Image]:
    return [footage.with_masks(row, _WIDTH) for row in rows]
