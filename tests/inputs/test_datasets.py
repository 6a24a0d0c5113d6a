import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.files import read_annotations
from surgtwin.inputs.datasets.reader import read_dataset

KNOWN = ["gallbladder", "grasper", "hook", "tool"]
SIZE = (40, 20)
SQUARE = [[10, 5], [20, 5], [20, 15], [10, 15]]
STRUCTURES = ["cystic_plate", "calot_triangle", "cystic_artery", "cystic_duct"]
ENDOSCAPES = [*STRUCTURES, "gallbladder", "tool"]
NO_BOX = (-1, -1, -1, -1)


def write(root, files):
    """Write text as it is, None as a black image, an array as an image, and all else as JSON."""
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", SIZE).save(path)
        elif isinstance(content, np.ndarray):
            Image.fromarray(content).save(path)
        else:
            path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return root


def coco(categories, objects):
    """`objects` has an image's name, a class, and "mask" or "box" for each square."""
    images = list(dict.fromkeys(name for name, _, _ in objects))
    return {
        "images": [{"id": name, "file_name": name, "width": 40, "height": 20} for name in images],
        "categories": [{"id": name, "name": name} for name in categories],
        "annotations": [
            {
                "image_id": name,
                "category_id": label,
                "bbox": [10, 5, 10, 10],
                "segmentation": [np.ravel(SQUARE).tolist()] if kind == "mask" else [],
            }
            for name, label, kind in objects
        ],
    }


def labelme(image, *labels):
    shapes = [{"label": label, "points": SQUARE, "group_id": n} for n, label in enumerate(labels)]
    return {"shapes": shapes, "imagePath": image, "imageWidth": 40, "imageHeight": 20}


def triplet(number, instrument, box=NO_BOX):
    return [number, instrument, 1, *box, 0, 0, 1, *NO_BOX, 0]


def watershed(channels):
    grey = np.full(SIZE[::-1], 50, np.uint8)
    grey[:, :4], grey[:, 4:10], grey[:, 10:13], grey[0], grey[1, 0] = 32, 22, 21, 255, 0
    return np.dstack([grey, grey, grey, np.full_like(grey, 255)][:channels])


def shapes_of(dataset):
    """By source: each shape's label, with the area of its mask or else its box."""
    return {
        image.annotation.source: [
            (s.label, s.mask.area if s.mask else s.box) for s in image.annotation.shapes
        ]
        for image in dataset.images
    }


def read(path, mapping=None, known=KNOWN, **options):
    dataset = read_dataset(path, known, mapping or {}, **options)
    for image in dataset.images:
        drawn = {shape.label for shape in image.annotation.shapes}
        assert image.file.is_file() and drawn.isdisjoint(image.unplaced)
        assert drawn | image.unplaced <= image.classes <= set(known)
    return dataset


