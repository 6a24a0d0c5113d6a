"""Mean IoU of each profile's masks to the truth: `python benchmarks/accuracy.py [PROFILE]...`"""

import sys

import numpy as np

from footage import Footage, endoscapes, phantom
from stock import iou
from surgtwin.inputs.settings import Masks
from surgtwin.models import hub
from surgtwin.models.device import Placement
from surgtwin.models.sam2.network import Sam2
from surgtwin.models.sam2.profile import PROFILES
from surgtwin.models.sam2.tracker import Tracker


def scores(network: Sam2, footage: Footage) -> list[float]:
    return [
        float(iou(mask, footage.truth[frame, instance]))
        for frame, scene in enumerate(Tracker(network, 10).track(footage.moments))
        for instance, mask in enumerate(scene.mask)
        if (frame, instance) in footage.truth
    ]


if __name__ == "__main__":
    weights = hub.cached(Masks().model) or hub.download(Masks().model)
    for name in sys.argv[1:] or PROFILES:
        placement = Placement.choose(allow_int8=name == "fast")
        network = Sam2.load(weights, PROFILES[name], placement)
        for source in (endoscapes, phantom):
            found = scores(network, source())
            print(f"{name}, {placement.describe()['precision']}, {source.__name__}: ", end="")
            print(
                f"{np.mean(found):.3f} over {len(found)} masks; the first are {np.round(found[:7], 3)}",
                flush=True,
            )
