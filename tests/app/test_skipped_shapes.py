"""What is not understood in another tool's file is listed and skipped, and says nothing false."""

import base64
import io
import json
import re
from itertools import pairwise

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from support import new_study, write_video
from surgtwin.evaluation.twin.truth import DrawnMasks
from surgtwin.exchange.import_prompts import import_prompts
from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.files import read_annotations
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.datasets.reader import read_dataset
from surgtwin.inputs.video.source import Size
from surgtwin.stages.base.registry import load_study

KNOWN = ["gallbladder", "grasper", "left_grasper", "top_grasper", "hook", "tool"]
SQUARE, LINE = [[10, 10], [30, 10], [30, 30], [10, 30]], [[1, 1], [9, 9]]
META = """<meta><task><mode>interpolation</mode></task><source>case.mp4</source>
<original_size><width>192</width><height>96</height></original_size></meta>"""
BOX = 'xtl="10" ytl="10" xbr="30" ybr="30"'


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = new_study(tmp_path_factory.mktemp("study"))
    write_video(root / "videos/case.mp4", 100)
    return load_study(root)


def written(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (192, 96)).save(path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def imported(study, files, own="", mapping={}):  # noqa: B006
    """Return the frame, instance and kind of each row."""
    (study.root / "prompts/case.csv").write_text(f"frame,instance,kind,x,y\n{own}")
    paths = [written(study.root, files) / name for name in files]
    marks = import_prompts(study, paths, None, mapping, 25)["case"].revision.file.marks
    return [(mark.when, mark.instance, mark.kind) for mark in marks]


def labelme(frame, *shapes):
    """A shape is a label, for a square outline, or a label, a type, its points and maybe a mask."""
    shapes = [(each, "polygon", SQUARE) if isinstance(each, str) else each for each in shapes]
    content = [dict(zip(("label", "shape_type", "points", "mask"), each, strict=False)) for each in shapes]
    about = {"imagePath": f"case_{frame}.png", "imageWidth": 192, "imageHeight": 96}
    return {f"case_{frame}.json": about | {"shapes": content}}


def cvat(*elements, meta=META):
    return {"annotations.xml": f"<annotations>{meta}{''.join(elements)}</annotations>"}


def track(label, keys, tag="box", geometry=BOX):
    """`keys` says by frame whether the object is in view."""
    shapes = (
        f'<{tag} frame="{n}" keyframe="1" outside="{1 - seen}" {geometry}/>' for n, seen in keys.items()
    )
    return f'<track id="0" label="{label}">{"".join(shapes)}</track>'


def image(frame, *shapes, name=None, size='width="192" height="96"'):
    return f'<image id="{frame}" name="{name or f"frame_{frame:06}"}" {size}>{"".join(shapes)}</image>'


def shapes_in(folder, files):
    annotations = read_annotations(written(folder, files) / next(iter(files)))
    return [shape for annotation in annotations for shape in annotation.shapes]


@pytest.mark.parametrize(
    ("odd", "gone", "listed"),
    [
        (("hook", "line", LINE), ["left_grasper"], "'hook' in .*case_50.json: case_50.png: a 'line'"),
        (("grasper", "polygon", LINE), ["hook"], "three corners"),
        (("hook", "polygon", [[1, 1], [5, 5], [1, 1]]), ["left_grasper"], "covers nothing"),
        (("hook", "rectangle", [[200, 1], [300, 9]]), ["left_grasper"], "covers nothing"),
        (("hook", "point", [[200, 1]]), ["left_grasper"], "outside the picture"),
        (("hook", "mask", LINE, "bm8gUE5H"), ["left_grasper"], "not a whole PNG"),
        (("hook", "rectangle", "wide"), ["left_grasper"], "points Input should be"),
        ((None, "rectangle", LINE), [], "no label"),
        (("shaft", "linestrip", LINE), [], "'shaft'"),
        (("ruler", "line", LINE), ["hook", "left_grasper"], "'ruler'"),
    ],
)
def test_no_instance_is_gone_where_a_skipped_shape_may_be_of_it(study, capsys, odd, gone, listed):
    files = labelme(25, "hook", "left_grasper") | labelme(50, "gallbladder", odd) | labelme(75, "gallbladder")
    rows = imported(study, files, mapping={"ruler": ""})
    later = sorted({"hook", "left_grasper"} - set(gone))
    assert [row[:2] for row in rows if row[2] == "gone"] == [(50, n) for n in gone] + [(75, n) for n in later]
    assert (50, "gallbladder", "mask") in rows
    assert re.match(f"Skipped .*{listed}", capsys.readouterr().err)


def test_shapes_that_can_be_no_prompt_are_skipped_and_end_nothing(study, capsys):
    boxes = [("hook", "rectangle", [[x, 1], [x + 9, 9]]) for x in (1, 50)]
    stray = {"z.json": labelme(75, "hook")["case_75.json"] | {"imageWidth": 100}}
    files = labelme(25, "hook", "left_grasper") | labelme(50, *boxes, *["grasper"] * 5, "gallbladder") | stray
    assert [row for row in imported(study, files) if row[0] > 25] == [(50, "gallbladder", "mask")]
    told = capsys.readouterr().err
    assert all(cause in told for cause in ("two boxes of hook", "of grasper in view", "100×96"))


def test_a_point_on_the_pictures_last_edge_has_a_side(study):
    assert imported(study, labelme(0, ("grasper", "point", [[0, 96]]))) == [(0, "left_grasper", "point")]


def test_a_track_that_is_not_understood_neither_ends_another_nor_needs_a_known_class(study, capsys):
    line = {"tag": "polyline", "geometry": 'points="1,1;9,9"'}
    tracks = (
        track("hook", {0: True, 50: False}),
        track("hook", {50: True, 60: True, 75: False}, **line),  # It goes on as a line.
        track("gallbladder", {0: True, 50: False}),
        track("surgeon", {25: True, 50: True, 90: False}, "skeleton", ""),
        track("clipper", {"soon": True}),
    )
    assert imported(study, cvat(*tracks)) == [
        (0, "gallbladder", "box"),
        (0, "hook", "box"),
        (50, "gallbladder", "gone"),
    ]
    assert len(capsys.readouterr().err.splitlines()) == 3


def test_label_studios_odd_regions_are_skipped(study, capsys):
    key = {"frame": 1, "time": 0.04, "x": 5, "y": 5, "width": 9, "height": 9}
    values = [
        {"labels": ["hook"], "sequence": [key, {"frame": 9}]},
        {"sequence": [key | {"enabled": False}]},
        {"labels": ["clipper", "scissors"], "sequence": [key]},
        {"ranges": [{"start": 1, "end": 9}], "timelinelabels": ["Preparation"]},
    ]
    result = [{"value": each} for each in values] + [{"original_width": 9, "value": {"rle": [1]}}]
    task = {"id": 4, "data": {"video": "case.mp4"}, "annotations": [{"result": result}]}
    assert imported(study, {"a.json": [task]}) == [(0, "hook", "box")]
    causes = [line.rpartition(": ")[2][:16] for line in capsys.readouterr().err.splitlines()]
    assert causes == ["time Field requi", "it has no label.", "it has several l", "it is drawn on a"]
    with pytest.raises(InputError, match="several annotations"):  # As JSON-MIN has two annotators' work.
        imported(study, {"a.json": [{"id": 4, "video": "case.mp4", "box": values[:1]}] * 2})


def test_coco_keeps_what_it_can_and_turns_cvats_boxes(tmp_path):
    drawn = {"image_id": 1, "category_id": 1.0, "bbox": [40, 40, 40, 10], "attributes": {"rotation": 90}}
    content = {
        "images": [
            {"id": n, "file_name": f"{n}.png", "width": w, "height": 96} for n, w in ((1, 192), (2, None))
        ],
        "categories": [{"id": 1, "name": "hook"}],
        "annotations": [drawn, drawn | {"image_id": 2}, drawn | {"image_id": 3}],
    }
    stray, hook, unsized = shapes_in(tmp_path, {"a.json": content})
    assert hook.box == pytest.approx((55, 25, 65, 65))
    assert (stray.problem, unsized.problem) == (
        "its image_id is not in the file.",
        "the picture has no size.",
    )


@given(st.integers(-9, 30), st.integers(-9, 30), st.integers(0, 99))
def test_a_piece_of_a_mask_is_cut_at_the_pictures_edges(left, top, seed):
    piece, canvas = np.random.default_rng(seed).random((5, 7)) < 0.5, np.zeros((60, 60), bool)
    canvas[10 + top : 15 + top, 10 + left : 17 + left] = piece
    assert (RunLength.of_piece(Size(24, 16), piece, left, top).pixels() == canvas[10:26, 10:34]).all()


@pytest.mark.parametrize("white", [1, 255])
def test_labelmes_masks_and_oriented_rectangles_are_understood(tmp_path, white):
    Image.fromarray(np.uint8([[0, white, 0], [white, white, 0]])).save(png := io.BytesIO(), "PNG")
    piece = ("hook", "mask", [[6.7, 5.2], [8.7, 6.2]], base64.b64encode(png.getvalue()).decode())
    tilted = ("clipper", "oriented_rectangle", [[20, 10], [40, 30], [30, 40], [10, 20]])
    mask, box = shapes_in(tmp_path, labelme(0, piece, tilted))
    assert np.argwhere(mask.mask.pixels()).tolist() == [[5, 8], [6, 7], [6, 8]]
    assert box.box == (10, 10, 40, 40)


def test_cvat_for_images_gives_a_videos_frames_and_unites_a_group(study, tmp_path):
    oval = '<ellipse label="gallbladder" cx="50" cy="40" rx="30" ry="10" rotation="90"/>'
    halves = [f'<box label="hook" group_id="1" xtl="{x}" ytl="1" xbr="{x + 5}" ybr="9"/>' for x in (0, 20)]
    files = cvat(image(0), image(25, oval, *halves), image(40, '<tag label="smoke"/>'), image(50, oval))
    assert [row for row in imported(study, files) if row[1] == "hook"] == [
        (25, "hook", "box"),
        (50, "hook", "gone"),
    ]
    gallbladder, hook, _ = shapes_in(tmp_path, files)
    assert (gallbladder.mask.box, hook.box) == ([40, 10, 20, 60], (0, 1, 25, 9))

    written(tmp_path, {"images/frame_000025.PNG": None, "images/frame_000050.png": None})
    sources = [each.annotation.source for each in read_dataset(tmp_path, KNOWN, {}).images]
    assert sources == ["case/frame_000025.png", "case/frame_000050.png"]  # So a test video is known as one.


def test_cvat_for_images_gives_a_projects_pictures(tmp_path):
    box, in_subset = f'<box label="hook" {BOX}/>', 'subset="Train" width="192" height="96"'
    files = cvat(image(0, box, name="a/7.jpg", size=in_subset), image(1, box, size=""), meta="")
    dataset = read_dataset(written(tmp_path, files | {"images/Train/a/7.jpg": None}), KNOWN, {})
    assert [each.annotation.shapes[0].box for each in dataset.images] == [(10, 10, 30, 30)]
    assert dataset.skipped[0].endswith("annotations.xml: frame_000001: the picture has no size.")


def test_dense_key_frames_give_the_sampled_frames_and_the_users_prompt_stays(study):
    dense = track("hook", dict.fromkeys(range(10, 90), True) | {90: False})
    assert imported(study, cvat(dense), own="45,hook,point,5,5") == [
        (25, "hook", "box"),
        (45, "hook", "point"),
        (75, "hook", "box"),
        (90, "hook", "gone"),
    ]


@settings(max_examples=30)
@given(st.dictionaries(st.integers(1, 49).map(lambda n: 2 * n), st.booleans(), max_size=25))
def test_thinning_keeps_one_prompt_for_a_frame_and_what_is_in_view_on_it(study, keys):
    keys = dict(sorted(({1: True} | keys).items()))
    rows = imported(study, cvat(track("hook", keys | {99: True})))
    for before, frame in pairwise((-1, 0, 25, 50, 75)):
        assert sum(before < when <= frame and kind == "box" for when, _, kind in rows) <= 1
        in_view = [kind == "box" for when, _, kind in rows if when <= frame]
        assert in_view[-1:] == [seen for when, seen in keys.items() if when <= frame][-1:]


@pytest.mark.parametrize(
    ("odd", "drawn", "absent"),
    [
        (("hook", "line", LINE), {"gallbladder", "left_grasper"}, {"top_grasper"}),
        (("top_grasper", "line", LINE), {"gallbladder"}, {"hook"}),
        (("gallbladder", "point", [[5, 5]]), {"left_grasper"}, {"hook", "top_grasper"}),
        (("shaft", "line", LINE), {"gallbladder", "left_grasper", "tool"}, set()),
        (("", "rectangle", LINE), set(), set()),
    ],
)
def test_a_skipped_shape_teaches_neither_absence_nor_background(tmp_path, odd, drawn, absent):
    files = labelme(0, "hook", "top_grasper") | labelme(1, "gallbladder", "left_grasper", "tool", odd)
    dataset = read_dataset(written(tmp_path, files | {"case_0.png": None, "case_1.png": None}), KNOWN, {})
    example = dataset.images[1]
    assert {shape.label for shape in example.annotation.shapes} == drawn
    assert example.classes - drawn - example.unplaced == absent
    assert len(dataset.skipped) == (odd[1] != "point")


def test_a_faulty_line_of_yolo_costs_only_its_class_on_that_image(tmp_path):
    lines = "0.0e+00 0.5 0.5 0.25 0.5\n1 96 48 20 20\n"
    written(tmp_path, {"classes.txt": "gallbladder\nhook", "a.png": None, "a.txt": lines})
    (example,), _, _, (line,) = read_dataset(tmp_path, KNOWN, {})
    assert ([shape.box for shape in example.annotation.shapes], example.unplaced) == (
        [(72, 24, 120, 72)],
        {"hook"},
    )
    assert "a.txt, line 2: YOLO's positions are fractions" in line


def test_a_class_is_not_scored_where_a_skipped_shape_may_be_of_it(study, tmp_path):
    files = labelme(0, "hook", "gallbladder") | labelme(25, "gallbladder", ("hook", "line", LINE))
    files |= labelme(50, "gallbladder", (None, "polygon", SQUARE)) | labelme(75, "gallbladder")
    mask = np.zeros((4, 2, 96, 192), bool)
    mask[..., 10:30, 10:30] = True
    twin = xr.Dataset(
        {
            "mask": (("frame", "instance", "y", "x"), mask),
            "prompted_by": (("frame", "instance"), [["", ""]] * 4),
        },
        {"instance": ["gallbladder", "hook"], "source_frame": ("frame", [0, 25, 50, 75])},
    )
    scores = DrawnMasks(study, [written(tmp_path, files)], {}, 25).scores("case", twin)
    is_invented = {(frame, name): invented for _, frame, name, _, invented in scores if name in KNOWN}
    assert is_invented == {
        (0, "gallbladder"): False,
        (0, "hook"): False,
        (25, "gallbladder"): False,
        (75, "gallbladder"): False,
        (75, "hook"): True,
    }
