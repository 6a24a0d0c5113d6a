import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools.coco import COCO

from stock import iou
from support import edit, new_study, result, surgtwin, work_through, write_video
from surgtwin.exchange.export_files import export_masks
from surgtwin.exchange.import_prompts import import_prompts
from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.run_length import RunLength
from surgtwin.inputs.annotations.sources import video_of
from surgtwin.inputs.prompts.edits import PromptRevision
from surgtwin.inputs.prompts.file import Mark
from surgtwin.inputs.versions import ChangedMeanwhile
from surgtwin.stages.base.registry import load_study

CVAT = """<annotations><version>1.1</version><meta><task><name>first try</name>
<start_frame>10</start_frame><stop_frame>99</stop_frame><frame_filter>step=5</frame_filter>
<original_size><width>192</width><height>96</height></original_size><source>case.mp4</source></task></meta>
<track id="0" label="Hook">
 <box frame="{}" keyframe="1" outside="0" xtl="10" ytl="20" xbr="200" ybr="40"/>
 <box frame="{}" keyframe="0" outside="0" xtl="11" ytl="20" xbr="51" ybr="40"/>
 <box frame="{}" keyframe="1" outside="1" xtl="12" ytl="20" xbr="52" ybr="40"/>
</track>
<track id="1" label="gallbladder">
 <mask frame="{}" keyframe="1" outside="0" rle="1, 3, 2" left="7" top="5" width="3" height="2"/>
</track></annotations>"""


@pytest.fixture
def root(tmp_path):
    write_video(new_study(tmp_path) / "videos/case.mp4", 100)
    return tmp_path


def imported(root, content, video=None, mapping={}, numbering_fps=25, name="case"):  # noqa: B006
    is_xml = isinstance(content, str)
    (file := root / ("a.xml" if is_xml else "a.json")).write_text(content if is_xml else json.dumps(content))
    import_prompts(load_study(root), [file], video, mapping, numbering_fps)
    return PromptRevision.read(load_study(root), name).file.marks


def rows(marks):
    return [(mark.when, mark.instance, mark.kind, *mark.position) for mark in marks]


def coco(*annotations, width=192, folder="case"):
    return {
        "images": [
            {"id": n, "file_name": f"{folder}\\{n:04}.png", "width": width, "height": 96}
            for n in (25, 50, 75)
        ],
        "categories": [{"id": 1, "name": "Hook"}, {"id": 2, "name": "grasper"}],
        "annotations": [{"image_id": 25, "category_id": 1} | each for each in annotations],
    }


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=60)), st.integers(1, 9))
def test_a_mask_survives_its_text_and_text_that_is_cut_short_is_refused(pixels, cut):
    text = str(RunLength.of(pixels))
    np.testing.assert_array_equal(RunLength.parse(text).pixels(), pixels)
    with pytest.raises(ValueError, match=r"do not add up|WIDTHxHEIGHT"):
        RunLength.parse(text[:-cut])


@pytest.mark.parametrize("form", ["polygon", "runs", "text"])
def test_every_coco_form_of_a_mask_gives_the_same_pixels(root, form):
    pixels = np.zeros((96, 192), bool)
    pixels[10:30, 2:4] = True
    outline = {
        "polygon": [[2, 10, 4, 10, 4, 30, 2, 30]],
        "runs": {"size": [96, 192], "counts": [202, 20, 76, 20, 96 * 192 - 318]},
        "text": RunLength.of(pixels).as_coco(),
    }[form]
    (mark,) = imported(root, coco({"segmentation": outline, "bbox": [2, 10, 2, 20]}))
    assert rows([mark]) == [(1, "hook", "mask")]
    np.testing.assert_array_equal(mark.mask.pixels(), pixels)


