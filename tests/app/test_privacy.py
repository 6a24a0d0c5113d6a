"""Nothing that is handed on tells who the patient is."""

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from overlays import OVERLAYS, inset, text, with_overlay
from support import add_settings, new_study, work_through, write_lossless, write_video
from surgtwin.exchange.overlay_video import export_overlay_videos
from surgtwin.inputs import InputError
from surgtwin.maintenance.forget import VideoResults
from surgtwin.methods.imaging.redaction import visible_pixels
from surgtwin.outputs.pseudonyms import Pseudonyms
from surgtwin.report.site import write_report
from surgtwin.stages.base.registry import load_study

pytestmark = pytest.mark.usefixtures("without_prefect")

NAME = "Muster_Erika_1964"


def visible(frames):
    return np.array(list(visible_pixels(frames.__getitem__, np.arange(len(frames)) * 1.0)))


@pytest.fixture(scope="module", params=["round", "filling the frame"])
def footage(request, real_frames):
    box = (0, 0, 854, 480) if request.param == "round" else (200, 110, 660, 370)
    return [np.asarray(Image.fromarray(rgb).crop(box).resize((426, 240))) for rgb in real_frames]


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_overlay_is_hidden_and_the_operation_is_not(footage, overlay):
    frames, covered = with_overlay(footage, OVERLAYS[overlay])
    shown, tissue = visible(frames), (np.max(footage, 3) > 25) & ~covered
    assert (shown & covered).sum() < 0.01 * covered.sum()
    assert (shown & tissue).sum() > 0.7 * tissue.sum()


def test_an_inset_is_not_taken_for_the_picture_while_the_scope_is_dark(footage):
    frames, covered = with_overlay(footage * 3 + [0 * footage[0]] * 16, inset(0.6, 0, 0.4, 0.5))
    assert not (visible(frames) & covered).any()


def test_a_resumed_search_gives_the_same_masks(footage):
    resumed = visible_pixels(footage.__getitem__, np.arange(len(footage)) * 1.0, start=7)
    np.testing.assert_array_equal(list(resumed), visible(footage)[7:])


def test_a_burnt_in_name_and_an_inset_are_black_in_the_report_and_the_film(tmp_path, real_frames):
    def both(layer, second):
        text(0.01, 0.9, 0.06)(layer, second)
        inset(0.8, 0, 0.2, 0.25)(layer, second)

    def brightest(picture):
        where = Image.fromarray(covered[0]).resize(picture.size, Image.Resampling.NEAREST)
        return np.asarray(picture.convert("L"))[np.asarray(where)].max()

    frames, covered = with_overlay(real_frames[:12], both)
    root = new_study(tmp_path, "privacy.blank_outside = false")
    write_lossless(root / "videos/v.mp4", frames, rate=1)
    work_through(root, ["frames"])
    write_report(load_study(root), (), root / "report")
    pictures = [Image.open(file) for file in root.glob("report/pictures/*/*")]
    (root / "prompts/v.csv").write_text("time_s,instance,x,y\n11,hook,800,60")
    export_overlay_videos(load_study(root), None, ["v"], root / "films")
    with av.open(next(root.glob("films/*.mp4"))) as film:
        pictures += [frame.to_image().crop((0, 0, 854, 480)) for frame in film.decode(video=0)]
    assert len(pictures) == 24
    assert max(map(brightest, pictures)) < 40
    assert min(np.mean(picture) for picture in pictures) > 0.7 * np.mean(real_frames[:12], (1, 2, 3)).min()

    add_settings(root, "privacy.blank_overlays = false")
    write_report(load_study(root), (), root / "report")
    assert brightest(Image.open(next(root.glob("report/pictures/*/*")))) > 200


@pytest.fixture
def named(tmp_path):
    """With faults whose messages name the patient."""
    root = new_study(tmp_path / f"{NAME} study", f"privacy.blank_outside = false\ngroups.g = ['{NAME}x']")
    add_settings(root, f"split.test = ['{NAME}']")
    write_video(root / f"videos/{NAME}.mp4", 30)
    write_video(root / "videos/other.mp4", 31)
    (root / f"videos/{NAME}_empty.mp4").touch()
    (root / f"labels/{NAME}-phase.txt").write_text("Frame\tPhase\n0\tMuster")
    (root / f"prompts/{NAME}.csv").write_text("time_s,instance,x,y\n0,hook,90,70")
    work_through(root, ["frames"], [NAME, "other"])
    return root


def test_no_name_is_in_a_report_or_among_the_films_and_the_key_stays_in_the_study(named):
    study = load_study(named)
    assert any(NAME in problem for problem in write_report(study, (), named / "out/report"))
    export_overlay_videos(study, None, [NAME], named / "out/films")
    files = [path for path in (named / "out").rglob("*") if path.is_file()]
    assert [path for path in files if b"Muster" in path.read_bytes() + path.name.encode()] == []

    key = pd.read_csv(named / "store/pseudonyms.csv").set_index("video")["shown_as"]
    assert f"<h1>{key[NAME]}</h1>" in (named / f"out/report/video-{key[NAME]}.html").read_text()
    assert (named / f"out/films/{key[NAME]}.mp4").exists()
    VideoResults(study, NAME).erase()
    assert NAME not in set(pd.read_csv(named / "store/pseudonyms.csv")["video"])
    assert not list(named.glob("out/films/*.mp4"))


def test_a_pseudonym_follows_the_recording_and_not_its_name(named):
    before = Pseudonyms(load_study(named)).title(NAME)
    (named / f"videos/{NAME}.mp4").rename(named / "videos/renamed.mp4")
    write_video(named / f"videos/{NAME}.mp4", 40)
    after = Pseudonyms(load_study(named))
    assert after.title("renamed") == before != after.title(NAME)
    add_settings(named, "privacy.show_names = true")
    assert Pseudonyms(load_study(named)).title(NAME) == NAME


def test_an_alias_is_text_in_the_page_and_safe_in_a_files_name(named, capfd):
    rows = f"Our cases\n\nVideo;Hospital;Alias\n{NAME.upper()}.mp4;Lyon;../<b>Case 1\nother;Lyon;\nothre;;x\n"
    (named / "cases.csv").write_text(rows, encoding="utf-8-sig")
    write_report(load_study(named), (), named / "report")
    assert "<h1>../&lt;b&gt;Case 1</h1>" in (named / "report/video-b-Case-1.html").read_text()
    assert len(list(named.glob("report/video-case-*.html"))) == 1
    assert "Did you mean 'other'? Its alias is not used." in capfd.readouterr().err


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a,x\nother,X", "cannot be told from"), ("a,x\na,y", "already"), ("a,?", "a letter or a digit")],
)
def test_aliases_that_would_mix_patients_up_are_refused(named, rows, message):
    (named / "cases.csv").write_text(f"video,alias\n{rows}")
    with pytest.raises(InputError, match=rf"cases\.csv, line \d: .*{message}"):
        Pseudonyms(load_study(named))
