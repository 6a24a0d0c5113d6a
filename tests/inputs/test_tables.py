import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import new_study, steps, write_video
from surgtwin.inputs import InputError
from surgtwin.inputs.concepts.lists import read_concepts
from surgtwin.inputs.labels.rows import PhaseFile, ToolLabels
from surgtwin.inputs.prompts.file import read_prompts
from surgtwin.inputs.settings import Procedure
from surgtwin.inputs.video.source import Size, Timeline

TEN_SECONDS = Timeline(np.arange(250) / 25, np.arange(250))
HEADER = "time_s,instance,kind,x,y,x2,y2\n"


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files", numbered=False)

    def save(text, name="case07.csv"):
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return folder / name

    return save


def placed(path):
    file = read_prompts(path, Procedure().instances)
    pictures = file.place(TEN_SECONDS, Size(854, 480))
    return [
        (n, mark.instance, mark.kind, mark.position) for n, mark in zip(pictures, file.marks, strict=True)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "time_s,instance,x,y\n0,hook,10.5,20\n1.2,left_grasper,30,40\n",
        "\ufefftime_s;instance;x;y\r\n0;hook;10,5;20\r\n;;;\r\n1,2;left_grasper;30;40\r\n",
        "Case 7\n\nTime (s), Instance, X, Y, Note\n1.2, Left Grasper, 30, 40, tip\n0, HOOK, 10.5, 20",
        'y\tx\tinstance\tframe\n20\t"10.5"\thook\t0\n40\t30\tleft-grasper\t30.0\n20\t10.5\thook\t0\n',
    ],
)
def test_prompts_read_the_same_however_they_were_saved(save, text):
    assert placed(save(text)) == [(0, "hook", "point", (10.5, 20)), (30, "left_grasper", "point", (30, 40))]


def test_every_kind_of_prompt_is_read_and_a_box_may_be_drawn_from_any_corner(save):
    assert placed(save(HEADER + "0,hook,box,90,20,10,80\n1,hook,negative,5,6\n2,hook,gone\n")) == [
        (0, "hook", "box", (10, 20, 90, 80)),
        (25, "hook", "negative", (5, 6)),
        (50, "hook", "gone", ()),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "0,hook,,910,20", r"files/case07.csv, line 2: x = 910 lies outside the 854×480 picture\."),
        (HEADER + "0,hok,,1,2", "Did you mean 'hook'"),
        (HEADER + "0,hook,,nan,2", "x = 'nan' is not a number"),
        (HEADER + '0,hook,,"1,020",2', "decimal or thousands"),
        ("time_s;instance;x;y\n0;hook;1.250;2", "Write 1250 or 1,250"),
        (HEADER + "250,hook,,1,2", "no picture at time_s = 250. The nearest is at 9.96"),
        (HEADER + "-1,hook,,1,2", "before the recording"),
        (HEADER + "0,hook,,1,2,3,4", "Set kind to box"),
        (HEADER + "0,hook,box,1,2,1,4", "no area"),
        (HEADER + "0,hook,box,1,2,3,4\n0,hook,box,1,2,5,6", "more than one box"),
        (HEADER + "0,hook,,1,2\n0.01,hook,gone", "both gone and pointed at"),
        (HEADER + "0,hook,,1,2\n1,hook,gone\n2,hook,negative,1,2", "line 4: hook is not being tracked"),
        ("time_s,instance,x,y\n0,hook,10,5,20", "5 values stand under 4"),
        ("time_s,instance,x,y,type\n0,hook,1,2,negative", "Call it kind"),
        ("time_s,instance,x,y,label\n0,hook,5,6,1\n0,hook,7,8,0", "Call it kind"),
        ("time_s,instance,x,y\n0,hook,0.47,0.25", "fractions of the picture"),
        ('time_s,instance,x,y,note\n0,hook,5,6,"tip\n1,clipper,7,8,', "line 2: check the quotation marks"),
        ("time_s,frame,instance,x,y\n0,0,hook,1,2", "not both"),
        ("frame,instance,x,y\n1.5,hook,1,2", "whole number"),
        ("0,hook,1,2", "no header line"),
        (b"time_s,instance,x,y\n0,pin\xe7a,1,2", "not UTF-8"),
        (HEADER + "0,hok,,1,2\n0,hook,,,2", r"(?s)line 2: .*line 3: x is empty"),
    ],
)
def test_a_wrong_prompt_is_named_with_its_line_and_cause(save, text, message):
    with pytest.raises(InputError, match=message):
        placed(save(text))


