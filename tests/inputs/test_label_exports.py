"""Phases as annotation tools and datasets export them."""

import json

import numpy as np
import pytest

from surgtwin.inputs import InputError
from surgtwin.inputs.labels.reader import LabelReader
from surgtwin.inputs.settings import Settings
from surgtwin.inputs.video.source import Timeline

FRAMES = Timeline(np.arange(600.0), 25 * np.arange(600))
SPANS = [("Preparation", 0, 100), ("Calot triangle dissection", 110, 400), ("Clipping and cutting", 400, 600)]
TRUTH = np.repeat([0, -1, 1, 2], [100, 10, 290, 200]).tolist()
WITHOUT_GAP = np.repeat([0, 1, 2], [110, 290, 200]).tolist()


@pytest.fixture
def read(tmp_path):
    def read(text, name="v.txt", phases=None, **labels):
        (tmp_path / name).write_text(text if isinstance(text, str) else json.dumps(text))
        settings = {"labels": labels} | ({"procedure": {"phases": phases}} if phases else {})
        return LabelReader.of(Settings.model_validate(settings)).read_phases(tmp_path / name, FRAMES)

    return read


def elan_times(start, end):
    forms = (f"00:{s // 60:02}:{s % 60:02}.000\t{s}.0\t{s * 1000}" for s in (start, end, end - start))
    return "\t".join(forms)


def test_elans_text_with_a_row_for_each_annotation_and_no_header(read):
    rows = [
        ("notes", "poor view", 101, 105),
        *(("phase", *span) for span in SPANS),
        ("tool", "hook", 10**30, 2),
    ]
    lines = [f"{tier}\t\t{elan_times(start, end)}\t{name}" for tier, name, start, end in rows]
    media = '"#file:///v.mp4 -- offset: 0, duration: 00:10:00.000 / 600.000 / 600000, ms per sample: 40.0"'
    assert read("\n".join(lines)).phase.tolist() == TRUTH
    assert read("\n".join([media, "", *lines])).phase.tolist() == TRUTH
    with pytest.raises(InputError, match="line 3: 'Calot' is not a known phase"):
        read("\n".join(lines).replace(" triangle dissection", ""))


@pytest.mark.parametrize("units", [("hh:mm:ss.ms", "ss.msec", "msec"), ("msec",)])
def test_elans_text_with_a_column_for_each_tier(read, units):
    header = [f"{time} - {unit}" for time in ("Begin Time", "End Time", "Duration") for unit in units]
    lines = ["\t".join([*header, "notes", "workflow"])]
    for *cells, start, end in [("smoke", "", 5, 9), *(("", *span) for span in SPANS)]:
        times = elan_times(start, end).split("\t")
        lines.append("\t".join([*(times if len(units) > 1 else times[2::3]), *cells]))
    assert read("\n".join(lines)).phase.tolist() == TRUTH


def test_elans_own_file_counts_from_its_mediums_origin(read):
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{s}" TIME_VALUE="{s * 1000 - 5000}"/>' for s in (5, 110, 400, 600)
    )
    entries = "".join(
        f'<ANNOTATION><ALIGNABLE_ANNOTATION TIME_SLOT_REF1="t{start}" TIME_SLOT_REF2="t{end}">'
        f"<ANNOTATION_VALUE>{name}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>"
        for name, start, end in [("Preparation", 5, 110), *SPANS[1:]]
    )
    text = (
        '<ANNOTATION_DOCUMENT><HEADER><MEDIA_DESCRIPTOR TIME_ORIGIN="5000"/></HEADER>'
        f'<TIME_ORDER>{slots}</TIME_ORDER><TIER TIER_ID="phase">{entries}</TIER></ANNOTATION_DOCUMENT>'
    )
    assert read(text, "v.eaf").phase.tolist() == [-1] * 5 + WITHOUT_GAP[5:]


def boris_events(offset=0):
    states = [*SPANS, ("bleeding", 90, 102)]
    events = [
        (time, name, kind)
        for name, *span in states
        for time, kind in zip(span, ("START", "STOP"), strict=True)
    ]
    return [(f"{time + offset:.3f}", *rest) for time, *rest in sorted([*events, (105, "smoke", "POINT")])]


def test_boriss_tabular_events_of_both_generations(read):
    old = "Observation id,v,,\n,,,\nTime offset (s),7.0,,\n,,,\nTime,Subject,Behavior,Status\n"
    old += "\n".join(f"{time},,{name},{kind}" for time, name, kind in boris_events(7))
    new = "Observation id;Time offset (s);Behavior;Behavior type;Time\n"
    new += "\n".join(f"v;-2.0;{name};{kind};{time}" for time, name, kind in boris_events(-2))
    for labels in map(read, (old, new)):
        assert labels.phase.tolist() == TRUTH
        assert labels.remarks == ("These are no phases, and are left out: bleeding, smoke.",)
    with pytest.raises(InputError, match="Preparation stops, but has not started"):
        read(old.replace("7.000,,Preparation,START", ""))


def test_boriss_aggregated_events_as_states_or_as_points(read):
    header = "Media duration (s),Start time,Behavior,Behavior type,Start (s),Stop (s),Duration (s)\n"
    states = [f"600.000,2000-01-01T00:00:00,{name},STATE,{start},{end}," for name, start, end in SPANS]
    points = [f"600.000,,{name},POINT,{start},{start},NA" for name, start, _ in SPANS]
    assert read(header + "\n".join(states)).phase.tolist() == TRUTH
    assert read(header + "\n".join(points)).phase.tolist() == WITHOUT_GAP
    assert read(header + states[0]).unlabelled_share == 5 / 6
    with pytest.raises(InputError, match="another video"):
        read(header + states[0].replace("600.000", "100.000"))