def test_coco_boxes_name_graspers_by_their_side_and_end_what_a_later_picture_lacks(root):
    grasper = {"image_id": 50, "category_id": 2, "segmentation": []}
    annotations = (
        {"bbox": [5, 6, 20, 30]},
        grasper | {"bbox": [0, 40, 70, 10]},
        grasper | {"bbox": [90, 0, 9, 50]},
    )
    assert rows(imported(root, coco(*annotations))) == [
        (1, "hook", "box", 5, 6, 25, 36),
        (2, "hook", "gone"),
        (2, "left_grasper", "box", 0, 40, 70, 50),
        (2, "top_grasper", "box", 90, 0, 99, 50),
    ]


@pytest.mark.parametrize("numbers", [(25, 30, 35, 10), (3, 4, 5, 0)], ids=["the video's", "the task's"])
def test_cvat_gives_key_frames_and_outside_at_the_videos_own_frames(root, numbers):
    marks = imported(root, CVAT.format(*numbers))
    assert rows(marks) == [
        (0.4, "gallbladder", "mask"),
        (1, "hook", "box", 10, 20, 192, 40),
        (1.4, "hook", "gone"),
    ]
    assert np.argwhere(marks[0].mask.pixels()).tolist() == [[5, 8], [5, 9], [6, 7]]


def cvat_shapes(*shapes):
    """As CVAT exports what is not a track: as a track that is outside one step later."""
    box = '<box frame="{}" keyframe="1" outside="{}" xtl="{}" ytl="40" xbr="{}" ybr="50"/>'
    tracks = (
        f'<track id="{n}" label="{label}">{box.format(frame, 0, *x)}{box.format(frame + 5, 1, *x)}</track>'
        for n, (label, frame, *x) in enumerate(shapes)
    )
    return CVAT.partition("<track")[0] + "".join(tracks) + "</annotations>"


def test_a_cvat_shape_starts_a_track_and_does_not_end_it(root):
    assert rows(imported(root, cvat_shapes(("hook", 25, 10, 30)))) == [(1, "hook", "box", 10, 40, 30, 50)]


def test_cvat_shapes_of_one_grasper_on_many_frames_are_one_instance(root):
    marks = imported(root, cvat_shapes(*(("grasper", frame, 0, 70) for frame in range(15, 99, 25))))
    assert [(mark.instance, mark.kind) for mark in marks] == [("left_grasper", "box")] * 4


def test_label_studios_interpolated_frames_are_no_prompts(root):
    box = {"x": 25, "y": 25, "width": 25, "height": 50}
    sequence = [box | {"frame": n, "time": n / 25, "auto": 1 < n < 51} for n in range(1, 52)]
    marks = imported(root, [{"video": "case.mp4", "box": [{"labels": ["hook"], "sequence": sequence}]}])
    assert [mark.when for mark in marks] == [0, 2]


@pytest.mark.parametrize("is_minimal", [False, True])
def test_label_studio_is_mapped_through_time_and_not_through_its_own_frames(root, is_minimal):
    box = {"x": 25, "y": 25, "width": 25, "height": 50}
    sequence = [
        {"frame": 1, "time": 0.1} | box,
        {"frame": 21, "time": 2.1, "enabled": False, "rotation": 90} | box,
    ]
    value, video = {"labels": ["Hook"], "sequence": sequence}, {"video": "/data/upload/1/0a1b2c3d-case.mp4"}
    task = {"data": video, "annotations": [{"result": [{"value": value}]}, {"was_cancelled": True}]}
    marks = rows(imported(root, [video | {"box": [value]} if is_minimal else task]))
    assert marks[:2] == [(0, "hook", "box", 48, 24, 96, 72), (2, "hook", "box", 0, 24, 48, 72)]
    assert marks[2] == (pytest.approx(2.1, abs=0.021), "hook", "gone")


def test_a_track_that_ends_on_its_last_picture_ends_on_the_next(root):
    box = {"x": 25, "y": 25, "width": 25, "height": 50, "frame": 201, "time": 1.005, "enabled": False}
    marks = imported(root, [{"video": "case.mp4", "box": [{"labels": ["hook"], "sequence": [box]}]}])
    assert [mark[:3] for mark in rows(marks)] == [(1, "hook", "box"), (1.04, "hook", "gone")]