BOX = (10, 5, 20, 15)
BOX_LINE = "0 0.375 0.5 0.25 0.5\n"
POLYGON_LINE = "1 0.25 0.25 0.5 0.25 0.5 0.75 0.25 0.75\n"
DATASETS = {
    "endoscapes": {
        "train_seg/annotation_coco.json": coco(
            ENDOSCAPES, [("5_25.jpg", name, "mask") for name in ("tool", "cystic_duct")]
        ),
        "train/annotation_coco.json": coco(
            ENDOSCAPES,
            [(image, name, "box") for image in ("5_25.jpg", "2_50.jpg") for name in ("tool", "gallbladder")],
        ),
        "val_seg/annotation_coco.json": coco(ENDOSCAPES, [("126_0.jpg", "gallbladder", "mask")]),
        "all/annotation_coco.json": coco(ENDOSCAPES, [("9_9.jpg", "tool", "box")]),
        **dict.fromkeys(["train/5_25.jpg", "train/2_50.jpg", "val_seg/126_0.jpg"]),
        "train_seg/5_25.jpg": "../train/5_25.jpg",
    },
    "cholecseg8k": {
        f"video01/video01_00095/frame_{n}_endo{end}.png": content
        for n in range(95, 107)
        for end, content in {"": None, "_mask": None, "_watershed_mask": watershed(3 + (n > 99))}.items()
    },
    "cholecinstanceseg": {
        "train/VID03_t80_sparse/ann_dir/t80_VID03_000000.json": {"shapes": []},
        "train/VID03_t80_sparse/ann_dir/t80_VID03_000030.json": labelme("C:\\x.png", "hook", "snare")
        | {"imageWidth": None, "imageHeight": None},
        "test/VID07_t50_full/ann_dir/t50_VID07_000001.json": labelme("img_dir/x.png", "grasper"),
        "train/VID03_t80_sparse/img_dir/t80_VID03_000000.png": None,
        "train/VID03_t80_sparse/img_dir/t80_VID03_000030.png": None,
        "test/VID07_t50_full/img_dir/t50_VID07_000001.png": None,
    },
    "cholect50": {
        "labels/VID68.json": {
            "annotations": {
                0: [triplet(-1, -1)],
                1: [triplet(n, 0, (0.25, 0.25, 0.25, 0.5)) for n in (7, 17)] + [triplet(60, 2)],
                2: [triplet(7, 0, (0.25, 0.25, 0.25, 0.5)), triplet(19, 0), triplet(79, 4)],
            }
        },
        **dict.fromkeys(f"videos/VID68/00000{n}.png" for n in range(3)),
    },
    "labelme": {
        "case1/0.json": labelme("0.png", "Hook"),
        "case1/1.json": labelme("D:\\elsewhere\\1.png"),
        "case2/labels/0.json": labelme("..\\pictures\\0.png", "Instruments"),
        "notes.json": {"by": "us"},
        "classes.txt": "Hook\nInstruments\n",
        **dict.fromkeys(["case1/0.png", "case1/1.png", "case2/pictures/0.png"]),
    },
    "yolo": {
        "data.yaml": "path: /content/tools\ntrain: images/train\nval: images/val\ntest:\n"
        "names:\n  0: grasper\n  1: hook\n  2: never drawn\n",
        "labels/train/a.txt": BOX_LINE + POLYGON_LINE,
        "labels/train/b.txt": "",
        "labels/val/d.txt": BOX_LINE,
        **dict.fromkeys(
            ["images/train/a.jpg", "images/train/b.png", "images/train/c.jpg", "images/val/d.jpg"]
        ),
    },
}


@pytest.fixture
def folder(tmp_path):
    return lambda name: write(tmp_path / name, DATASETS[name])


def test_one_file_is_read_whole_with_the_classes_that_it_draws(tmp_path):
    objects = [("a.png", "Grasper", "box"), ("b.png", "instrument", "mask")]
    write(tmp_path, {"x.json": coco(["Grasper", "instrument", "hook", "other"], objects)})
    write(tmp_path, {"a.png": None, "frames/b.png": None})
    dataset = read(tmp_path / "x.json")
    assert shapes_of(dataset) == {"a.png": [("grasper", BOX)], "b.png": [("tool", 100)]}
    assert {image.classes for image in dataset.images} == {frozenset({"grasper", "tool"})}
    assert dataset.digest == hashlib.sha256((tmp_path / "x.json").read_bytes()).hexdigest()
    assert read(tmp_path / "x.json", held_out=True) == dataset
    assert shapes_of(read(tmp_path / "x.json", known=[*KNOWN, "instrument"]))["b.png"] == [
        ("instrument", 100)
    ]
    assert shapes_of(read(tmp_path / "x.json", {"Instrument": ""}))["b.png"] == []


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x.json": labelme("a.png", "hook")}, r"names the picture a\.png, which is not beside it"),
        ({"x.json": labelme("a.png", "liver"), "a.png": None}, "Unknown classes: 'liver'"),
        ({"x.json": "{"}, "neither whole JSON"),
        ({"x.zip": "PK"}, "(?s)not a known kind of dataset.*unpacked"),
        (
            {
                "x.xml": "<annotations><meta><original_size><width>40</width><height>20</height>"
                '</original_size></meta><track id="0" label="hook">'
                '<box frame="0" xtl="1" ytl="1" xbr="5" ybr="5"/></track></annotations>'
            },
            "annotates a video",
        ),
    ],
)
def test_a_file_that_cannot_be_used_is_refused(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, files) / next(iter(files)))


