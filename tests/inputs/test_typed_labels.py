"""Phases as surgeons type them give what the clean table gives, or a message that names the cause."""

import datetime

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surgtwin.inputs import InputError
from surgtwin.inputs.label_formats import CHOLEC80
from surgtwin.inputs.labels.reader import LabelReader
from surgtwin.inputs.settings import Settings
from surgtwin.inputs.tables.phase_names import phase_named
from surgtwin.inputs.tables.reader import Row
from surgtwin.inputs.tables.times import TimeFormat
from surgtwin.inputs.video.source import Timeline

CLEAN = [(0, 0), (300, 1), (1200, 2)]
"""Of half an hour: the second at which each phase starts."""
GAPS = [(0, -1), (20, 0), (300, -1), (310, 1), (1200, -1), (1205, 2), (1780, -1)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("typed")


def labels_in(path, length_s=1800, fps=25):
    number = np.ceil(np.arange(length_s) * fps - 1e-6).astype(int)
    return LabelReader.of(Settings()).read_phases(path, Timeline(number / fps, number))


def changes(path, length_s=1800):
    phase = labels_in(path, length_s).phase
    return [(row, phase[row]) for row in np.flatnonzero(np.diff(phase, prepend=-2))]


def typed(folder, text):
    """Rows are separated by `|`, and A, B and C are the first three phases."""
    names = {"A": "Preparation", "B": "Calot triangle dissection", "C": "Clipping and cutting"}
    for letter, name in names.items():
        text = text.replace(f"<{letter}>", name)
    (path := folder / "v.csv").write_text(text.replace("|", "\n"), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    "text",
    [
        "Start,Phase|0:00,<A>|5:00,<B>|20:00,<C>",
        "Time,Step|20:00,<C>|0:00,<A>|5:00,<B>|30:00,End",
        "Step,Description,Timestamp|1,<A>,0|2,<B>,300|3,<C>,1200",
        "Start,Duration,Phase|0:00,5:00,<A>|5:00,15:00,<B>|20:00,10:00,<C>",
        "Start,Duration (min),Phase|0:00,5,<A>|5:00,15,<B>|20:00,10,<C>",
        "Start,Duration,Phase|0:00,5,<A>|5:00,15,<B>|20:00,10,<C>",
        "Start,End,Phase|0:00,5:00,<A>|5:00,,<B>|20:00,end,<C>|-,-,Gallbladder packaging",
        "Phase,Start,End,Duration|<A>,0:00,5:00,5:00|<B>,5:00,20:00,15:00|<C>,20:00,30:00,|Total:,0:00,30:00,",
        "Start,End,Phase|0 s,5\xa0min,<A>|300\u202fs,0h20,<B>|1\xa0200 s,29 min 59 s,<C>",
        "Start (min);End (min);Phase|0;5,0;<A>|5;19,99;<B>|20;30;<C>",
        "Start [ms],End [ms],Label|0,300000,<A>|300000,1200000,<B>|1200000,1800000,<C>",
        "Start (h:mm),End (h:mm),Phase|0:00,0:05,<A>|0:05,0:20,<B>|0:20,0:30,<C>",
        "Start (mm.ss),End (mm.ss),Phase|0.00,4.59,<A>|5.00,19.59,<B>|20.00,30.00,<C>",
        "Start frame,End frame,Phase|0,7499,<A>|7500,29999,<B>|30000,44999,<C>",
        "Start,Phase|00:00:00:00,<A>|00:04:59:13,<B>|00:20:00:00,<C>",
        "Étape;Heure de début;Fin|<A>;0:00;5:00|<B>;5:00;20:00|<C>;20:00;30:00",
        "Nr;Vaihe;Loppu;Alku|1;<A>;5:00;0:00|2;<B>;20:00;5:00|3;<C>;30:00;20:00",
        "Start:,08:15||開始,長さ,工程|0:00,5:00,<A>|5:00,15:00,<B>|20:00,10:00,<C>",
        "Aika,Vaihe|0:00,<A>|5:00,<B>|20:00,<C>",
        "0.000000\t300.000000\t<A>|300.000000\t1200.000000\t<B>|1200.000000\t1800.000000\t<C>",
        "Time,Phase,Blood loss|0:00,<A>,0|5:00,<B>,20|20:00,<C>,50",
        "Start,End,Phase|0,300.4,<A>|300,1200,<B>|300,1200,<B>|Start,End,Phase|1200,1800,<C>",
        "Start,End,Duration,Phase|0:00,5:00,5.30,<A>|5:00,20:00,long,<B>|20:00,30:00,10,<C>",
        "Start,End,Phase,Resection|0,300,0,|300,1200,1,total|1200,1800,2,",
        "time,phase|0,<A>|7500,<B>|30000,<C>|44975,<C>",
    ],
    ids=range(25),
)
def test_each_way_of_typing_gives_the_clean_tables_phases(folder, text):
    assert changes(typed(folder, text)) == CLEAN


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Start,End,Phase|0:20,5:00,<A>|5:10,20:00,<B>|20:05,29:40,<C>", GAPS),
        ("Start;Slut;Fase|0:20;5:00;<A>|5:10;20:00;<B>|20:05;29:40;<C>", GAPS),
        ("Start,End,Phase|0:00,5:00,<A>|5:00,15:00,<B>", [*CLEAN[:2], (900, -1)]),
        ("Start,End,Phase|28:00,30:00,<C>", [(0, -1), (1680, 2)]),
        ("Start,End,Phase|0:00,0:20,<A>|0:20,,Unlabeled", [(0, 0), (20, -1)]),
        ("Start,Phase|0:20,<A>|5:00,unlabelled|20:00,<C>|25:00,End", [*GAPS[:3], (1200, 2), (1500, -1)]),
        (
            "Time,Phase|" + "|".join(f"{n},<A>" for n in [*range(9), *range(20, 900)]),
            [(0, 0), (9, -1), (20, 0), (900, -1)],
        ),
        (
            "Frame,Phase|" + "|".join(f"{25 * n},<A>" for n in range(1800) if n // 100 != 3),
            [(0, 0), (300, -1), (400, 0)],
        ),
        ("Frame,Phase|0,<A>|7500,unlabelled|44975,unlabelled", [(0, 0), (300, -1)]),
    ],
    ids=range(9),
)
def test_time_that_no_row_labels_is_unlabelled(folder, text, expected):
    assert changes(typed(folder, text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Start,End,Phase|0,5,<A>|5,20,<B>|20,30,<C>", "If its times are minutes"),
        ("Start,Phase|0:00,<A>|0:05,<B>|0:20,<C>", "The unit is in doubt"),
        ("Start,End,Phase|14:05,14:10,<A>|14:10,14:35,<B>", "another video"),
        ("Start,End,Phase|0,7500,<A>|7500,45000,<B>", "last frame is at 00:29:59"),
        ("Start,Phase|0:00,<A>|35:00,<B>", "line 3: it starts at 00:35:00"),
        ("Start,End,Phase|0:00,5:00,<A>|5:00,20:00,Gallbladder retraction", "another video"),
        ("Start (min),End (min),Phase|0,5.30,<A>|5.30,30,<B>", "'5.30' is ambiguous"),
        ("Start,Phase|00:00:00:00,<A>|00:05:00:27,<B>", "more frames than the recording's 25"),
        ("Start,Phase|0:00,<A>|,<B>|20:00,<C>", "line 3: start is empty"),
        ("Start,Phase|0:00,<A>|5:00,Calot|20:00,<C>", "line 3: 'Calot' is not a known phase"),
        ("Start,End,End,Phase|0:00,5:00,30:00,<A>", "line 1: there are two columns called End"),
        ("Phase,Duration|<A>,5:00|<B>,25:00", "Its columns are 'Phase', 'Duration'"),
        ("a,b,c,d|0:00,4:30,4:00,<A>|5:00,30:00,30:00,<B>", "Its columns are 'a', 'b', 'c', 'd'"),
        ("Case,Start,End,Phase|a,0:00,30:00,<A>|b,0:00,25:00,<B>", "has rows of 2 cases"),
    ],
    ids=range(14),
)
def test_another_video_another_unit_and_any_doubt_are_refused(folder, text, message):
    with pytest.raises(InputError, match=message):
        changes(typed(folder, text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1h02", 3720),
        ("1 h 02 min 05", 3725),
        ("5 Min. 30 Sek.", 330),
        ("5'30\"", 330),
        ("1,5 min", 90),
        ("1:10 h", 4200),
        ("12:30 min", 750),
        ("250 ms", 0.25),
        ("01:00:00:00", 108_000 / 29.97),
        ("01:00:00;00", 107_892 / 29.97),
    ],
)
def test_units_and_timecode(text, expected):
    assert TimeFormat(fps=29.97).seconds(Row(1, {"t": text}, "."), "t") == pytest.approx(expected)