@pytest.mark.parametrize(
    ("source", "video"),
    [
        ("video1_0.jpg", "video1"),
        ("Video10-frame25.png", "video10"),
        ("1/2.jpg", "1"),
        ("t80_video1_000025_jpg.rf.ab12.jpg", "video1"),
        ("upload/0a1b2c3d-video10.MP4", "video10"),
        ("video1_0.mp4", None),
        ("video11/2.jpg", None),
        pytest.param(f"video1_{'9' * 5000}.jpg", "video1", id="digits"),
    ],
)
def test_a_frame_number_is_never_taken_for_part_of_a_videos_name(source, video):
    assert video_of(source, ["video1", "video10", "1", "2"]) == video


def test_notes_and_cells_of_the_users_own_survive_saving(root):
    file = root / "prompts/case.csv"
    file.write_text(
        'time_s,instance,x,y,mask,grade\n"# smoke, later",,,\n  # 2,hook,7,7\n0,hook,1,2,good,-3\n'
    )
    PromptRevision.read(load_study(root), "case").save()
    assert file.read_text("utf-8-sig").splitlines() == [
        "time_s,instance,x,y,mask,grade,kind",
        '"# smoke, later",,,',
        "  # 2,hook,7,7",
        "0,hook,1,2,good,-3,point",
    ]


def test_real_labelme_files_become_mask_prompts(data, tmp_path):
    write_video(new_study(tmp_path) / "videos/v.mp4", [np.zeros((480, 854, 3), np.uint8)] * 8, rate=1)
    arguments = ["import-prompts", tmp_path, data / "formats/labelme", "--numbering-fps", 30]
    assert "--video" in surgtwin(*arguments).stderr
    assert surgtwin(*arguments, "--video", "v").stdout == "Added 6 prompts to prompts/v.csv.\n"
    marks = PromptRevision.read(load_study(tmp_path), "v").file.marks
    assert rows(marks[:3]) == [(3, "hook", "mask"), (3, "left_grasper", "mask"), (3, "top_grasper", "mask")]