def test_endoscapes_gives_masks_before_boxes_and_no_box_of_a_tool(folder):
    dataset = read(root := folder("endoscapes"))
    # Its operation 2 is Cholec80's video 68.
    assert shapes_of(dataset) == {"5_25.jpg": [("tool", 100)], "video68/2_50.jpg": [("gallbladder", BOX)]}
    assert [image.unplaced for image in dataset.images] == [set(), {"tool"}]
    assert all(image.classes == {"gallbladder", "tool"} for image in dataset.images)
    assert dataset.images[0].file == root / "train/5_25.jpg"
    assert dataset.left_out == sorted(STRUCTURES)
    assert list(shapes_of(read(root, held_out=True))) == ["126_0.jpg"]
    assert list(shapes_of(read(root / "train_seg"))) == ["5_25.jpg"]


def test_a_file_of_endoscapes_needs_no_mapping(folder):
    path = folder("endoscapes") / "train_seg/annotation_coco.json"
    assert read(path).left_out == ["cystic_duct"]
    mapped = read(path, {"cystic duct": "gallbladder"})
    assert (mapped.left_out, mapped.images[0].classes) == ([], {"gallbladder", "tool"})
    with pytest.raises(InputError, match="Unknown classes: 'duct'"):
        read(path, {"cystic_duct": "duct"})


def test_cholecseg8k_gives_every_tenth_frame_and_only_its_own_classes(folder):
    dataset = read(root := folder("cholecseg8k"))
    assert shapes_of(dataset) == {
        f"video01/video01_00095/frame_{n}_endo.png": [("hook", 4 * 19 - 1), ("gallbladder", 6 * 19)]
        for n in (95, 105)
    }
    assert dataset.images[0].annotation.shapes[1].mask.box == [4, 1, 6, 19]
    assert dataset.images[0].classes == {"gallbladder", "grasper", "hook"}
    assert "liver" in dataset.left_out
    assert read(root / "video01/video01_00095", held_out=True) == dataset


def test_cholecseg8k_with_other_grey_values_is_refused(tmp_path):
    with pytest.raises(InputError, match="grey values"):
        read(write(tmp_path, {"frame_1_endo.png": None, "frame_1_endo_watershed_mask.png": None}))


def test_cholecinstanceseg_needs_no_sizes_and_keeps_other_instruments_as_tools(folder):
    dataset = read(root := folder("cholecinstanceseg"))
    assert shapes_of(dataset) == {
        "VID03/t80_VID03_000000.png": [],
        "VID03/t80_VID03_000030.png": [("hook", 100), ("tool", 100)],
    }
    assert (dataset.images[0].classes, dataset.left_out) == ({"grasper", "hook", "tool"}, [])
    assert dataset.images[1].annotation.size == SIZE
    assert list(shapes_of(read(root, held_out=True))) == ["VID07/t50_VID07_000001.png"]


def test_cholecinstanceseg_thins_the_clips_of_cholecseg8k(tmp_path):
    for name in (f"seg8k_video01_{n:06}" for n in range(80, 92)):
        write(tmp_path, {f"ann_dir/{name}.json": {"shapes": []}, f"img_dir/{name}.png": None})
    assert list(shapes_of(read(tmp_path))) == [f"video01/seg8k_video01_0000{n}.png" for n in (80, 90)]


def test_cholect50_gives_each_box_once_and_the_rest_unplaced(folder):
    dataset = read(folder("cholect50"))
    assert shapes_of(dataset) == {
        "VID68/000000.png": [],
        "VID68/000001.png": [("grasper", BOX)],
        "VID68/000002.png": [],  # One of its two graspers has no box.
    }
    assert [image.unplaced for image in dataset.images] == [set(), {"hook"}, {"grasper"}]
    assert dataset.images[0].classes == {"grasper", "hook"}
    assert dataset.left_out == ["bipolar", "clipper", "irrigator", "scissors"]


@pytest.mark.parametrize(
    ("name", "images", "message"),
    [
        ("cholecinstanceseg", "*/*/img_dir/*", "no image for 2 of 2 frames.*comes without its images"),
        ("cholect50", "videos/*/000001.png", r"no image, such as videos/VID68/000001\.png"),
        ("cholecseg8k", "*/*/*_endo.png", r"has no frame_95_endo\.png beside it"),
        ("labelme", "case1/0.png", r"names the picture 0\.png"),
        ("yolo", "images/*/*", "no labelled image"),
        ("yolo", "labels/*/*", "no labelled image"),
    ],
)
def test_missing_images_are_named(folder, name, images, message):
    for file in list((root := folder(name)).glob(images)):
        file.unlink()
    with pytest.raises(InputError, match=message):
        read(root)


