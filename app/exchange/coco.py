"""`surgtwin export --format coco`: a video's masks in the source's own pixels. No picture is written."""

import json
from pathlib import PurePath
from typing import Any

import numpy as np

from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.video.recording import Recording
from surgtwin.methods.coordinates import Inputs, source_size


def as_coco(video: str, recording: Recording, inputs: Inputs) -> bytes:
    """Return a video's masks as COCO JSON, with an image entry for each sampled frame."""
    masks, files = inputs["masks"], recording.files()
    size, (height, width) = source_size(masks), masks["mask"].shape[2:]
    rows, columns = (
        ((np.arange(full) + 0.5) * n / full).astype(int)
        for full, n in zip(size[::-1], (height, width), strict=True)
    )
    present, score = masks["present"].to_numpy(), masks["score"].to_numpy()
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    timeline = (masks[name].to_numpy().tolist() for name in ("source_frame", "time_s"))
    for row, (number, time_s) in enumerate(zip(*timeline, strict=True)):
        name = files[str(number)].name if str(number) in files else f"frame_{number:06}.jpg"
        place = {"source_frame": number, "time_s": time_s}
        images.append({"id": row + 1, "file_name": f"{video}/{name}", **size._asdict(), **place})
        pixels = masks["mask"][row].to_numpy() if present[row].any() else ()
        for instance, mask in enumerate(pixels):
            if mask.any():
                runs = RunLength.of(mask[rows][:, columns])
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": row + 1,
                        "category_id": instance + 1,
                        "segmentation": runs.as_coco(),
                        "area": runs.area,
                        "bbox": runs.box,
                        "iscrowd": 0,
                        "score": round(float(score[row, instance]), 4),
                    }
                )
    names = masks["instance"].to_numpy().tolist()
    origin, model = inputs["prompts"].attrs["origin"], PurePath(masks.attrs["model"]).name
    return json.dumps(
        {
            "info": {"description": f"Model-labelled by {model}. Prompts: {origin}."},
            "licenses": [],
            "categories": [{"id": number, "name": name} for number, name in enumerate(names, 1)],
            "images": images,
            "annotations": annotations,
        }
    ).encode()
