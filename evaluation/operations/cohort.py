"""How far each operation lies from the others, and why."""

import numpy as np
import pandas as pd

from surgtwin.methods.time_series import clock

FEWEST = 5
"""Operations that make a cohort."""
UNUSUAL = 3.5
"""The distance from which an operation is called unusual."""

_NOTABLE, _REASONS = 2, 3
_LEAST_SPREAD = 0.2
"""Of a logarithm. In a small cohort, a few equal times would otherwise make any other extreme."""
_OFFSET = 0.025
"""Of the usual operation's length, about a minute. Times well below it are all alike."""


def distances(times_s: pd.DataFrame) -> pd.DataFrame:
    """Return each operation's `cohort_distance`, whether it is `unusual`, and `why`.

    `times_s` has a row for each operation, and a column for each time, the whole length first. The headings
    are the start of a sentence, such as "The hook is in view for". The distance is the largest robust z-score
    among the times' logarithms.
    """
    known = times_s.loc[:, times_s.count() >= FEWEST]
    if known.empty:
        none = {"cohort_distance": np.nan, "unusual": False, "why": f"A cohort needs {FEWEST} operations."}
        return pd.DataFrame(none, times_s.index)
    median, scaled = known.median(), known.add(_OFFSET * times_s.iloc[:, 0].median()).apply(np.log)
    deviations = (scaled - scaled.median()).abs()
    # The median deviation is 0 for what few operations have, such as the bipolar. The 80th percentile is not.
    spread = pd.concat([deviations.median() / 0.674, deviations.quantile(0.8) / 1.282], axis=1).max(axis=1)
    scores = (deviations / spread.clip(lower=_LEAST_SPREAD)).fillna(0)
    why = [
        " ".join(
            f"{known.columns[n]} {clock(own[n])}, against a median of {clock(median.iloc[n])}."
            for n in np.argsort(-score, kind="stable")[:_REASONS]
            if score[n] >= _NOTABLE
        )
        for own, score in zip(known.to_numpy(), scores.to_numpy(), strict=True)
    ]
    distance = scores.max(axis=1)
    return pd.DataFrame({"cohort_distance": distance, "unusual": distance >= UNUSUAL, "why": why})