@pytest.mark.parametrize("text", ["5 days", "30 s 5 min", "5 min 5 min", "5 s 30", "h", "5 30", "1,095 s"])
def test_what_only_looks_like_a_time_is_refused(text):
    with pytest.raises(ValueError, match="t = "):
        TimeFormat().seconds(Row(1, {"t": text}, "."), "t")


def test_a_phase_may_be_named_in_other_words_but_only_if_they_tell_it_from_the_rest():
    names = ["P2 Dissection of Calot\u2019s triangle", "3. Clipping & cutting", "CleaningAndCoagulation"]
    assert [phase_named(name, CHOLEC80) for name in names] == [1, 2, 5]
    assert [phase_named(name, ["1 Suture", "2 Suture"]) for name in ("2_suture", "Suture")] == [1, None]


def test_whole_minutes_may_pass_the_recordings_end_by_less_than_one(folder):
    assert changes(typed(folder, "Start,End,Phase|0h00,0h05,<A>|0h05,0h30,<B>"), 1770) == CLEAN[:2]


def test_a_workbook_with_start_times_and_a_total_counts_unless_another_sheet_has_ends(folder):
    book = openpyxl.Workbook()
    for row in (["Zeit", "Schritt"], *([datetime.timedelta(seconds=s), CHOLEC80[n]] for s, n in CLEAN)):
        book.active.append(row)
    book.active.append(["=SUM(A2:A4)", "Summe"])
    book.save(path := folder / "v.xlsx")
    assert changes(path) == CLEAN
    sheet = book.create_sheet()
    for row in (["Start", "End", "Phase"], [0, 1800, CHOLEC80[3]]):
        sheet.append(row)
    book.save(path)
    assert changes(path) == [(0, 3)]


