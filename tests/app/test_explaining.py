"""A model with planted neurons, through the real encoder and tracker, to its tables, report and film."""

import re
import shutil

import av
import numpy as np
import pytest
import skimage.data
from PIL import Image

import surgtwin as package
from fact_check import false_facts
from planted import ODD
from support import add_settings, edit, new_study, result, steps, surgtwin, work_through, write_lossless
from surgtwin.evaluation.comparison import audit
from surgtwin.evaluation.explanations.explained_model import ExplainedModel
from surgtwin.evaluation.explanations.sentences import FrameSentences
from surgtwin.exchange.overlay_video import export_overlay_videos
from surgtwin.inputs import SettingsError
from surgtwin.report.site import write_report
from surgtwin.stages.base.registry import load_study

ERROR = "Gallbladder dissection, taken for Calot triangle dissection"


def test_the_planted_concepts_and_instances_are_recovered(planted):
    concepts, explanation = (result(planted, ODD, stage) for stage in ("concepts", "explanation"))
    assert concepts["unadapted_auc"].sel(figure="value") < concepts["mean_auc"].sel(figure="low")
    assert explanation["concept"][[0, 4, 7], 0].to_numpy().tolist() == ["", "hook", "clipper"]
    assert set(concepts["concept"][concepts["checked"]].to_numpy()) == {"hook", "clipper"}
    assert concepts["assigned"].any("concept").to_numpy().tolist() == [True, True, False, False]
    assert [list(row["instance"][row].to_numpy()) for row in explanation["involved"][[0, 4, 7]]] == [
        [],
        ["hook"],
        ["clipper"],
    ]
    assert concepts["example_time_s"][:2, 0].to_numpy().tolist() == [3, 6]


def test_a_new_list_encodes_no_frame_and_phase_labels_have_no_part_in_the_concepts(own_copy):
    (own_copy / "labels/a-phase.txt").unlink()
    assert steps(own_copy, ["concepts"])["study: concepts"].state == "current"
    (own_copy / "mine.txt").write_text("a kitten\nthe clipper\n")
    add_settings(own_copy, "file = 'mine.txt'")
    assert work_through(own_copy, ["explanation"], [ODD]) == ["study: concepts", f"{ODD}: explanation"]
    assert result(own_copy, ODD, "explanation")["concept"][7, 0] == "the clipper"


def test_an_encoder_that_fails_its_check_gives_no_concept_and_says_why(own_copy):
    for video, first in (("a", 0), ("b", 1)):  # Labels that have nothing to do with the pictures.
        rows = "".join(f"{4 * n}\t{(n + first) % 2}\n" for n in range(21))
        (own_copy / f"labels/{video}-tool.txt").write_text(f"Frame\tScissors\n{rows}")
    work_through(own_copy, ["explanation"], [ODD])

    concepts, explanation = (result(own_copy, ODD, name) for name in ("concepts", "explanation"))
    assert concepts["score"].isnull().all()
    assert not concepts["checked"].any()
    assert set(explanation["concept"].to_numpy().flat) == {""}
    assert "not surely above 0.6" in explanation.attrs["withheld"]
    assert steps(own_copy, ["concepts"])["study: concepts"].reason.startswith("Text concepts are withheld.")
    assert explanation["involved"].any()
    assert "concepts" not in audit(load_study(own_copy), ["planted"], "test").audits[0].tables


def everything_said(root):
    """The report's pages, the tables of the audit, and the concepts of `table`."""
    work_through(root, ["explanation"])
    assert write_report(load_study(root), ["planted"], root / "report") == []
    tables = audit(load_study(root), ["planted"], "test").audits[0].files().values()
    pages = [file.read_text() for file in root.glob("report/*.html")]
    return " ".join([*pages, *(table.decode() for table in tables), *package.table(root)["concept"]])


