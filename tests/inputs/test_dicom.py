"""DICOM video, as archives hand it out. Its tags name the patient."""

import logging
import os
import traceback
import tracemalloc
import warnings
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from recorders import PATIENT, sample, write_dicom
from support import number_in, write_video
from surgtwin.inputs import InputError
from surgtwin.inputs.settings import FrameSettings
from surgtwin.inputs.video.archive import find_recordings
from surgtwin.inputs.video.container import Container
from surgtwin.inputs.video.file_names import has_dicom_video
from surgtwin.inputs.video.passed_over import passed_over
from surgtwin.inputs.video.recording import Recording

OPTIONS = {"libx265": {"g": "20", "x265-params": "log-level=none:pools=none"}}


@pytest.fixture(scope="module")
def mp4(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("mp4") / "v.mp4", 55).read_bytes()


@pytest.mark.parametrize(
    ("name", "codec", "syntax", "fragments"),
    [
        ("v.mp4", "libx264", uid.MPEG4HP41, 1),
        ("v.ts", "libx264", uid.MPEG4HP422DF, 7),
        ("v.h264", "libx264", uid.MPEG4HP41, 1),
        ("v.mp4", "libx265", uid.HEVCMP51, 40),
        ("v.mpg", "mpeg2video", uid.MPEG2MPML, 1),
        ("v.m2v", "mpeg2video", uid.MPEG2MPHLF, 3),
    ],
)
def test_the_video_inside_is_read(tmp_path, name, codec, syntax, fragments):
    options = OPTIONS.get(codec, {"g": "20", "bf": "2"})
    inside = write_video(tmp_path / name, 55, codec=codec, options=options).read_bytes()
    path = write_dicom(tmp_path / "IM1", inside, syntax, fragments, FrameTime=40, NumberOfFrames=55)
    numbers, time_s, pictures = sample(path)
    assert numbers == list(map(number_in, pictures)) == [0, 25, 50]
    assert time_s.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(sample(path, skip=2)[2], pictures[2:])
    assert not Recording.at(path).open().timeline.losses


def test_just_the_standards_video_syntaxes_are_taken_for_video(tmp_path):
    encapsulated = [each for each in uid.AllTransferSyntaxes if each.is_encapsulated]
    found = [each for each in encapsulated if has_dicom_video(write_dicom(tmp_path / "f", b"xx", each))]
    assert found == uid.MPEGTransferSyntaxes


@given(st.binary(min_size=20, max_size=200), st.integers(1, 9), st.data())
def test_fragments_read_like_the_bytes_that_they_were_cut_from(tmp_path_factory, video, fragments, data):
    path = write_dicom(tmp_path_factory.getbasetemp() / "cut.dcm", video, fragments=fragments)
    padded = video + bytes(len(video) % 2)
    with Container(path).open_bytes() as file:
        assert file.seek(0, os.SEEK_END) == len(padded)
        for at, count in data.draw(st.lists(st.tuples(st.integers(0, 220), st.integers(0, 220)), max_size=4)):
            file.seek(at)
            assert file.read(count) == padded[at : at + count]


def test_a_file_of_gigabytes_is_not_read_into_memory(tmp_path, mp4):
    """A second fragment has an MP4 box of three gigabytes, which takes no room on disk."""
    mp4 += (8 + len(mp4) % 2).to_bytes(4) + b"free" + bytes(len(mp4) % 2)
    path, size = write_dicom(tmp_path / "v.dcm", mp4), 3 * 2**30
    with path.open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        end = file.read()
        file.seek(-8, os.SEEK_END)
        file.write(b"\xfe\xff\x00\xe0" + size.to_bytes(4, "little") + size.to_bytes(4) + b"free")
        file.seek(size - 8, os.SEEK_CUR)
        file.write(end)
    sample(write_dicom(tmp_path / "small.dcm", mp4))  # For the imports.
    tracemalloc.start()
    try:
        assert sample(path)[0] == [0, 25, 50]
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()
        path.unlink()


@pytest.mark.parametrize("keep", [-7, -8, -500, 420, 0])
def test_a_copy_that_is_cut_short_is_refused_even_if_it_holds_a_stream(tmp_path, keep):
    path = write_dicom(tmp_path / "v.dcm", write_video(tmp_path / "v.ts", 5).read_bytes(), fragments=2)
    path.write_bytes(path.read_bytes()[:keep])
    (tmp_path / "v.ts").unlink()
    assert list(find_recordings(tmp_path, FrameSettings())) == ["v"]
    with pytest.raises(InputError, match=r"v\.dcm (is a DICOM video that is cut off|is empty)"):
        sample(path)


def test_a_video_that_is_much_shorter_than_its_header_says_is_refused(tmp_path, mp4):
    assert sample(write_dicom(tmp_path / "v.dcm", mp4, CineRate=25, NumberOfFrames=70))[0] == [0, 25, 50]
    with pytest.raises(InputError, match="shorter than its DICOM header says"):
        sample(write_dicom(tmp_path / "v.dcm", mp4, CineRate=25, NumberOfFrames=110))


