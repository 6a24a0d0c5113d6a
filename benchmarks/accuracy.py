"""Mean IoU of each profile's masks to the truth."""

import argparse

import numpy as np

from footage import Footage, endoscapes, tracker_of
from stock import iou
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.device import Placement
from surgtwin.models.sam2.network import Sam2
from surgtwin.models.sam2.profile import PROFILES
from surgtwin.stages.masks import MaskSettings


def scores(network: Sam2, footage: Footage) -> list[float]:
    return [
        float(iou(mask, footage.truth[frame, instance]))
        for frame, scene in enumerate(tracker_of(network, 10).track(footage.moments))
        for instance, mask in enumerate(scene.mask)
        if (frame, instance) in footage.truth
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profiles", nargs="+", choices=PROFILES, default=PROFILES)
    weights = hub.download(MaskSettings().model)
    for name in parser.parse_args().profiles:
        placement = Placement.choose(allow_int8=name == "fast")
        found = scores(Sam2.load(weights, PROFILES[name], placement), endoscapes())
        print(
            f"{name}, {placement.describe()['precision']}: {np.mean(found):.3f} {np.round(found, 3)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
