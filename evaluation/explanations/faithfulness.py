"""Whether the neurons that an explanation names are those that the prediction rests on."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from surgtwin.methods.surgx.equations import probabilities

_REMOVED = (1, 3, 10)


def faithfulness(phases: Iterable[xr.Dataset]) -> pd.DataFrame:
    """Return how the predictions change when each frame's top neurons are set to zero.

    The control removes as many neurons at random. An inactive neuron is never drawn.
    """
    random, rows = np.random.default_rng(0), []
    for phase in phases:
        logit, activation, contribution, weight = (
            phase[name].to_numpy() for name in ("logit", "activation", "contribution", "weight")
        )
        frame, predicted = np.arange(len(logit)), phase["predicted"].to_numpy()
        logit, weight = (each / float(phase.attrs.get("temperature", 1)) for each in (logit, weight))
        for which, priority in (("top", contribution), ("random", random.random(activation.shape))):
            order = np.argsort(np.where(activation > 0, -priority, np.inf), axis=1)
            for count in _REMOVED:
                gone = order[:, :count]
                after = logit - np.einsum("fn,fnp->fp", activation[frame[:, None], gone], weight.T[gone])
                fall = (probabilities(logit) - probabilities(after))[frame, predicted]
                rows.append(
                    (count, which, len(frame), fall.sum(), (after.argmax(1) != logit.argmax(1)).sum())
                )
    names = ["neurons removed", "which", "frames", "fall in probability", "predictions changed"]
    sums = pd.DataFrame(rows, columns=names).groupby(names[:2], sort=False).sum()
    means = sums[names[3:]].div(sums["frames"], axis=0)
    return pd.DataFrame(
        {
            f"{figure}: {which}": means[figure].xs(which, level=1)
            for figure in names[3:]
            for which in ("top", "random")
        }
    )