def test_an_unchecked_concept_of_a_general_encoder_is_said_nowhere(own_copy, without_prefect):
    (own_copy / "mine.txt").write_text("a hole made by the hook\nthe clipper\n")
    add_settings(own_copy, "file = 'mine.txt'")
    said, concepts = everything_said(own_copy), result(own_copy, ODD, "concepts")
    assert concepts["assigned"][0].to_numpy().tolist() == [True, False]
    assert ("a hole" in said, "the clipper" in said) == (False, True)


def test_no_instrument_is_cited_where_the_twin_does_not_show_it(own_copy, without_prefect):
    """The hook's neuron fires all the time here, while the hook is in view in two phases."""
    np.save(own_copy / f"own/{ODD}.npy", np.tile([1, 0], (21, 1)))
    work_through(own_copy, ["explanation"])
    rows = package.table(own_copy).query("video == @ODD")
    in_view = rows["present_hook"].tolist()
    assert 0 < sum(in_view) < 9
    assert (rows["concept"] == "hook").tolist() == in_view

    subject = ExplainedModel.compute(load_study(own_copy), "planted", [ODD])
    scene, narrator = subject.open(ODD)["scene"].load(), FrameSentences(subject.open(ODD))
    assert [
        bool(re.search("hook (is|has)( been| just come)? in", narrator.reason(row))) for row in range(21)
    ] == in_view
    assert not any(false_facts(reason, row, scene) for row, reason in enumerate(rows["reason"]))
    errors = audit(load_study(own_copy), ["planted"], "test").audits[0].tables["errors"]
    cited = errors[errors["involved"] == "hook"].index
    assert set(cited) == {ERROR}


def test_the_report_tracks_nothing(own_copy):
    edit(own_copy / "prompts/a.csv", "y2\n", "y2\n0,scissors,point,50,50\n")
    problems = write_report(load_study(own_copy), ["planted"], own_copy / "report")
    assert problems[0].startswith("planted gives no reasons for 3 of the operations. a: masks is stale.")
    assert steps(own_copy, ["masks"])["a: masks"].state == "stale"


def test_a_reason_is_a_sentence_of_facts_and_needs_no_text_encoder(own_copy):
    edit(own_copy / "surgtwin.toml", "set = 'words'", "")
    edit(own_copy / "surgtwin.toml", "features.", "embeddings.model = './absent'\nfeatures.")
    assert work_through(own_copy, ["explanation"], [ODD]) == ["study: concepts", f"{ODD}: explanation"]
    concepts, explanation = (result(own_copy, ODD, stage) for stage in ("concepts", "explanation"))
    assert explanation["reason"][[0, 3, 8]].to_numpy().tolist() == [
        "",
        "Calot triangle dissection: the hook has just come into view.",
        "Clipping and cutting: the clipper has been in view for 2 s.",
    ]
    assert (explanation["concept"][8, 0], explanation["carried"][8]) == ("clipper in view", 1)
    assert concepts["effect"].sel(neuron=1, measured="labelled clipper") == pytest.approx(6**0.5)
    assert not concepts["associated"].sel(neuron=1, measured="hook in view")


def test_what_is_known_of_the_neurons_travels_with_the_model(own_copy, tmp_path, without_prefect):
    surgtwin("run", own_copy, "--to", "explanation", check=True)
    other = new_study(
        tmp_path / "other",
        "features.folder = 'own'\nphase.model = 'planted'\nmodels.planted = 'planted.py:Planted'",
    )
    for part in ("models", "own"):
        shutil.copytree(own_copy / part, other / part, dirs_exist_ok=True)
    for file in ("planted.py", f"videos/{ODD}.mp4", f"prompts/{ODD}.csv"):
        shutil.copy(own_copy / file, other / file)
    shutil.copytree(own_copy / "store/results", other / "store/results")
    work_through(other, ["explanation"])
    np.testing.assert_array_equal(*(result(root, ODD, "explanation")["reason"] for root in (other, own_copy)))
    assert result(other, ODD, "explanation")["reason"][8] != ""
    add_settings(other, "privacy = {blank_outside = false, blank_overlays = false}")
    assert write_report(load_study(other), (), other / "report") == []

    (other / "models/planted/neurons.json").write_text('{"weights": 1')
    assert "neurons.json is damaged" in steps(other, ["concepts"])["study: concepts"].reason


