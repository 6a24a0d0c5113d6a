"""One operation's phases, in every form that they come in."""

import datetime
import json

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from surgtwin.inputs import InputError
from surgtwin.inputs.label_formats import AUTOLAPARO, CHOLEC80
from surgtwin.inputs.labels.reader import LabelReader
from surgtwin.inputs.settings import Settings
from surgtwin.inputs.video.source import Timeline

TRUTH = np.repeat([0, 1, 2], [70, 50, 30])
"""For each second."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("labels", numbered=False)


def seconds(count, rate=25):
    return Timeline(np.arange(count, dtype=float), rate * np.arange(count))


def read(path, frames=None, **labels):
    frames = frames or seconds(len(TRUTH))
    found = LabelReader.of(Settings.model_validate({"labels": labels})).read_phases(path, frames)
    return found.phase_at(frames.number).tolist()


def saved(folder, text, name="v-phase.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def rows(header, row, frames, rate=25):
    return header + "".join(row(n, TRUTH[n // rate]) + "\n" for n in frames)


EVERY_FRAME, EVERY_SECOND = range(150 * 25), range(0, 150 * 25, 25)
AUTOLAPARO_FILE = rows("Frame\tPhase\n", lambda n, p: f"{n + 1:04}\t{p + 1}", range(150), 1)
IN_SECONDS = rows("Frame,Phase\n", lambda n, p: f"{n},{CHOLEC80[p]}", range(150), 1)
FROM_ONE = rows("", lambda n, p: f"{n}\t{p + 1}", EVERY_SECOND)
SHEET = "start,end,phase\n{},{},Preparation\n{},{},Calot triangle dissection\n{},{},clipping_cutting\n"


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (rows("Frame\tPhase\n", lambda n, p: f"{n}\t{CHOLEC80[p]}", EVERY_FRAME), {}),
        (rows("", lambda n, p: f"{n} {CHOLEC80[p]}", EVERY_SECOND), {}),
        (rows("Frame\tPhase\n", lambda n, p: f"{n}\t{p}", EVERY_SECOND), {}),
        (FROM_ONE, {"first_phase": 1}),
        (IN_SECONDS, {"fps": 1}),
        (AUTOLAPARO_FILE, {"format": "autolaparo"}),
        (rows("", lambda n, p: f"{n},{p}", EVERY_FRAME), {"format": "heichole"}),
        (SHEET.format("00:00:00", "00:01:10", "00:01:10", "00:02:00", "00:02:00", "00:02:30"), {}),
        (SHEET.format("0:00", "1:09", "1:10", "1:59", "2:00", "2:29"), {}),
        (SHEET.format(0, 70, 70, 120, 120, 150), {}),
        (
            "\ufeffFall 7;;\r\n;;\r\nPHASE;Start (s);End time;Note\r\nClipping Cutting;119,5;2:30;\r\n;;\r\n"
            "Preparation;0;69,2\r\nCalotTriangleDissection;69,2;119,5;bleeding\r\n",
            {},
        ),
    ],
    ids=range(11),
)
def test_every_form_gives_the_same_phases(folder, text, settings):
    assert read(saved(folder, text), **settings) == TRUTH.tolist()


def test_a_format_brings_its_phases_unless_the_settings_name_others():
    labels = {"format": "autolaparo"}
    assert Settings.model_validate({"labels": labels}).procedure.phases == AUTOLAPARO
    own = Settings.model_validate({"labels": labels, "procedure": {"phases": ["a", "b"]}})
    assert own.procedure.phases == ("a", "b")


@pytest.mark.parametrize("first", [0, 1])
def test_autolaparos_first_row_is_of_the_first_picture_however_pictures_are_numbered(folder, first):
    frames = Timeline(np.arange(150.0) + first, np.arange(150) + first)
    assert read(saved(folder, AUTOLAPARO_FILE), frames, format="autolaparo") == TRUTH.tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (IN_SECONDS, r"frames 0 to 149, but the video .* 0 to 3725\..*set format, or fps"),
        (FROM_ONE, r"line 1: phase 1 could count from 0 or from 1\. Set \[labels\] first_phase"),
        (SHEET.format(0, 10, 10, 20, 20, 40), "may be of another video.*add a last row.*unlabelled"),
        (SHEET.format(0, 80, 70, 120, 120, 150), "line 3: it starts before the phase before it ends"),
        (SHEET.format(0, 1.1, 1.1, 2, 2, 2.3), "line 4: nothing is labelled from 00:00:02.300 to 00:02:29"),
        (SHEET.format(0, "1:10:00", "1:10:00", "2:00:00", "2:00:00", "2:30:00"), "last frame is at 00:02:29"),
        (SHEET.format(0, "1:70", 70, 60, 120, "") + "0,0,Preperation", r"(?s)not a time.*back.*mean"),
        ("Frame,Phase\nx,Preparation\n25,Preperation", r"(?s)line 2: Frame = 'x'.*line 3: .*Did you mean"),
        ("when,what\n0:30,Preparation", "Its columns are 'when', 'what'.*Start, End and Phase.*ELAN"),
    ],
    ids=range(9),
)
def test_what_is_wrong_or_ambiguous_is_named(folder, text, message):
    with pytest.raises(InputError, match=message):
        read(saved(folder, text))


def test_a_workbook_is_read_as_its_cells_are_shown(folder):
    """Excel takes a typed 12:30 for half past noon, and 45:10 for 45 hours."""
    book = openpyxl.Workbook()
    book.active.append(["How to fill this in"])
    sheet = book.create_sheet()
    for row in (
        ["Case 7"],
        [],
        [None, "Start", "End", "Phase"],
        [None, 0, datetime.time(12, 30), "Preparation", "a remark under no name"],
        [None, datetime.time(0, 12, 30), 999.125, "Calot Triangle Dissection"],
        [None, "16:39.125", datetime.timedelta(hours=45, minutes=10), "ClippingCutting"],
    ):
        sheet.append(row)
    sheet["C4"].number_format = "h:mm"
    book.save(path := folder / "v.xlsx")
    assert read(path, seconds(2710)) == np.repeat([0, 1, 2], [750, 250, 1710]).tolist()
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="several sheets"):
        read(path)
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read(saved(folder, "start,end,phase", "v.xlsx"))


def test_real_files_of_cholec80_and_m2cai16(data):
    for name, format in (
        ("cholec80/video41-phase", "cholec80"),
        ("m2cai16/workflow_video_27_pred", "m2cai16"),
    ):
        lines = (path := data / f"formats/{name}.txt").read_text().splitlines()[1::25]
        phases = Settings.model_validate({"labels": {"format": format}}).procedure.phases
        assert [phases[n] for n in read(path, seconds(len(lines)), format=format)] == [
            line.split()[1] for line in lines
        ]


def test_a_real_cholect50_file_labels_its_own_frames_and_is_not_stretched_over_others(data):
    annotations = json.loads((path := data / "formats/cholect50/VID68.json").read_text())["annotations"]
    numbers = np.sort(list(map(int, annotations)))
    assert read(path, Timeline(numbers / 1, numbers)) == [annotations[str(n)][0][-1] for n in numbers]
    with pytest.raises(InputError, match="has no rows between frames"):
        read(path, seconds(numbers[-1]))


CLOCKS = [
    str,
    lambda s: f"{s // 60}:{s % 60:02}",
    lambda s: f"{s // 3600:02}:{s // 60 % 60:02}:{s % 60:02}",
    lambda s: f"{s}.0",
]


@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(1, 3000)), min_size=1, max_size=8),
    st.sampled_from(CLOCKS),
    st.sampled_from(",;\t"),
    st.randoms(),
)
def test_any_operation_written_as_start_and_end_times_reads_back(folder, operation, clock, mark, random):
    phases, lengths = zip(*operation, strict=True)
    ends = np.cumsum(lengths).tolist()
    lines = [
        mark.join([clock(end - length), clock(end), CHOLEC80[phase].upper()])
        for (phase, length), end in zip(operation, ends, strict=True)
    ]
    random.shuffle(lines)
    path = saved(folder, "\r\n".join([mark.join(["Start", "End", "Phase"]), *lines]))
    assert read(path, seconds(ends[-1])) == np.repeat(phases, lengths).tolist()


CELLS = st.sampled_from(
    ["0", "1", "150", "3725", "2:30", "1:2:3:4", "9" * 30, "-1", "", '"', "Preparation", "٣"]
)


@given(
    st.sampled_from(["", "Frame,Phase", "start,end,phase"]), st.lists(st.lists(CELLS, max_size=4), max_size=4)
)
def test_any_table_gives_known_phases_or_a_message(folder, header, table):
    try:
        assert set(read(saved(folder, "\n".join([header, *map(",".join, table)])))) <= set(range(7))
    except InputError as error:
        assert "v-phase.csv" in str(error)
