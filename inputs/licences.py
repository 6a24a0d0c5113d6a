"""The licences of the public datasets and pretrained models that surgtwin knows."""

from pathlib import Path

from surgtwin.inputs.card_fields import Source
from surgtwin.inputs.datasets import cholecinstanceseg, cholecseg8k, cholect50, endoscapes
from surgtwin.inputs.datasets.folders import Tree

UNKNOWN = "unknown"
_CAMMA = "CC BY-NC-SA 4.0"

CHOLEC80 = Source("Operations named like those of Cholec80 and CholecT50, by CAMMA", _CAMMA)
_DATASETS = {
    endoscapes: Source("Endoscapes, by CAMMA", _CAMMA),
    cholect50: Source("CholecT50, by CAMMA", _CAMMA),
    cholecseg8k: Source("CholecSeg8k, on images of Cholec80", _CAMMA),
    cholecinstanceseg: Source(
        "CholecInstanceSeg, on images of Cholec80 and CholecT50", f"{_CAMMA}, as its images"
    ),
}
OWN_IMAGES = Source("Other annotated images")
OWN_VIDEOS = Source("A site's own videos, labels or prompts")
UNRECORDED = Source("Examples that its card does not record")
OTHER_WEIGHTS = Source("Weights that it was started or imported from", UNKNOWN)

_MODELS = {
    "Apache-2.0": (
        "facebook/sam2",
        "facebook/dinov2-",
        "depth-anything/Depth-Anything-V2-Small",
        "timm/resnet18.a1_in1k",
        "timm/resnet50.a1_in1k",
        "google/vit-base-patch16-224",
    ),
    "CC BY-NC 4.0": ("depth-anything/Depth-Anything-V2-Base", "depth-anything/Depth-Anything-V2-Large"),
}
"""With the starts of their hub names."""


def public_dataset(path: Path) -> Source | None:
    """Return the public dataset whose layout a folder has, or whose classes a COCO file has."""
    if path.is_dir():
        tree = Tree(path.resolve())
        return next((source for layout, source in _DATASETS.items() if layout.find(tree)), None)
    is_endoscapes = path.suffix.casefold() == ".json" and endoscapes.has_its_classes(path)
    return _DATASETS[endoscapes] if is_endoscapes else None


def licence_of_model(name: str) -> str:
    """Return the licence of a model on the hub."""
    return next((licence for licence, starts in _MODELS.items() if name.startswith(starts)), UNKNOWN)