def test_the_audit_has_the_three_tables_with_controls_and_finds_the_cause_of_the_error(planted):
    (found,) = audit(load_study(planted), ["planted"], "test").audits
    tables = found.tables
    assert [len(tables[name]) for name in ("concepts", "selection", "sequence")] == [3, 4, 5]
    assert tables["concepts"].loc["words", "unique concepts"] == 2
    assert tables["concepts"].notna().all(axis=None)
    assert tables["faithfulness"]["predictions changed: top"][1] == pytest.approx(9 / 21)
    assert tables["ties"].loc["clipper"].tolist() == [1, "in view", 1, 1]
    causes = tables["errors"].loc[ERROR]
    assert causes[["involved", "kind", "when wrong"]].to_numpy().tolist() == [
        ["hook", "instance", 1],
        ["hook", "concept", 1],
    ]
    assert tables["independent"].index.tolist() == ["twin", "twin, in view", "words", "sentences", "lexicon"]
    twin = tables["independent"].loc["twin"]
    assert twin["interpretability: mean"] > twin["interpretability: shuffled"]
    assert tables["reasons"].loc[ODD, ["with a reason", "borne out"]].tolist() == [pytest.approx(9 / 21), 1]
    assert b"interpretability: shuffled" in found.files()["explanations-planted.md"]


def test_the_film_has_each_frame_with_its_mask_and_its_words(planted, tmp_path):
    export_overlay_videos(load_study(planted), "planted", [ODD], tmp_path)
    with av.open(tmp_path / f"{ODD}.mp4") as film:
        pictures = [frame.to_ndarray(format="rgb24") for frame in film.decode(video=0)]
    orange = [(np.abs(each[:480] - np.array([255, 154, 60])).max(2) < 25).sum() for each in pictures]
    assert len(pictures) == 21
    assert min(orange[6:9]) > 500 + max(orange[:3])
    assert (pictures[7][510:550] > 150).sum() > (pictures[0][510:550] > 150).sum() > 0


def test_a_face_is_blank_in_the_report_and_the_film_unless_the_settings_say_otherwise(
    tmp_path, real_frames, without_prefect
):
    def greyness(picture):
        return (np.abs(np.asarray(picture, int)[:100, :400] - [57, 64, 77]).max(2) < 8).mean()

    def report():
        assert write_report(load_study(root), (), root / "report") == []
        return {int(file.stem): greyness(Image.open(file)) > 0.9 for file in root.glob("report/pictures/*/*")}

    face = np.asarray(Image.fromarray(skimage.data.astronaut()[40:180, 100:350]).resize((854, 480)))
    root = new_study(tmp_path, "privacy.blank_outside = false")
    write_lossless(root / "videos/v.mp4", [*real_frames[:4], face], rate=1)
    (root / "prompts/v.csv").write_text("time_s,instance,x,y\n4,hook,400,200")
    work_through(root, ["masks"])
    assert not any(report().values())

    edit(root / "surgtwin.toml", "privacy.blank_outside = false", "")
    assert report() == {0: False, 1: False, 2: True, 3: True, 4: True}
    assert len(list(root.glob("report/pictures/*/*"))) == 5
    export_overlay_videos(load_study(root), None, ["v"], root / "films")
    with av.open(next(root.glob("films/*.mp4"))) as film:
        assert [greyness(frame.to_image()) > 0.9 for frame in film.decode(video=0)] == [False] * 2 + [
            True
        ] * 3

    # What cannot be screened is not shown.
    add_settings(root, "privacy.model = './absent'")
    assert "could not be screened" in write_report(load_study(root), (), root / "report")[0]
    assert not list(root.glob("report/pictures/*"))
    with pytest.raises(SettingsError, match="holds other files"):
        write_report(load_study(root), (), root / "videos")
