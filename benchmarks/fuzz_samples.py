"""Small valid files of each kind that surgtwin parses, each with the call that reads it."""

import base64
import io
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import openpyxl
from PIL import Image

from surgtwin.exchange.import_prompts import import_prompts
from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.cards import PhaseCard, PrompterCard
from surgtwin.inputs.cases import read_aliases, read_cases
from surgtwin.inputs.concepts.lists import read_concepts
from surgtwin.inputs.concepts.phase_texts import phase_texts
from surgtwin.inputs.datasets.reader import read_dataset
from surgtwin.inputs.labels.reader import LabelReader, phases_of
from surgtwin.inputs.labels.triplets import TripletLabels
from surgtwin.inputs.own_features import read_features
from surgtwin.inputs.prompts.file import read_prompts
from surgtwin.inputs.settings import Procedure
from surgtwin.inputs.video.source import Size, Timeline
from surgtwin.stages.base.registry import load_study, settings_template


class Sample(NamedTuple):
    name: str
    read: Callable[[Path], object]
    """Given the folder that holds the files."""
    damaged: dict[str, bytes]
    """One of these is damaged in each case."""
    beside: dict[str, bytes]


def sample(name: str, read: Callable[[Path], object], damaged: dict[str, Any], beside: Any = ()) -> Sample:
    """A file is given as bytes, as text, or as what JSON holds."""

    def encoded(content: Any) -> bytes:
        if isinstance(content, bytes):
            return content
        return (content if isinstance(content, str) else json.dumps(content)).encode()

    return Sample(name, read, *({k: encoded(v) for k, v in dict(each).items()} for each in (damaged, beside)))


def saved(save: Callable[[io.BytesIO], object]) -> bytes:
    save(file := io.BytesIO())
    return file.getvalue()


def png(grey: int, size: tuple[int, int] = (40, 20)) -> bytes:
    return saved(partial(Image.new("L", size, grey).save, format="PNG"))


def workbook(**sheets: str) -> bytes:
    book = openpyxl.Workbook(write_only=True)
    for name, table in sheets.items():
        sheet = book.create_sheet(name)
        for line in table.splitlines():
            sheet.append([int(cell) if cell.isdigit() else cell for cell in line.split(",")])
    return saved(book.save)


SIZE, BLACK = Size(40, 20), png(0)
MASK = RunLength.of(np.tri(20, 40, dtype=bool))
SQUARE = [[10, 5], [20, 5], [20, 15], [10, 15]]
PICTURES = {f"videos/a/{number}.png": BLACK for number in (0, 5, 25)}
STUDY = PICTURES | {"surgtwin.toml": "[frames]\nnumbering_fps = 25"}
FRAMES = Timeline(np.arange(120.0), np.arange(120) * 25)


def coco(*classes: str, folder: str = "videos/a/") -> dict[str, Any]:
    shapes = [
        {"image_id": 0, "category_id": 0, "bbox": [2, 3, 9, 8], "attributes": {"rotation": 30}},
        {"image_id": 0, "category_id": 1, "segmentation": [np.ravel(SQUARE).tolist()]},
        {"image_id": 25, "category_id": 1, "segmentation": MASK.as_coco()},
        {"image_id": 25, "category_id": 1, "segmentation": {"size": [20, 40], "counts": [700, 9, 91]}},
    ]
    images = [{"id": n, "file_name": f"{folder}{n}.png", "width": 40, "height": 20} for n in (0, 25)]
    images[1]["source_frame"] = 25
    categories = [{"id": n, "name": name} for n, name in enumerate(classes)]
    return {"images": images, "categories": categories, "annotations": shapes}


