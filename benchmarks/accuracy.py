"""Mean IoU of each profile's masks to the truth."""

import argparse
from collections import defaultdict
from contextlib import redirect_stdout
from dataclasses import replace

import numpy as np
from PIL import Image
from scipy import ndimage

from footage import Footage, box_and_click, data, endoscapes
from stock import iou
from surgtwin.methods.imaging.content_box import WHOLE, ContentBoxTracker, content_box, window
from surgtwin.methods.tracking.cropping import cropped, uncropped
from surgtwin.methods.tracking.identity import IdentityTracker
from surgtwin.methods.tracking.tracker import Tracker
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.device import Placement
from surgtwin.models.sam2.network import Sam2
from surgtwin.models.sam2.profile import PROFILES
from surgtwin.models.sam2.segmenter import Sam2Segmenter
from surgtwin.stages.masks import MaskSettings

_SPECK = 1000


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


def prompted(network: Sam2) -> dict[str, float]:
    """With a box and a click on each gallbladder and each instrument of Endoscapes' `val`."""
    from pycocotools.coco import COCO

    with redirect_stdout(None):
        dataset = COCO(file := data() / "endoscapes-masks/val.coco.json")
    found = defaultdict(list)
    for number, image in dataset.imgs.items():
        rgb = np.asarray(Image.open(file.parent / image["file_name"]))
        inside = window(content_box(rgb) if network.profile.crops else WHOLE, rgb.shape)
        features = network.features([rgb[inside]])
        for each in dataset.imgToAnns[number]:
            name, drawn = dataset.cats[each["category_id"]]["name"], dataset.annToMask(each)[inside] > 0
            pieces, count = ndimage.label(drawn)  # One mask holds all the instruments.
            objects = {"gallbladder": [drawn], "tool": [pieces == n + 1 for n in range(count)]}.get(name, [])
            for truth in (truth for truth in objects if truth.sum() > _SPECK):
                found[name].append(iou(network.outline(features, box_and_click(truth), truth.shape), truth))
    return {name: round(float(np.mean(each)), 3) for name, each in found.items()}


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
        print(f"{profile}, prompted images: {prompted(network)}", flush=True)
        for name in options.trackers:
            found = scores(trackers[name](Sam2Segmenter(network)), endoscapes(), network.profile.crops)
            print(f"{profile}, {name}: {np.mean(found):.3f} {np.round(found, 3)}", flush=True)


if __name__ == "__main__":
    main()
