"""Examples for a prompter that has seen none of Cholec80's first five videos.

They are `cholect50-boxes`, and the model-labelled boxes of `model-labelled.csv`, in percent of the picture.
That file has every specimen bag of `cholect50-boxes`. It has the gallbladder and the hook for some of those
pictures and for frames of four clips; a row without a box says that there is none.
"""

import json
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
import pandas as pd
from PIL import Image

from footage import data
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.study import StudyFolder
from surgtwin.methods.tracking.prompts import Prompt
from surgtwin.models.sam2.network import Sam2
from surgtwin.stages.base.context import Context
from surgtwin.stages.masks import Masks

_EDGES = ["left", "top", "right", "bottom"]


def write_examples(study: StudyFolder, folder: Path) -> list[Path]:
    """Two COCO files, since each must be complete for the categories that it names."""
    public = json.loads((data() / "cholect50-boxes" / "boxes.coco.json").read_text())
    names = {each["id"]: each["name"] for each in public["categories"]}
    files = {each["id"]: Path(each["file_name"]) for each in public["images"]}
    tools: dict[str, list[dict[str, Any]]] = {
        _copy(file.parent.name, int(file.stem), folder): [] for file in files.values()
    }
    for each in public["annotations"]:
        file = files[each["image_id"]]
        shape = {"category_id": names[each["category_id"]], "bbox": each["bbox"]}
        tools[_copy(file.parent.name, int(file.stem), folder)].append(shape)

    anatomy: dict[str, list[dict[str, Any]]] = {}
    sam = Masks.configure(Context(study, download=True), "").network
    for row in pd.read_csv(Path(__file__).with_name("model-labelled.csv")).to_dict("records"):
        name = _copy(row["source"], row["frame"], folder)
        shapes = (tools if row["category"] == "specimen_bag" else anatomy).setdefault(name, [])
        if np.isfinite(corners := np.reshape([row[edge] for edge in _EDGES], (2, 2)) / 100).all():
            shapes.append(_shape(row["category"], corners, np.asarray(Image.open(folder / name)), sam))
    return [_write(folder / "tools.json", tools), _write(folder / "anatomy.json", anatomy)]


def _copy(source: str, frame: int, folder: Path) -> str:
    if not (file := folder / f"{source}-{frame}.png").exists():
        folder.mkdir(exist_ok=True)
        if (clip := data() / "clips" / "videos" / f"{source}.mp4").exists():
            with av.open(clip) as video:
                picture = next(islice(video.decode(video=0), frame, None)).to_image()
        else:
            picture = Image.open(data() / "cholect50-boxes" / source / f"{frame:06}.jpg")
        picture.save(file, compress_level=1)
    return file.name


def _shape(category: str, corners: np.ndarray, rgb: np.ndarray, sam: Sam2) -> dict[str, Any]:
    """The hook keeps its tip's box, like the public ones. SAM 2 outlines the others."""
    if category == "hook":
        first, last = corners * rgb.shape[1::-1]
        return {"category_id": category, "bbox": [*first, *(last - first)]}
    first, last = map(tuple, corners.tolist())
    mask = sam.outline(sam.encode([rgb])[0], Prompt(box=(first, last)), rgb.shape[:2])
    return {"category_id": category, "segmentation": RunLength.of(mask).as_coco()}


def _write(file: Path, shapes: dict[str, list[dict[str, Any]]]) -> Path:
    """`source_frame` says that a picture was looked at, even if nothing is drawn on it."""
    sizes = {name: Image.open(file.with_name(name)).size for name in shapes}
    annotations = [shape | {"image_id": name} for name, each in shapes.items() for shape in each]
    images = [
        {"id": name, "file_name": name, "width": width, "height": height, "source_frame": 0}
        for name, (width, height) in sizes.items()
    ]
    categories = [
        {"id": name, "name": name} for name in sorted({each["category_id"] for each in annotations})
    ]
    file.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return file