def test_real_coco_masks_are_tracked_as_drawn(data, tmp_path):
    root = new_study(tmp_path, "frames.numbering_fps = 25")
    (root / "videos/4").mkdir()
    for name in ("4_22450.jpg", "4_22475.jpg"):
        (root / "videos/4" / name).symlink_to(data / "endoscapes-run/frames/4_22450.jpg")
    dataset = json.loads((data / "endoscapes-run/masks.coco.json").read_text())
    dataset["annotations"] = dataset["annotations"][:3]
    with pytest.raises(InputError, match=r"(?s)'cystic_artery', 'tool'.*Found: cystic_artery \(1\), gallb"):
        imported(root, dataset)
    drawn, _ = imported(root, dataset, mapping={"tool": "hook", "Cystic Artery": ""}, name="4")

    work_through(root, ["masks"])
    first, second = result(root, "4", "masks")["mask"].sel(instance="gallbladder").to_numpy()
    assert iou(first, drawn.mask.pixels()) > 0.98
    assert iou(second, drawn.mask.pixels()) > 0.85


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (coco({"bbox": [1, 1, 9, 9]}, width=96), {}, "made on a picture of 96×96, but case is 192×96"),
        (coco({"bbox": [1, 1, 9, 9]}), {"numbering_fps": None}, "Give --numbering-fps"),
        (coco({"bbox": [1, 1, 9, 9]}), {"numbering_fps": 1}, "no picture at time_s = 25"),
        (coco({"bbox": [1, 1, 9, 9]}, folder="other"), {}, "No video of the study matches 'other/0025.png'"),
        (coco({"bbox": [1, 1, 9, 9]}), {"mapping": {"hook": "hok"}}, "Unknown classes: 'hok'"),
        (coco({"bbox": [0.1, 0.1, 0.5, 0.5]}), {}, "fractions"),
        (coco({"bbox": [300, 1, 9, 9]}), {}, "covers nothing"),
        (coco({"bbox": [1, 1, 9, 9]}, {"bbox": [20, 1, 9, 9]}), {}, "two boxes of hook"),
        (coco({"bbox": [1, 1, "wide", 9]}), {}, r"annotations\.0: bbox\.2"),
        (coco({"segmentation": {"size": [96, 192], "counts": [5, 5]}}), {}, "do not add up"),
        (coco({"segmentation": [[0, 0, 1e12, 0, 5, 5]]}), {}, "near the picture"),
        (coco({"bbox": [1, 1, 9, 9], "category_id": 9}), {}, "no label"),
        ("<annotation><object/></annotation>", {}, "not an export of COCO"),
        (CVAT.format(1, 2, 3, 4).replace("original_size", "size"), {}, "CVAT for images"),
        (CVAT[:400], {}, "neither whole JSON nor whole XML"),
        ({"frames": []}, {}, "not an export of COCO"),
        ([{"data": 7}], {}, "a.json: data"),
        ([{"annotations": [7]}], {}, "a.json: annotations.0"),
        (coco({"bbox": [1, 1, 9, 9]}), {"numbering_fps": 1e300}, "--numbering-fps must lie"),
        (coco({"bbox": [1e308, 1, 1e308, 9]}), {}, "a.json: .*far outside"),
        (cvat_shapes(("hook", 25, "nan", 30)), {}, "a.xml: .*far outside"),
        (cvat_shapes(("hook", 10**400, 10, 30)), {}, "a.xml: .*outside any recording"),
        (CVAT.format(25, 30, 35, 10).replace("192", "9" * 12), {}, "a.xml: .*not the size of a picture"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_used_is_refused_by_its_cause_and_nothing_is_written(root, content, options, message):
    with pytest.raises(InputError, match=message):
        imported(root, content, **options)
    assert not list((root / "prompts").iterdir())


def test_the_users_rows_remarks_and_title_stay_and_importing_twice_adds_nothing(root):
    file = root / "prompts/case.csv"
    file.write_text("Second look;;\nFrame;Instance;X;Y;Remark\n25;hook;7,5;8;=smoke, a lot\n# ask again\n")
    content = coco({"bbox": [5, 6, 20, 30]}, {"image_id": 50, "bbox": [5, 6, 20, 30]})
    for _ in range(2):
        imported(root, content)
        assert file.read_text("utf-8-sig").splitlines() == [
            "Second look;;",
            "Frame;Instance;X;Y;Remark;kind;x2;y2",
            "25;hook;7,5;8;'=smoke, a lot;point;;",
            "50;hook;5;6;;box;25;36",
            "# ask again",
        ]


def test_a_change_made_meanwhile_is_never_overwritten(root):
    study = load_study(root)
    revision = PromptRevision.read(study, "case").changed(
        [Mark(0, "hook", "gone")], study.recording("case").open()
    )
    (root / "prompts/case.csv").write_text(theirs := "time_s,instance,x,y\n")
    with pytest.raises(ChangedMeanwhile):
        revision.save()
    assert (root / "prompts/case.csv").read_text() == theirs


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_exported_masks_open_in_pycocotools_and_import_again(copy):
    export_masks(load_study(copy), ["unseen"], copy / "out")
    masks, exported = result(copy, "unseen", "masks")["mask"].to_numpy(), COCO(copy / "out/unseen.coco.json")
    assert len(exported.anns) == masks.any((2, 3)).sum()
    for each in exported.anns.values():
        assert (exported.annToMask(each) == masks[each["image_id"] - 1, each["category_id"] - 1]).all()

    edit(copy / "surgtwin.toml", "fps = 1 ", "fps = 2 ")
    (copy / "prompts/unseen.csv").unlink()
    marks = imported(copy, exported.dataset, numbering_fps=None, name="unseen")
    assert sum(mark.kind == "mask" for mark in marks) == len(exported.anns)
    assert (marks[0].mask.pixels() == masks[0, 0]).all()
