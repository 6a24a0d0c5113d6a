"""Says in plain words which model is best, and whether its lead is more than chance."""

import numpy as np

from surgtwin.evaluation.folds.tables import mean_with_interval
from surgtwin.evaluation.scoring.scores import FEWEST_VIDEOS
from surgtwin.evaluation.scoring.tables import ScoreTables


def verdicts(tables: ScoreTables) -> list[str]:
    """Return a sentence on the most accurate model, and one on its lead over each other, video by video."""
    accuracy = {model: scores.videos["accuracy"] for model, scores in tables.models.items()}
    best, *others = sorted(accuracy, key=lambda model: -accuracy[model].mean())
    count = len(accuracy[best])
    videos = f"{count} test operation{'s' * (count > 1)}"
    found = [
        f"{best} is right {accuracy[best].mean():.0f}% of the time on "
        f"{videos}{', and does best' * bool(others)}."
    ]
    for other in others:
        lead, low, high = mean_with_interval(accuracy[best] - accuracy[other])
        if np.isnan(low):
            judgement = (
                f"With fewer than {FEWEST_VIDEOS} test operations, nobody can tell whether that is real."
            )
        else:
            judgement = (
                f"That {'is a real lead' if low > 0 else 'could be chance'}: its 95% interval is {low:.1f} "
                f"to {high:.1f}."
            )
        modes = f" It is {tables.modes[best]}, and {other} is {tables.modes[other]}." * (
            tables.modes[best] != tables.modes[other]
        )
        found.append(f"It leads {other} by {lead:.1f} points. {judgement}{modes}")
    return found