LABELME = {
    "imagePath": "videos/a/5.png",
    "imageWidth": 40,
    "imageHeight": 20,
    "shapes": [
        {"label": "hook", "shape_type": "polygon", "points": SQUARE, "group_id": 1},
        {"label": "hook", "shape_type": "circle", "points": SQUARE[:2], "group_id": 1},
        {"label": "grasper", "shape_type": "oriented_rectangle", "points": SQUARE},
        {"label": "grasper", "shape_type": "point", "points": SQUARE[:1]},
        {"label": "ruler", "shape_type": "line", "points": SQUARE[:2]},
        {"label": "gallbladder", "shape_type": "mask", "points": SQUARE[::2]}
        | {"mask": base64.b64encode(png(255, (11, 11))).decode()},
    ],
}
CVAT_META = """<meta><task><size>2</size><start_frame>0</start_frame>
<frame_filter>step=5</frame_filter></task>
<original_size><width>40</width><height>20</height></original_size><source>a.mp4</source></meta>"""
CVAT_TRACKS = f"""<annotations>{CVAT_META}
<track id="0" label="grasper">
<box frame="0" keyframe="1" outside="0" xtl="1" ytl="2" xbr="9" ybr="8" rotation="10"/>
<box frame="5" keyframe="0" outside="0" xtl="1" ytl="2" xbr="9" ybr="8"/>
<box frame="25" keyframe="1" outside="1" xtl="1" ytl="2" xbr="9" ybr="8"/></track>
<track id="1" label="hook"><mask frame="5" rle="1, 3, 2" left="7" top="5" width="3" height="2"/></track>
<track id="2" label="grasper"><points frame="5" points="30,3;35,4"/></track>
<track id="3" label="hook"><skeleton frame="0"><points label="tip" points="3,3"/></skeleton></track>
</annotations>"""
CVAT_IMAGES = """<annotations>
<image id="0" name="videos/a/0.png" width="40" height="20"><tag label="smoke"/>
<ellipse label="gallbladder" cx="20" cy="9" rx="8" ry="4" rotation="30"/>
<polygon label="hook" group_id="1" points="1,1;9,1;9,9"/>
<box label="hook" group_id="1" xtl="1" ytl="2" xbr="9" ybr="8"/></image>
<image id="25" name="videos/a/25.png" width="40" height="20"><polyline label="hook" points="1,1;9,9"/>
<mask label="grasper" rle="1, 3, 2" left="7" top="5" width="3" height="2"/></image>
</annotations>"""
KEYS = [
    {"frame": n, "time": n / 25, "enabled": n < 6, "x": 9, "y": 9, "width": 30, "height": 40, "rotation": n}
    for n in (1, 6)
]


def label_studio(value: dict[str, Any]) -> list[dict[str, Any]]:
    annotation = {"was_cancelled": False, "result": [{"from_name": "box", "value": value}]}
    return [{"id": 1, "data": {"video": "/data/0a1b2c3d-a.mp4", "fps": 25}, "annotations": [annotation]}]


ON_PICTURES = {"coco.json": coco("hook", "grasper"), "labelme.json": LABELME, "cvat-images.xml": CVAT_IMAGES}


def annotations() -> Iterator[Sample]:
    def read(name: str, folder: Path) -> None:
        import_prompts(load_study(folder), [folder / name], None, {}, 25)

    on_videos = {
        "cvat-video.xml": CVAT_TRACKS,
        "cvat-frames.xml": CVAT_IMAGES.replace("<annotations>", f"<annotations>{CVAT_META}"),
        "label-studio.json": label_studio({"labels": ["grasper"], "framesCount": 26, "sequence": KEYS}),
    }
    for name, content in (ON_PICTURES | on_videos).items():
        yield sample(name, partial(read, name), {name: content}, STUDY)