def test_origins_and_shares_are_of_the_frames(folder):
    text = "Start,End,Phase,Origin|0,900,unlabelled,|900,1125,<A>,prediction of tcn|1125,1800,<B>,"
    labels = labels_in(typed(folder, text))
    assert (labels.unlabelled_share, labels.predicted_shares) == (0.5, {"tcn": 0.25})
    assert labels.origin_at(25 * np.array([899, 900, 1125])).tolist() == ["", "prediction of tcn", ""]


def test_the_reported_tables_are_read(data):
    expected = dict.fromkeys(("duration-only", "total-row", "french", "german"), CLEAN[:2])
    expected |= {"start-only": CLEAN, "last-end-empty": CLEAN, "gaps": GAPS, "timecode": [(0, 0), (301, 1)]}
    assert {name: changes(data / f"cases/labels/{name}.csv") for name in expected} == expected
    assert changes(data / "cases/labels/1h02.csv", 7200) == [(0, 0), (3720, 1)]


CLOCKS = [
    "{0} s",
    "{1:02}:{2:02}:{3:02}",
    "{1:02}:{2:02}:{3:02}:00",
    "{1}h{2:02}m{3:02}",
    "{1} h {2}\xa0min {3} sec",
]


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(-1, 6), st.integers(2, 900)), min_size=1, max_size=8),
    st.sampled_from(CLOCKS),
    st.sampled_from(["End", "Duration", "Remark"]),
    st.permutations(range(3)),
    st.sampled_from(",;\t"),
)
def test_any_partly_labelled_operation_reads_back(folder, operation, clock, second, order, mark):
    phases, lengths = zip(*operation, strict=True)
    ends, table = np.cumsum(lengths).tolist(), [("Start", second, "Step")]

    def written(seconds):
        return clock.format(seconds, seconds // 3600, seconds // 60 % 60, seconds % 60)

    for (phase, length), end in zip(operation, ends, strict=True):
        other = {"End": written(end), "Duration": written(length)}.get(second, "none")
        if phase >= 0 or second == "Remark" or end == ends[-1]:
            table.append((written(end - length), other, [*CHOLEC80, "unlabelled"][phase]))
    path = typed(folder, "|".join(mark.join(row[n] for n in order) for row in table))
    assert labels_in(path, ends[-1]).phase.tolist() == np.repeat(phases, lengths).tolist()


CELLS = st.sampled_from(
    ["0", "300", "30:00", "1h02", "0:00:01:05", "-", "", "<A>", "<B>", "End", "Total", "START", "9" * 30, "٣"]
)
HEADERS = ["", "Time,Step", "Start frame,Duration,Phase", "Time,Behavior,Status", "x,y,z", "Case,Start,Phase"]


@given(st.sampled_from(HEADERS), st.lists(st.lists(CELLS, max_size=4), max_size=4))
def test_any_typed_table_gives_known_phases_or_a_message(folder, header, table):
    try:
        path = typed(folder, "|".join([header, *map(",".join, table)]))
        assert set(labels_in(path).phase) <= set(range(-1, 7))
    except InputError as error:
        assert "v.csv" in str(error)


@pytest.mark.parametrize(
    "text",
    [
        "Start;End;Phase|20,0;300,0;<A>|310,0;1200,0;<B>|1205,0;1780,0;<C>",
        "20,0;300,0;<A>|310,0;1200,0;<B>|1205,0;1780,0;<C>",
        "Start\tEnd\tPhase|0:20,000\t5:00,000\t<A>|5:10,000\t20:00,000\t<B>|20:05,000\t29:40,000\t<C>",
    ],
)
def test_decimal_commas_are_not_taken_for_the_delimiter(folder, text):
    assert changes(typed(folder, text)) == GAPS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Case,Start,Phase|v,0:00,<A>|v,5:00,<B>|w,9:00,<A>|w,20:00,<C>", "has rows of 2 cases"),
        ("Start,Phase|0:00,<A>|15:00,<B>|2:00,<C>", "line 4: it starts at 00:02:00, before a row above"),
        ("Start min,Start sec,Phase|0,0,<A>|5,10,<B>|20,45,<C>", "split over 'Start min' and 'Start sec'"),
        ("Min,Sec,Phase|0,0,<A>|5,10,<B>|20,45,<C>", "split over"),
        ("Hours,Minutes,Seconds,Phase|0,0,0,<A>|0,5,10,<B>|0,20,45,<C>", "split over"),
        ("Start,Phase|0:00,<A>|?,<B>|20:00,<C>", "line 3: start = '\\?' is not a time"),
        ("Start,Dur.,Phase|0:00,4:00,<A>|5:00,10:00,<B>|20:00,5:00,<C>", "'Dur.' seems to hold ends or dur"),
        ("Start,Ends at,Phase|0:00,5:10,<A>|5:00,20:00,<B>|20:00,25:00,<C>", "'Ends at' seems to hold"),
    ],
)
def test_what_would_be_misread_as_starts_alone_is_refused(folder, text, message):
    with pytest.raises(InputError, match=message):
        changes(typed(folder, text))


@pytest.mark.parametrize(
    "text",
    [
        "Start,Difficulty,Phase|0:00,2,<A>|5:00,4,<B>|20:00,1,<C>",
        "Start (min),Start (s),Phase|0,0,<A>|5,300,<B>|20,1200,<C>",
    ],
)
def test_a_further_column_of_numbers_is_no_reason_to_refuse(folder, text):
    assert changes(typed(folder, text)) == CLEAN