def told(path, caplog):
    """All that reading a file warns of, logs or raises."""
    with warnings.catch_warnings(record=True) as caught, caplog.at_level(logging.DEBUG, "pydicom"):
        warnings.simplefilter("always")
        caplog.clear()
        try:
            raised = str(sample(path)[0])
        except InputError as error:
            raised = "".join(traceback.format_exception(error)) + repr(error.__context__)
    return " ".join([raised, caplog.text, *(str(each.message) for each in caught)])


def test_what_pydicom_has_to_say_about_faulty_tags_stays_unsaid(tmp_path, mp4, caplog):
    tags = {"SpecificCharacterSet": "ISO_IR 100", "FrameTime": "40.0000000", "NumberOfFrames": "1234567890"}
    content = write_dicom(path := tmp_path / "v.dcm", mp4, **tags).read_bytes()
    for value in tags.values():
        content = content.replace(value.encode(), b"Zeugin^Ott")
    path.write_bytes(content)
    assert told(path, caplog).strip() == "[0, 25, 50]"


def test_any_header_gives_the_video_or_a_message_without_its_tags(tmp_path, mp4, caplog):
    whole = write_dicom(path := tmp_path / "v.dcm", mp4, SpecificCharacterSet="ISO_IR 100").read_bytes()
    random = np.random.default_rng(0)
    for at in random.integers(132, whole.index(b"ftyp"), 60):
        path.write_bytes(whole[:at] + random.bytes(2) + whole[at + 2 :])
        text = told(path, caplog)
        assert not any(value[:6] in text for value in PATIENT.values())


def archive(root, files, **settings):
    """The names of the videos among these files. Those with `*` are DICOM stills."""
    for name in files.split():
        path = root / "videos" / name.rstrip("*")
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            if path.suffix not in (".mp4", ".jpg") and path.name != "DICOMDIR":
                write_dicom(path, b"xx", uid.JPEGBaseline8Bit if name.endswith("*") else uid.MPEG4HP41)
    found = find_recordings(root / "videos", FrameSettings(**settings))
    assert not any(each.problem for each in found.values())
    return {
        name: [file.name for file in Recording.at(each.path, 1).files().values()]
        for name, each in found.items()
    }


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ("case7.dcm 2024/Case8.DCM still.dcm*", "case7 Case8"),
        ("a/DICOMDIR a/S1/IM000001 a/S1/IM000002* a/VIEWER/logo1.jpg b/DICOMDIR b/S1/IM000001", "a b"),
        ("a/CD/DICOMDIR a/CD/IM1 b/CD/DICOMDIR b/CD/IM1", "a_CD b_CD"),
        ("DICOMDIR P1/IM000001 P2/IM000001 P2/IM000002", "P1_IM000001 P2_IM000001 P2_IM000002"),
        ("a/IM000001 b/IM000001.dcm b/1-01.dcm", "a_IM000001 b_IM000001 b_1-01"),
        (
            "a/1.2.840.9.1.77 a/1.2.840.9.1.78 a/1.2.840.9.1.79.dcm",
            "1.2.840.9.1.77 1.2.840.9.1.78 1.2.840.9.1.79",
        ),
        ("op/part1.dcm op/part2.dcm op/IMG1.dcm*", "op"),
    ],
)
def test_names_come_from_paths_and_do_not_clash(tmp_path, files, names):
    assert sorted(archive(tmp_path, files)) == sorted(names.split())


def test_a_setting_joins_the_videos_of_a_series(tmp_path):
    files = "a/DICOMDIR a/S1/IM1 a/S1/IM2 a/S1/IM3* b/SE1/IM1 c/SE1/IM1"
    assert archive(tmp_path, files, subfolders="parts") == {
        "a": ["IM1", "IM2"],
        "b_SE1": ["IM1"],
        "c_SE1": ["IM1"],
    }


def test_deleting_one_patients_video_renames_no_other(tmp_path):
    archive(tmp_path, "cd/DICOMDIR cd/P1/IM1 cd/P2/IM1")
    (tmp_path / "videos/cd/DICOMDIR").write_bytes(
        (b"\x04\0\x12\x15UI\x18\0" + uid.MPEG4HP41.encode() + b"\0") * 2
    )
    (tmp_path / "videos/cd/P1/IM1").unlink()
    assert list(archive(tmp_path, "")) == ["cd_P2_IM1"]


def test_a_copy_that_was_converted_stays_the_recording(tmp_path):
    files = "a.dcm a.mp4 op/part1.mp4 op/part2.mp4 op/op.dcm"
    assert archive(tmp_path, files) == {"a": ["a.mp4"], "op": ["part1.mp4", "part2.mp4"]}
    assert [each.file for each in passed_over(tmp_path / "videos", FrameSettings())] == [
        "videos/a.dcm",
        "videos/op/op.dcm",
    ]