def datasets() -> Iterator[Sample]:
    def read(name: str, folder: Path) -> None:
        for image in read_dataset(folder / name, ["gallbladder", "grasper", "hook", "tool"], {}).images:
            for shape in image.annotation.shapes:
                shape.pixels(image.annotation.size)

    for name, content in ON_PICTURES.items():
        yield sample(f"dataset-{name}", partial(read, name), {name: content}, PICTURES)
    lines = "0 0.4 0.5 0.2 0.5\n1 0.2 0.2 0.5 0.2 0.5 0.7\n"
    layout = "path: .\ntrain: train.txt\nval: [images]\nnames:\n  0: hook\n  1: grasper\n"
    endoscapes = coco("gallbladder", "tool", "cystic_plate", "calot_triangle", "cystic_artery", "cystic_duct")
    triplets = {"fps": 1, "annotations": {"0": [[7, 0, 1, 0.2, 0.2, 0.3, 0.3, 0, 0, 1, -1, -1, -1, -1, 0]]}}
    folders = {
        "yolo": ({"data.yaml": layout, "train.txt": "images/a.png", "labels/a.txt": lines}, ["images/a.png"]),
        "darknet": ({"classes.txt": "hook\ngrasper", "a.txt": lines, "a.png": BLACK}, []),
        "labelme-folder": ({"5.json": LABELME}, ["5.png"]),
        "endoscapes": ({"train/annotation_coco.json": endoscapes}, [f"train/{name}" for name in PICTURES]),
        "cholecinstanceseg": ({"ann_dir/t80_VID01_0.json": LABELME}, ["img_dir/t80_VID01_0.png"]),
        "cholecseg8k": ({"frame_1_endo_watershed_mask.png": png(22)}, ["frame_1_endo.png"]),
        "cholect50": ({"labels/VID01.json": triplets}, ["videos/VID01/000000.png"]),
    }
    for name, (files, images) in folders.items():
        yield sample(name, partial(read, ""), files, dict.fromkeys(images, BLACK))


def run_lengths() -> Iterator[Sample]:
    def read(folder: Path) -> None:
        try:
            mask = RunLength.parse((folder / "mask.txt").read_text(errors="replace"))
        except ValueError as error:  # Its callers name the file.
            raise InputError(error) from None
        assert mask.pixels().sum() == mask.area

    yield sample("run-length", read, {"mask.txt": str(MASK)})


def prompts() -> Iterator[Sample]:
    def read(folder: Path) -> None:
        read_prompts(folder / "a.csv", Procedure().instances).place(FRAMES, SIZE)

    by_time = f"""time_s,instance,kind,x,y,x2,y2,mask,remark
0,hook,box,1,2,9,8,,first
0:05,hook,negative,3.5,4,,,,
0:07,gallbladder,mask,,,,,{MASK},
1:10,hook,gone,,,,,,
1:20,,auto,,,,,,"""
    yield sample("prompts", read, {"a.csv": by_time})
    yield sample("prompts-by-frame", read, {"a.csv": 'Clicks\nFrame;Instance;X;Y\n25;"Hook";7,5;8\n# later'})


def settings() -> Iterator[Sample]:
    typed = """[procedure]\nphases = ["open", "close"]\ninstances = ["left_hook", "liver"]
instruments = ["left_hook"]\n[frames]\nfps = 2\nlongest_side = 512\n[labels]\nfps = 25\nfirst_frame = 1
[split]\ntrain = ["a", "b*"]\ntest = ["c"]\n[groups]\nlyon = ["a"]\n[training]\nseed = 1
[training.tecno]\nepochs = 3\n[models]\nmine = "mine.py:Net"\n[stages]\nred = "red.py:red"\n"""
    yield sample("settings", load_study, {"surgtwin.toml": typed})
    yield sample("settings-template", load_study, {"surgtwin.toml": settings_template()})


def cases() -> Iterator[Sample]:
    def read(folder: Path) -> object:
        return read_cases(folder / "cases.csv", "ab"), read_aliases(folder / "cases.csv", "ab")

    table = 'video,alias,age,site\na.mp4,First,61,"Lyon, north"\nb,Second,47.5,n/a\nc,,3,Bern'
    yield sample("cases", read, {"cases.csv": table})


