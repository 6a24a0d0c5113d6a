"""Input past a limit is refused in seconds, by a process that cannot have more than 1 GB."""

import subprocess
import sys
import zipfile

from PIL import Image

from support import write_video

READ_ALL = """
import resource, sys, time
from pathlib import Path
from surgtwin.inputs import InputError
from surgtwin.inputs.concept_list import read_concepts
from surgtwin.inputs.labels.rows import PhaseFile
from surgtwin.inputs.recording import Recording

resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
for path in sorted(Path(sys.argv[1]).iterdir()):
    read = {"video": lambda it: Recording.at(it, 1).open(), "table": PhaseFile.read, "list": read_concepts}
    began = time.process_time()
    try:
        read[path.name.partition("-")[0]](path)
    except InputError as error:
        print(time.process_time() - began < 3, error)
"""


def test_input_past_a_limit_is_refused_quickly(tmp_path):
    with (tmp_path / "table-bytes.csv").open("w") as sparse:
        sparse.truncate(5 * 10**9)
    (tmp_path / "table-rows.csv").write_text("0,0\n" * 3_000_001)
    (tmp_path / "table-columns.csv").write_text("," * 50_000_000)
    with zipfile.ZipFile(tmp_path / "table-packed.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book:
        book.writestr("xl/sharedStrings.xml", bytes(130 * 10**6))
    (tmp_path / "list-concepts.txt").write_text("\n".join(map(str, range(10_001))))
    write_video(tmp_path / "video-hours.mkv", 2, rate=1, ticks=[0, 25 * 3600])
    (tmp_path / "video-pixels.y4m").write_text("YUV4MPEG2 W12000 H12000 F25:1 Ip A1:1 C420\nFRAME\n")
    (tmp_path / "video-pictures").mkdir()
    Image.new("1", (9000, 9000)).save(tmp_path / "video-pictures/0.png")

    lines = subprocess.check_output([sys.executable, "-P", "-c", READ_ALL, tmp_path], text=True).splitlines()
    assert len(lines) == 8
    assert [line for line in lines if not line.startswith("True") or "limit" not in line] == []
