"""SurgX's error analysis for each common confusion: what is involved when wrong, and not when right."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from surgtwin.inputs.concepts.phase_texts import phase_title
from surgtwin.inputs.labels.rows import PhaseLabels
from surgtwin.methods.coordinates import Inputs

_CONFUSIONS = 5
_CAUSES = 2
_LEAST_EXCESS = 0.1
_COLUMNS = ["confusion", "frames", "videos", "involved", "kind", "when wrong", "when right"]


def causes_of_error(videos: Mapping[str, Inputs], labels: Mapping[str, PhaseLabels]) -> pd.DataFrame:
    """Return the instances and concepts that stand out in each of the commonest confusions of phases.

    Both are involved where the explanation says so. The shares are of the true phase's frames that were
    mistaken so, and of those that were recognised.
    """
    frames, in_videos = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    involved: dict[tuple[int, int], Any] = defaultdict(float)
    for video, inputs in videos.items():
        phase, explanation, concepts = (inputs[stage] for stage in ("phase", "explanation", "concepts"))
        numbers, truth = phase["source_frame"].to_numpy(), labels[video]
        pairs = np.c_[truth.phase_at(numbers), phase["predicted"]][truth.covers(numbers)]
        cited = (explanation["concept"].to_numpy()[..., None] == concepts["concept"].to_numpy()).any(1)
        flags = np.c_[explanation["involved"], cited][truth.covers(numbers)]
        for true, predicted in np.unique(pairs, axis=0).tolist():
            here = (pairs == (true, predicted)).all(1)
            frames[true, predicted] += int(here.sum())
            in_videos[true, predicted] += 1
            involved[true, predicted] += flags[here].sum(0)

    rows: list[tuple[Any, ...]] = []
    for true, predicted in [pair for pair, _ in frames.most_common() if pair[0] != pair[1]][:_CONFUSIONS]:
        names = list(map(phase_title, phase["phase"].to_numpy()))
        about = (
            f"{names[true]}, taken for {names[predicted]}",
            frames[true, predicted],
            in_videos[true, predicted],
        )
        wrong = involved[true, predicted] / frames[true, predicted]
        right = involved[true, true] / frames[true, true] if frames[true, true] else np.nan * wrong
        excess, found, first = wrong - np.nan_to_num(right), [], 0
        for kind in ("instance", "concept"):
            things = concepts[kind].to_numpy()
            for n in first + np.argsort(-excess[first : first + len(things)], kind="stable")[:_CAUSES]:
                if excess[n] >= _LEAST_EXCESS:
                    found.append((*about, things[n - first], kind, wrong[n], right[n]))
            first += len(things)
        verdict = "nothing stands out" if wrong.any() else "no explanation to examine"
        rows += found or [(*about, verdict, "", np.nan, np.nan)]
    return pd.DataFrame(rows, columns=_COLUMNS).set_index(_COLUMNS[0])