def cvat(tags, frames):
    images = "".join(
        f'<image id="{n}" name="frame_{n:06}" width="8" height="8">{tags(n)}</image>' for n in frames
    )
    meta = f"<task><name>t</name><size>{len(frames)}</size><source>v.mp4</source></task>"
    return f"<annotations><version>1.1</version><meta>{meta}</meta>{images}</annotations>"


def test_cvats_tags_on_every_frame_or_where_a_phase_starts(read):
    def on_each(frame):
        names = [name for name, start, end in [*SPANS, ("smoke", 7, 9)] if start <= frame / 25 < end]
        return "".join(f'<tag label="{name}" source="manual"/>' for name in names)

    def at_starts(frame):
        tags = (name for name, start, _ in SPANS if frame == 25 * start)
        return "".join(f'<tag label="step"><attribute name="is">{name}</attribute></tag>' for name in tags)

    assert read(cvat(on_each, FRAMES.number), "v.xml").phase.tolist() == TRUTH
    assert read(cvat(at_starts, FRAMES.number), "v.xml").phase.tolist() == WITHOUT_GAP
    assert (
        read(cvat(at_starts, FRAMES.number[:500]), "v.xml").phase.tolist() == WITHOUT_GAP[:500] + [-1] * 100
    )
    with pytest.raises(InputError, match="only in the format 'CVAT for images"):
        read('<annotations><track id="0" label="hook"/></annotations>', "v.xml")


def task(rate, spans=SPANS, **data):
    regions = [
        {"value": {"ranges": [{"start": start * rate + 1, "end": end * rate}], "timelinelabels": [name]}}
        for name, start, end in spans
    ]
    annotations = [{"result": regions}, {"result": regions[:1], "was_cancelled": True}]
    return {"data": {"video": "/data/upload/1/0a1b2c3d-v.mp4", **data}, "annotations": annotations}


def test_label_studios_frames_count_at_a_rate_that_is_given_or_that_its_last_range_shows(read):
    for export in ([task(24)], [task(25)], task(25), [task(10, fps=10)]):
        assert read(export, "v.json").phase.tolist() == TRUTH
    with pytest.raises(
        InputError, match=r"default 24 frames a second, or the recording's 25.*\[labels\] fps"
    ):
        read([task(24, SPANS[:2])], "v.json")
    assert read([task(24, SPANS[:2])], "v.json", fps=24).phase.tolist() == TRUTH[:400] + [-1] * 200
    (twice := task(25))["annotations"][1]["was_cancelled"] = False
    with pytest.raises(InputError, match="has 2 annotations"):
        read([twice], "v.json")
    twice["annotations"][0]["result"][0]["value"]["timelinelabels"] *= 1000
    with pytest.raises(InputError, match="at most 8 items"):
        read([twice], "v.json")
    with pytest.raises(InputError, match="is not read as phases"):
        read([task(25, video="\ud800")], "v.json")


def test_multibypass140s_phases_or_steps_with_events_among_them(read):
    def entries(*spans):
        return [
            {"start": 1000 * a, "end": 1000 * b, "label_name": name, "label_id": 0} for name, a, b in spans
        ]

    events = [("out_of_body", 50, 60), ("severe_index", 70, 80), ("out_of_body", 590, 600)]
    file = {
        "phases": entries(("preparation", 10, 200), *events, ("gastric_pouch_creation", 200, 580)),
        "steps": entries(("s2_trocar_placement", 10, 300), ("s4_crura_dissection", 300, 580)),
    }
    found = read(file, "v.json", format="multibypass140").phase
    assert found.tolist() == np.repeat([-1, 0, 1, -1], [10, 190, 380, 20]).tolist()
    found = read(file, "v.json", ["Trocar placement", "Crura dissection"]).phase
    assert found.tolist() == np.repeat([-1, 0, 1, -1], [10, 290, 280, 20]).tolist()
    found = read(file, "v.json", ["Preparation", "GastricPouchCreation", "OutOfBody"]).phase
    assert found.tolist() == np.repeat([-1, 0, 2, 0, 1, -1, 2], [10, 40, 10, 140, 380, 10, 10]).tolist()


@pytest.mark.parametrize(
    ("ending", "kinds", "kind", "tool"),
    [("", 21, 4, "Irrigator"), ("_Detailed", 31, 6, "Hook"), ("_Detailed", 31, 17, "Grasper")],
)
def test_heicholes_instruments(tmp_path, ending, kinds, kind, tool):
    rows = np.c_[np.arange(100), np.zeros((100, kinds), int)]
    rows[50:, 1 + kind] = 1
    np.savetxt(path := tmp_path / f"v_Annotation_Instrument{ending}.csv", rows, "%d", ",")
    frames, reader = Timeline(np.arange(4.0), 25 * np.arange(4)), LabelReader.of(Settings())
    labels = reader.read_tools(path, frames)
    seen = {
        name: each.tolist() for name, each in zip(labels.tools, labels.in_view.T, strict=True) if each.any()
    }
    assert seen == {tool: [False, False, True, True]}
    np.savetxt(path, rows[:, :9], "%d", ",")
    with pytest.raises(InputError, match="21 or 31 times"):
        reader.read_tools(path, frames)
