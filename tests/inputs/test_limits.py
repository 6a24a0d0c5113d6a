"""Input past a limit is refused in seconds, by a process that cannot have more than 1 GB."""

import json
import subprocess
import sys
import time
import zipfile

import numpy as np
import openpyxl
import pytest
from PIL import Image

from support import write_video
from surgtwin.inputs import InputError
from surgtwin.inputs.annotations.files import read_annotations
from surgtwin.inputs.concepts.lists import read_concepts
from surgtwin.inputs.labels.triplets import TripletLabels
from surgtwin.inputs.own_features import read_features
from surgtwin.inputs.prompts.file import read_prompts

READ_ALL = """
import resource, sys, time
from pathlib import Path
from surgtwin.inputs import InputError
from surgtwin.inputs.concepts.lists import read_concepts
from surgtwin.inputs.labels.rows import PhaseFile
from surgtwin.inputs.video.recording import Recording

resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
for path in sorted(Path(sys.argv[1]).iterdir()):
    read = {"video": lambda it: Recording.at(it, 1).open(), "table": PhaseFile.read, "list": read_concepts}
    began = time.process_time()
    try:
        read[path.name.partition("-")[0]](path)
    except InputError as error:
        print(time.process_time() - began < 3, error)
"""


def write_far_row(path):
    book = openpyxl.Workbook()
    book.active["A777"] = 1
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(b'777"', b'2000000000"'))


def test_input_past_a_limit_is_refused_quickly(tmp_path):
    with (tmp_path / "table-bytes.csv").open("w") as sparse:
        sparse.truncate(5 * 10**9)
    (tmp_path / "table-rows.csv").write_text("0,0\n" * 3_000_001)
    (tmp_path / "table-columns.csv").write_text("," * 50_000_000)
    with zipfile.ZipFile(tmp_path / "table-packed.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", bytes(130 * 10**6))
    write_far_row(tmp_path / "table-row.xlsx")
    (tmp_path / "list-concepts.txt").write_text("\n".join(map(str, range(10_001))))
    write_video(tmp_path / "video-hours.mkv", 2, rate=1, ticks=[0, 25 * 3600])
    (tmp_path / "video-pixels.y4m").write_text("YUV4MPEG2 W12000 H12000 F25:1 Ip A1:1 C420\nFRAME\n")
    (tmp_path / "video-pictures").mkdir()
    Image.new("1", (9000, 9000)).save(tmp_path / "video-pictures/0.png")

    lines = subprocess.check_output([sys.executable, "-P", "-c", READ_ALL, tmp_path], text=True).splitlines()
    assert len(lines) == 9
    assert [line for line in lines if not line.startswith("True") or "limit" not in line] == []


@pytest.mark.parametrize(
    ("shape", "size"), [((10**6, 10**6), 200), ((5, 10**30), 200), ((5, 10**8), 3 * 10**9)]
)
def test_features_are_refused_before_memory_is_taken_for_them(tmp_path, shape, size):
    with (path := tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        file.truncate(size)
    with pytest.raises(InputError, match=r"huge\.npy"):
        read_features(path, 5)


def test_an_outline_is_skipped_before_memory_is_taken_for_it(tmp_path):
    zigzag = {"label": "hook", "points": [[0, 0], [8000, 8000], [0, 8000]] * 100}
    (path := tmp_path / "a.json").write_text(
        json.dumps({"imageWidth": 8000, "imageHeight": 8000, "shapes": [zigzag]})
    )
    assert "longer than the limit" in read_annotations(path)[0].shapes[0].problem


def cholect50(fps=1, frame=0):
    return json.dumps({"fps": fps, "annotations": {frame: [[0] * 15]}})


def read_hook(path):
    return read_prompts(path, ["hook"])


DEEP = "[" * 100_000 + "]" * 100_000
ABSURD = {
    "fast.json": (TripletLabels.read, cholect50(fps=1e300)),
    "slow.json": (TripletLabels.read, cholect50(fps=1e-300)),
    "late.json": (TripletLabels.read, cholect50(frame=10**400)),
    "late.txt": (TripletLabels.read, "1e300" + ",0" * 100),
    "deep-labels.json": (TripletLabels.read, DEEP),
    "deep-concepts.json": (read_concepts, DEEP),
    "deep.json": (read_annotations, DEEP),
    "deep.xml": (read_annotations, "<a>" * 100_000 + "</a>" * 100_000),
    "infinite.csv": (read_hook, f"time_s,instance,x,y\n{'9' * 400},hook,1,2"),
    "digits.csv": (read_hook, f"time_s,instance,x,y\n0,hook,{'9' * 30_000}x,2"),
}


@pytest.mark.parametrize("name", ABSURD)
def test_absurd_numbers_and_nesting_are_refused_at_once_by_name(tmp_path, name):
    read, text = ABSURD[name]
    (tmp_path / name).write_text(text)
    began = time.process_time()
    with pytest.raises(InputError, match=name):
        read(tmp_path / name)
    assert time.process_time() - began < 3
