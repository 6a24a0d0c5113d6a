"""A table's times are read in one way, and only if no other way fits the recording."""

import datetime
from itertools import pairwise

import numpy as np
import openpyxl
import pytest

from surgtwin.inputs import InputError
from surgtwin.inputs.label_formats import CHOLEC80
from surgtwin.inputs.labels.reader import LabelReader
from surgtwin.inputs.prompts.file import read_prompts
from surgtwin.inputs.settings import Settings
from surgtwin.inputs.video.source import Size, Timeline


def lasting(seconds):
    return Timeline(np.arange(seconds, dtype=float), np.arange(seconds))


def changes(path, duration_s):
    """The seconds at which a new phase starts."""
    phase = LabelReader.of(Settings()).read_phases(path, lasting(duration_s)).phase
    return (np.flatnonzero(np.diff(phase)) + 1).tolist()


def phases_csv(folder, times, header="Start;End;Phase"):
    rows = [f"{start};{end};{CHOLEC80[n]}" for n, (start, end) in enumerate(pairwise(times.split()))]
    (path := folder / "v.csv").write_text("\n".join([header, *rows]))
    return path


def phases_xlsx(folder, *cells):
    """Each cell is a time of day and its number format."""
    book = openpyxl.Workbook()
    book.active.append(["Start", "End", "Phase", "Entered at"])
    for n, pair in enumerate(pairwise(cells)):
        book.active.append([None, None, CHOLEC80[n]])
        for column, (time, shown_as) in zip((1, 2, 4), (*pair, ("09:41:07", "h:mm")), strict=True):
            book.active.cell(n + 2, column, datetime.time.fromisoformat(time)).number_format = shown_as
    book.save(path := folder / "v.xlsx")
    return path


def prompted(folder, times, duration_s):
    (path := folder / "v.csv").write_text(
        "time_s,instance,x,y\n" + "".join(f"{time},hook,5,6\n" for time in times.split())
    )
    return read_prompts(path, ["hook"]).place(lasting(duration_s), Size(854, 480))


@pytest.mark.parametrize(
    ("times", "duration_s", "expected"),
    [
        ("0:00 0:45 1:10 30:00", 1800, [45, 70]),
        ("0:00 0:45 12:30 2:00:00", 7200, [45, 750]),
        ("0:00 0:45 1:10 7200", 7200, [45, 70]),
        ("0:00 1:10:00 2:00:00", 7200, [4200]),
        ("0:00 0:20:30 0:45 1:10 2:00:00", 7200, [1230, 2700, 4200]),
        ("0:00 0:45 1:05:20 2:00", 7200, [2700, 3920]),
        ("0:00 2:00 5.30 30:00", 1800, [120, 330]),
        ("0:00 45.30 20:00 30:00", 1800, [46, 1200]),
        ("0:00 0:45 12:30 45:10:00", 2710, [45, 750]),
        ("0:00:00 0:45:00 12:30:00 45:10:00", 2710, [45, 750]),
        ("0:00 12:30 0:20:00 45:10:00", 2710, [750, 1200]),
    ],
)
def test_phase_times_are_read_in_the_one_way_that_fits(tmp_path, times, duration_s, expected):
    assert changes(phases_csv(tmp_path, times), duration_s) == expected


@pytest.mark.parametrize(
    ("times", "duration_s", "message"),
    [
        ("0:00 0:45 1:10 2:00:00", 7200, "line 2: end = '0:45' is ambiguous.*00:00:45 or 00:45:00"),
        ("0:00 5.30 20:00 30:00", 1800, "'5.30' is ambiguous.*00:00:05.300 or 00:05:30"),
        ("0:00 5,3 20:00 30:00", 1800, "'5,3' is ambiguous"),
        ("0:00:00 0:45:00 45:10:00", 2710, "'0:45:00' is ambiguous"),
    ],
)
def test_phase_times_that_fit_in_two_ways_are_refused(tmp_path, times, duration_s, message):
    with pytest.raises(InputError, match=message):
        changes(phases_csv(tmp_path, times), duration_s)


def test_a_header_may_say_that_times_are_minutes_and_seconds(tmp_path):
    path = phases_csv(tmp_path, "0:00 0:45 2:00:00", "Start (mm:ss);End (mm:ss);Phase")
    assert changes(path, 7200) == [45]


def test_a_workbook_whose_format_hides_seconds_is_read_as_it_is_stored(tmp_path):
    cells = [(time, "h:mm") for time in ("00:00", "00:12", "00:45", "01:05:20")]
    assert changes(phases_xlsx(tmp_path, *cells), 3920) == [720, 2700]
    assert changes(phases_xlsx(tmp_path, *cells[:3]), 45) == [12]
    with pytest.raises(InputError, match="row 2: end = '0:12' is ambiguous"):
        changes(phases_xlsx(tmp_path, *cells[:3], ("01:05:20", "h:mm:ss")), 3920)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ("0:45 1:10 750", [45, 70, 750]),
        ("0:45 12:30 1:05:20", [45, 750, 3920]),
        ("5.30 12", [5, 12]),
        ("12:30 1510.20", [750, 1510]),
        ("0:45:00 12:30:00 45:10:00", [45, 750, 2710]),
    ],
)
def test_prompt_times_that_fit_in_one_way_are_read(tmp_path, times, expected):
    assert prompted(tmp_path, times, 7200) == expected


@pytest.mark.parametrize("times", ["0:45 1:05:20", "5.30 12:30", "0:45:00 45:10:00"])
def test_prompt_times_that_fit_in_two_ways_are_refused(tmp_path, times):
    with pytest.raises(InputError, match=f"line 2: time_s = '{times.split()[0]}' is ambiguous"):
        prompted(tmp_path, times, 7200)


def test_the_reported_tables_are_read_rightly_or_refused(data):
    assert changes(data / "cases/labels/excel-hmm-format.xlsx", 3920) == [720, 2700]
    for name, duration_s in (("hhmm-header.csv", 7200), ("mmdotss-mixed.csv", 1800)):
        with pytest.raises(InputError, match="is ambiguous"):
            changes(data / "cases/labels" / name, duration_s)