def concepts() -> Iterator[Sample]:
    for name, content in {"words.txt": "# Tools\nhook\nthe liver", "words.json": ["hook", "a liver"]}.items():
        yield sample(name, lambda folder, name=name: read_concepts(folder / name), {name: content})
    texts = [{"word": "open", "sentence": "It starts."}] * 2
    yield sample("phase-texts", lambda folder: phase_texts("ab", folder / "a.json"), {"a.json": texts})


def cards() -> Iterator[Sample]:
    def read(folder: Path) -> object:
        card = PhaseCard.read(folder)
        return card.calibration_digest, card.mode, card.user_module, card.knows("ab")

    common = {"weights": "a.safetensors", "train": {"a": "1f"}, "lengths_s": {"a": 60.0}}
    old = common | {"format_version": 1, "phases": ["a", "b"], "inputs": {"[frames] fps": 1}}
    old |= {"architecture": {"network": "surgformer", "reads": ["frames"]}, "shape": {"phases": 2}}
    new = old | {"format_version": 2, "reads": ["frames"], "stage_versions": {"frames": 2}}
    new |= {"transitions": {"counts": [[0, 1], [1, 0]], "segment_frames": 9}}
    new |= {"calibration": {"temperature": 1.5, "margin_s": 4, "method": "val", "videos": 3}}
    yield sample("card-format-1", read, {PhaseCard.file: old})
    yield sample("card", read, {PhaseCard.file: new})
    prompter = common | {"encoder": "2e", "taught": {"hook": "masks"}, "examples": {"hook": 3}}
    yield sample("prompter-card", PrompterCard.read, {PrompterCard.file: prompter})


def features() -> Iterator[Sample]:
    content = saved(partial(np.save, arr=np.ones((3, 2), np.float32)))
    yield sample("features", lambda folder: read_features(folder / "a.npy", 3), {"a.npy": content})


def checkpoints() -> Iterator[Sample]:
    import argparse

    import torch

    from surgtwin.exchange.import_model import TeCNOOptions, import_model
    from surgtwin.inputs.card_fields import InputShape
    from surgtwin.models.phase.dt_former import DTFormerArchitecture
    from surgtwin.models.phase.tecno import TeCNOArchitecture

    def read(name: str, folder: Path) -> None:
        import_model(load_study(folder), folder / name, None, 1, TeCNOOptions())

    torch.set_num_threads(1)
    torch.manual_seed(0)
    # So that a weight can be changed, and the file written again.
    torch.serialization.add_safe_globals([argparse.Namespace])
    tecno = dict(TeCNOArchitecture(2, 1).build(InputShape(7, feature=2)).named_parameters())
    former = DTFormerArchitecture(("frames",), width=2, depth=1, heads=1, side=4, patch=2).build(
        InputShape(7)
    )
    files = {"tecno.pt": tecno, "tecno.ckpt": tecno, "surgformer.pt": former.backbone.state_dict()}
    for name, weights in files.items():
        content = {"state_dict": weights, "hparams": argparse.Namespace(mstcn_causal_conv=True)}
        file = saved(partial(torch.save, content, _use_new_zipfile_serialization=name.endswith(".pt")))
        yield sample(name, partial(read, name), {name: file}, {"surgtwin.toml": "[features]\nfolder = 'own'"})