def test_a_folder_of_labelme_files_is_read(folder):
    dataset = read(root := folder("labelme"))
    assert shapes_of(dataset) == {
        "case1/0.png": [("hook", 100)],
        "case1/1.png": [],
        "case2/pictures/0.png": [("tool", 100)],
    }
    assert dataset.images[1].classes == {"hook", "tool"}
    with pytest.raises(InputError, match="Unknown classes: 'Hook'"):
        read(root, known=["tool"])


def test_yolo_gives_boxes_polygons_and_background_images(folder):
    dataset = read(root := folder("yolo"))
    assert shapes_of(dataset) == {
        "images/train/a.jpg": [("grasper", BOX), ("hook", 100)],
        "images/train/b.png": [],
        "images/train/c.jpg": [],
    }
    assert dataset.images[2].classes == {"grasper", "hook"}
    assert read(root / "data.yaml") == dataset
    assert list(shapes_of(read(root, held_out=True))) == ["images/val/d.jpg"]
    with pytest.raises(InputError, match="Unknown classes: 'hook'"):
        read(root, known=["grasper"])


@pytest.mark.parametrize(
    ("about", "images", "labels"),
    [
        (
            {
                "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
                "names: [hook]"
            },
            "{}/images",
            "{}/labels",
        ),
        (
            {"dataset.yml": "train: ['C:\\set\\x\\train']\nval: x/valid\nnames: {'0': hook}"},
            "x/{}",
            "x/{}",
        ),
        (
            {
                "data.yaml": "path: .\nTrain: Train.txt\nValidation: Validation.txt\nnames: {0: hook}",
                "Train.txt": "data/images/all/train.jpg\n",
                "Validation.txt": "./images/all/valid.jpg\n",
            },
            "images/all",
            "labels/all",
        ),
        (
            {
                "obj.names": "hook\n",
                "train.txt": "data/obj_train_data/train.jpg\n",
                "valid.txt": "data/obj_valid_data/valid.jpg\n",
            },
            "obj_{}_data",
            "obj_{}_data",
        ),
        ({"obj.names": "hook\n", "preview.jpg": None}, "obj_{}_data", "obj_{}_data"),
        ({"labels/train/classes.txt": "hook", "labels/valid/classes.txt": "hook"}, "images/{}", "labels/{}"),
        ({"data.yaml": "names: [hook]"}, "Images/{}", "Labels/{}"),
    ],
    ids=["Roboflow", "Windows", "CVAT's YAML", "CVAT", "no lists", "LabelImg", "only names"],
)
def test_yolo_is_read_in_each_layout(about, images, labels, tmp_path):
    root = write(tmp_path / "test", about)
    for part in ("train", "valid"):
        write(
            root, {f"{images.format(part)}/{part}.jpg": None, f"{labels.format(part)}/{part}.txt": BOX_LINE}
        )
    for part, held_out in (("train", False), ("valid", True)):
        expected = {f"{images.format(part)}/{part}.jpg": [("hook", BOX)]}
        assert shapes_of(read(root, held_out=held_out)) == expected


def test_yolo_without_splits_is_read_whole_either_way(tmp_path):
    write(tmp_path, {"classes.txt": "hook", "images/a.jpg": None, "labels/a.txt": "0 0.375 0.5 0.25 0.5 7"})
    assert shapes_of(read(tmp_path)) == {"images/a.jpg": [("hook", BOX)]}
    assert read(tmp_path, held_out=True) == read(tmp_path)


def test_yolo_counts_in_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", SIZE[::-1]).save(tmp_path / "a.jpg", exif=exif)
    write(tmp_path, {"classes.txt": "hook", "a.txt": BOX_LINE})
    assert shapes_of(read(tmp_path)) == {"a.jpg": [("hook", BOX)]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("labels/train/a.txt", "\n0 15 10 10 10", r"train/a\.txt, line 2: .*fractions"),
        ("labels/train/a.txt", "0 nan 0.5 0.2 0.2", "fractions"),
        ("labels/train/a.txt", "3 0.5 0.5 0.2 0.2", r"3 is not a class.*0 \(grasper\)"),
        ("labels/train/a.txt", "0 0,5 0,5 0,2 0,2", "a line is numbers"),
        ("labels/train/a.txt", "0 0.5 0.5 0.2", "centre, width and height"),
        ("labels/train/a.txt", "0 0.5 0.5 0 0.2", "no area"),
        ("data.yaml", "names: [a", "not valid YAML"),
        ("data.yaml", "names:\n  0: grasper\n  1:", "each class needs a name"),
        ("data.yaml", "names: [!!bool hook]", "not valid YAML"),
        ("data.yaml", "nc: 2", "does not list the classes"),
        ("data.yaml", "names: [hook]\nkpt_shape: [2, 3]", "key points"),
        ("data.yaml", "names: [hook]\ntrain: elsewhere", "names elsewhere, which is not beside it"),
        ("images/train/a.jpg", "text", "cannot be read as a picture"),
    ],
)
def test_yolo_says_what_is_wrong(folder, name, text, message):
    with pytest.raises(InputError, match=message):
        read(write(folder("yolo"), {name: text}))


