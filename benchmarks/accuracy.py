"""Mean IoU of each profile's masks to the truth."""

import argparse
from dataclasses import replace

import numpy as np

from footage import Footage, endoscapes
from stock import iou
from surgtwin.methods.imaging.content_box import ContentBoxTracker
from surgtwin.methods.tracking.cropping import cropped, uncropped
from surgtwin.methods.tracking.identity import IdentityTracker
from surgtwin.methods.tracking.tracker import Tracker
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.device import Placement
from surgtwin.models.sam2.network import Sam2
from surgtwin.models.sam2.profile import PROFILES
from surgtwin.models.sam2.segmenter import Sam2Segmenter
from surgtwin.stages.masks import MaskSettings


def scores(tracker: Tracker, footage: Footage, crops: bool) -> list[float]:
    content = ContentBoxTracker()
    images = [replace(each, content=content.update(each.rgb, each.time_s)) for each in footage.moments]
    scenes = tracker.track(map(cropped, images) if crops else images)
    if crops:
        scenes = (uncropped(each, at.content, at.rgb.shape) for each, at in zip(scenes, images, strict=True))
    return [
        float(iou(mask, footage.truth[frame, instance]))
        for frame, scene in enumerate(scenes)
        for instance, mask in enumerate(scene.mask)
        if (frame, instance) in footage.truth
    ]


def main() -> None:
    trackers = {
        "identity": lambda segmenter: IdentityTracker(segmenter, {"gallbladder": False, "hook": True}),
        "stock": lambda segmenter: Tracker(segmenter, 2),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profiles", nargs="+", choices=PROFILES, default=PROFILES)
    parser.add_argument("--trackers", nargs="+", choices=trackers, default=trackers)
    options, weights = parser.parse_args(), hub.download(MaskSettings().model)
    for profile in options.profiles:
        network = Sam2.load(weights, PROFILES[profile], Placement.choose(allow_int8=profile == "fast"))
        for name in options.trackers:
            found = scores(trackers[name](Sam2Segmenter(network)), endoscapes(), network.profile.crops)
            print(f"{profile}, {name}: {np.mean(found):.3f} {np.round(found, 3)}", flush=True)


if __name__ == "__main__":
    main()
