"""Mean IoU of each profile's masks to the truth."""

import argparse

import numpy as np

from footage import Footage, endoscapes, phantom
from stock import iou
from surgtwin.methods.tracking.tracker import Tracker
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.device import Placement
from surgtwin.models.sam2.network import Sam2
from surgtwin.models.sam2.profile import PROFILES
from surgtwin.models.sam2.segmenter import Sam2Segmenter
from surgtwin.stages.masks import MaskSettings


def scores(network: Sam2, footage: Footage) -> list[float]:
    return [
        float(iou(mask, footage.truth[frame, instance]))
        for frame, scene in enumerate(Tracker(Sam2Segmenter(network), 10).track(footage.moments))
        for instance, mask in enumerate(scene.mask)
        if (frame, instance) in footage.truth
    ]


def main() -> None:
    sources = {"endoscapes": endoscapes, "phantom": phantom}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profiles", nargs="+", choices=PROFILES, default=PROFILES)
    parser.add_argument("--footage", nargs="+", choices=sources, default=sources)
    options = parser.parse_args()
    weights = hub.download(MaskSettings().model)
    for name in options.profiles:
        placement = Placement.choose(allow_int8=name == "fast")
        network = Sam2.load(weights, PROFILES[name], placement)
        for source in options.footage:
            found = scores(network, sources[source]())
            print(f"{name}, {placement.describe()['precision']}, {source}: ", end="")
            print(f"{np.mean(found):.3f} over {len(found)} masks, first {np.round(found[:7], 3)}", flush=True)


if __name__ == "__main__":
    main()