@pytest.mark.parametrize("name", DATASETS)
def test_a_download_as_users_unpack_it_gives_the_same(folder, name, tmp_path):
    clean, files = read(folder(name)), {}
    for file, content in DATASETS[name].items():
        path = Path("test", file)
        if name != "endoscapes" and path.parent.name != "pictures":  # Those images are named in full.
            path = path.with_suffix(path.suffix.upper())
        if isinstance(content, str | dict):
            text = content if isinstance(content, str) else json.dumps(content, indent=1)
            content = "\ufeff" + text.replace("\n", "\r\n\r\n")
        files |= {path: content, path.with_name(f"._{path.name}"): "\0", Path("__MACOSX", path): "\0"}
    (write(tmp_path / "download", files) / "test/again").symlink_to("..")
    untidy = read(tmp_path / "download")
    assert list(shapes_of(untidy).values()) == list(shapes_of(clean).values())
    assert [(i.classes, i.unplaced) for i in untidy.images] == [(i.classes, i.unplaced) for i in clean.images]
    assert [s.casefold().removeprefix("test/") for s in shapes_of(untidy)] == [
        source.casefold() for source in shapes_of(clean)
    ]


def test_the_digest_follows_the_labels_and_not_the_place(folder, tmp_path):
    digest = read(root := folder("yolo")).digest
    assert read(shutil.copytree(root, tmp_path / "moved")).digest == digest
    assert read(write(root, {"labels/train/b.txt": BOX_LINE})).digest != digest


def test_a_folder_of_nothing_known_lists_what_is_accepted(tmp_path):
    write(tmp_path, {"a.png": None, "notes.json": {}})
    with pytest.raises(InputError, match=r"(?s)not a known kind.*COCO.*CholecT50.*LabelMe.*YOLO"):
        read(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        read(tmp_path / "other")


def test_a_folder_of_two_datasets_is_refused(folder, tmp_path):
    shutil.copytree(folder("yolo"), tmp_path / "copy")
    with pytest.raises(InputError, match="two datasets"):
        read(tmp_path)
    folder("endoscapes"), folder("cholect50")
    with pytest.raises(InputError, match="holds Endoscapes and CholecT50"):
        read(tmp_path)


def test_real_endoscapes_files_need_no_mapping(data):
    dataset = read(data / "endoscapes-masks/val.coco.json")
    assert (len(dataset.images), dataset.left_out) == (73, sorted(STRUCTURES))


def test_real_cholecinstanceseg_files_give_labelmes_masks(data):
    dataset = read(data / "formats/labelme")
    stock = [read_annotations(file)[0] for file in sorted((data / "formats/labelme").glob("*.json"))]
    assert [image.annotation.shapes for image in dataset.images] == [each.shapes for each in stock]
    assert [len(each.shapes) for each in stock] == [0, 3, 3]


def test_real_cholect50_labels_give_the_boxes_of_their_coco_form(data, tmp_path):
    expected = {
        Path(each.source).stem: sorted((shape.label, shape.box) for shape in each.shapes)
        for each in read_annotations(data / "cholect50-boxes/boxes.coco.json")
        if each.source.startswith("VID68")
    }
    labels = json.loads((data / "formats/cholect50/VID68.json").read_text())
    labels["annotations"] = {n: rows for n, rows in labels["annotations"].items() if n.zfill(6) in expected}
    (write(tmp_path, {"labels/VID68.json": labels}) / "videos").symlink_to(data / "cholect50-boxes")
    found = shapes_of(read(tmp_path, known=list(labels["categories"]["instrument"].values())))
    assert {Path(source).stem: sorted(shapes) for source, shapes in found.items()} == expected