FIRST, SECOND = Procedure().phases[:2]
SPANS = ((FIRST, 0, 50), (SECOND, 50, 120))
INTERVALS = f"start,end,phase\n0:00,0:50,{FIRST}\n0:50,2:00,{SECOND}"
ELAN = f"""<ANNOTATION_DOCUMENT><HEADER><MEDIA_DESCRIPTOR MEDIA_URL="a.mp4" TIME_ORIGIN="0"/></HEADER>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="0"/><TIME_SLOT TIME_SLOT_ID="t2" TIME_VALUE="120000"/>
</TIME_ORDER><TIER TIER_ID="phase"><ANNOTATION><ALIGNABLE_ANNOTATION TIME_SLOT_REF1="t1" TIME_SLOT_REF2="t2">
<ANNOTATION_VALUE>{FIRST}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION></TIER></ANNOTATION_DOCUMENT>"""
PHASE_FILES = {
    "by-frame": ("a-phase.txt", "Frame\tPhase\n" + "".join(f"{n * 250}\t{n // 6}\n" for n in range(12))),
    "intervals": ("a.csv", INTERVALS),
    "starts": ("a.csv", f"Time;Step\n0 s;{FIRST}\n1 min 5 s;{SECOND}"),
    "durations": ("a.csv", f"start,duration,phase\n0,50,{FIRST}\n60,60,{SECOND}\n,110,Total"),
    "timecode": ("a.csv", f"start,end,phase\n00:00:00:00,00:00:50:12,{FIRST}\n00:00:50:12,,{SECOND}"),
    "workbook": ("a.xlsx", workbook(Sheet=INTERVALS)),
    "all-cases": ("all.csv", f"case,start_s,end_s,phase\na,0,50,{FIRST}\nb,0,9,{FIRST}\na,50,120,{SECOND}"),
    "all-sheets": ("all.xlsx", workbook(a=INTERVALS, b=INTERVALS)),
    "elan": ("a.eaf", ELAN),
    "boris": (
        "a.csv",
        "Observation id,Subject,Behavior,Behavior type,Time\n"
        + "".join(f"a,,{name},START,{start}.000\na,,{name},STOP,{end}.000\n" for name, start, end in SPANS),
    ),
    "cvat-tags": (
        "a.xml",
        f"<annotations>{CVAT_META}"
        + "".join(
            f'<image id="{start * 25}" name="frame_{start * 25:06}"><tag label="{name}"/></image>'
            for name, start, _ in SPANS
        )
        + "</annotations>",
    ),
    "timeline": ("a.json", label_studio({"ranges": [{"start": 1, "end": 3000}], "timelinelabels": [FIRST]})),
    "multibypass": (
        "a.json",
        {"phases": [{"start": start * 1000, "end": end * 1000, "label_name": n} for n, start, end in SPANS]},
    ),
    "cholect50": ("a.json", {"fps": 0.05, "annotations": {n: [[7, *[0] * 13, n // 3]] for n in range(6)}}),
}


def labels() -> Iterator[Sample]:
    def read_phases(folder: Path) -> None:
        if phases_of(load_study(folder), "a", FRAMES) is None:
            raise InputError("It has no labels.")

    def read_tools(name: str, folder: Path) -> None:
        LabelReader.of(load_study(folder).settings).read_tools(folder / name, FRAMES)

    study = {"surgtwin.toml": "[labels]\nfirst_phase = 0", "videos/a.mp4": b""}
    for form, (name, content) in PHASE_FILES.items():
        yield sample(f"phases-{form}", read_phases, {f"labels/{name}": content}, study)
    tools = {
        "a-tool.txt": "Frame\tGrasper\tHook\n" + "".join(f"{n * 250}\t1\t{n % 2}\n" for n in range(12)),
        "a_Annotation_Instrument.csv": "".join(f"{n * 250},{n % 2}{',0' * 20}\n" for n in range(12)),
    }
    for name, content in tools.items():
        yield sample(name, partial(read_tools, name), {name: content}, study)
    triplets = {"a.txt": "".join(f"{n},1{',0' * 99}\n" for n in range(2))}
    yield sample("triplets", lambda folder: TripletLabels.read(folder / "a.txt").at(FRAMES.time_s), triplets)


TARGETS = {
    each.__name__.replace("_", "-"): each
    for each in (
        *(annotations, datasets, run_lengths, prompts, settings, cases, concepts, cards, features),
        *(labels, checkpoints),
    )
}