CELLS = st.sampled_from(
    ["0", "1.5", "2,5", "1e99", "-0", "", "hook", "box", "gone", "negative", '"', "\0", "٣"]
)


@given(st.lists(st.lists(CELLS, max_size=8), max_size=4), st.sampled_from(",;\t"))
def test_any_table_gives_prompts_inside_the_picture_or_a_message(save, rows, delimiter):
    text = HEADER.replace(",", delimiter) + "\n".join(delimiter.join(row) for row in rows)
    try:
        marks = placed(save(text))
    except InputError as error:
        assert "case07.csv" in str(error)
    else:
        assert all(0 <= value <= 854 for *_, position in marks for value in position)


def phases_at(path, phases, frames):
    labels = PhaseFile.read(path).labels(phases)
    labels.check_span(frames, "the video")
    return labels.phase_at(frames).tolist()


def joined(save, rows):
    text = "Frame\tPhase\n" + "".join(f"{frame}\t{phase}\n" for frame, phase in rows)
    return phases_at(save(text, "v-phase.txt"), ("Open", "Close"), np.arange(0, 101, 25))


@pytest.mark.parametrize("every", [1, 25])
def test_labels_join_by_source_frame_and_may_end_one_sample_early(save, every):
    assert joined(save, [(n, "Open" if n < 50 else "close") for n in range(0, 76, every)]) == [0, 0, 1, 1, 1]


@pytest.mark.parametrize("frames", [range(5), range(0, 60), range(0, 500), range(75, 101), [0, 40, 70]])
def test_labels_that_cover_other_frames_are_refused_with_both_ranges(save, frames):
    with pytest.raises(InputError, match=f"frames {frames[0]} to {frames[-1]}, but .* 0 to 100"):
        joined(save, [(n, "Open") for n in frames])


def test_a_frame_with_two_labels_is_refused(save):
    with pytest.raises(InputError, match="line 3: frame 0 is already labelled Open"):
        joined(save, [(0, "Open"), (0, "Close")])


def test_cholec80s_own_labels_join_its_pictures(data):
    pictures = np.sort([int(path.stem) for path in (data / "cholec80-five/videos/video03").iterdir()])
    phases = phases_at(data / "cholec80-five/labels/video03-phase.txt", Procedure().phases, pictures)
    assert (phases[0], phases[-1], len(set(phases))) == (0, 6, 7)


def test_tool_labels_hold_until_the_next_row_and_are_0_or_1(save):
    tools = ToolLabels.read(save("Frame;Hook;Bag;Remarks\r\n25;0;1;checked\r\n0;1;0\r\n", "v-tool.txt"))
    assert tools.tools == ["Hook", "Bag"]
    assert tools.in_view_at(np.array([0, 24, 25])).tolist() == [[1, 0], [1, 0], [0, 1]]
    with pytest.raises(InputError, match="line 2: Hook must be 0 or 1"):
        ToolLabels.read(save("Frame,Hook\n0,2", "v-tool.txt"))


@pytest.mark.parametrize(
    ("name", "text"),
    [("c.txt", "\ufeff# mine\r\n a  hook\r\n\r\nsmoke\r\na hook"), ("c.json", '["a hook", "smoke"]')],
)
def test_concept_lists_are_read_as_text_or_json(save, name, text):
    assert read_concepts(save(text, name)) == ("a hook", "smoke")


def test_a_faulty_prompt_file_is_checked_against_its_video_in_the_same_message(tmp_path):
    write_video(new_study(tmp_path) / "videos/v.mp4", 25)
    (tmp_path / "prompts/v.csv").write_text("time_s,instance,x,y\n0,hok,1,2\n0:09,hook,910,2")
    reason = steps(tmp_path, ["prompts"])["v: prompts"].reason
    assert [part in reason for part in ("Did you mean", "no picture at time_s = 9", "x = 910")] == [True] * 3
