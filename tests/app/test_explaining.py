"""A model with planted neurons, through the real encoder and tracker, to its tables, report and film."""

import shutil

import av
import numpy as np
import pandas as pd
import pytest
import skimage.data
import torch
import xarray as xr
from PIL import Image
from playwright.sync_api import expect

import surgtwin as package
from support import add_settings, edit, new_study, result, steps, surgtwin, work_through, write_lossless
from surgtwin.demo.files import write_operation
from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.evaluation.comparison import audit
from surgtwin.evaluation.explanations.explained_model import ExplainedModel
from surgtwin.evaluation.explanations.sentences import FrameSentences, NeuronSentences
from surgtwin.exchange.overlay_video import export_overlay_videos
from surgtwin.inputs import SettingsError
from surgtwin.inputs.card_fields import InputShape
from surgtwin.inputs.cards import PhaseCard
from surgtwin.inputs.settings import Procedure
from surgtwin.inputs.study import Experiment
from surgtwin.models.phase.user_module import UserNetwork
from surgtwin.models.runtime.weight_files import serialised
from surgtwin.outputs.images import RedactedVideo
from surgtwin.report.folder import ReportFolder
from surgtwin.report.site import write_report
from surgtwin.report.video_page import VideoPage
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import input_signature
from surgtwin.stages.base.registry import load_study
from surgtwin.training.registry import put_model, weights_name

ODD = "<b>c & d"
SETTINGS = f"""
features.folder = 'own'
privacy.show_names = true
phase.model = 'planted'
models.planted = 'planted.py:Planted'
split = {{train = ['a', 'b'], test = ['{ODD}']}}
[concepts]
set = 'words'
sequence_frames = 1
"""
PLANTED = "import torch\nclass Planted(torch.nn.Identity): pass"


def plant(root, name, hook_means):
    """Neuron 0 is the hook, and neuron 1 the clipper, which means clipping. Otherwise it says preparation."""
    shape, context = InputShape(7, feature=2), Context(load_study(root))
    network = UserNetwork(root / "planted.py", "Planted", shape).requires_grad_(False)
    network.head.weight.zero_()[[hook_means, 2], [0, 1]] = 5
    network.head.bias.copy_(torch.eye(7)[0])
    weights = serialised(network.state_dict())
    card = PhaseCard(
        weights=weights_name(weights),
        architecture={"network": "own", "name": "planted"},
        reads=["features"],
        shape=shape,
        phases=Procedure().phases,
        inputs=input_signature(context, ["features"]),
        train={video: context.content(video) for video in "ab"},
    )
    put_model(root / "models" / name, card, weights, context.store.digests)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    root = new_study(tmp_path_factory.mktemp("planted"), SETTINGS)
    (root / "own").mkdir()
    (root / "planted.py").write_text(PLANTED)
    phase = np.repeat(range(7), 3)
    tools = pd.DataFrame({"Hook": np.isin(phase, [1, 3]), "Clipper": phase == 2}, range(0, 84, 4)).astype(int)
    for seed, name in enumerate(["a", "b", ODD], 1):
        write_operation(root, name, Phantom(Operation(seed, (3, 3)), 320, 180))
        prompts = pd.read_csv(file := root / f"prompts/{name}.csv")
        prompts[prompts["instance"].isin(["hook", "clipper"])].to_csv(file, index=False)
        tools.to_csv(root / f"labels/{name}-tool.txt", sep="\t", index_label="Frame")
        np.save(root / f"own/{name}.npy", tools.to_numpy())
    plant(root, "planted", hook_means=1)
    plant(root, "rival", hook_means=3)
    work_through(root, ["explanation", "outside", "redaction"])
    work_through(root, ["explanation"], experiment=Experiment("rival", "rival"))
    return root


@pytest.fixture
def own_copy(planted, tmp_path):
    return shutil.copytree(planted, tmp_path / "copy")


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
    narrator = FrameSentences(NeuronSentences(subject), subject.open(ODD))
    assert ["hook" in " ".join(narrator.reasons(row)) for row in range(21)] == in_view
    errors = audit(load_study(own_copy), ["planted"], "test").audits[0].tables["errors"]
    cited = errors[errors["involved"] == "hook"].index
    assert set(cited) == {"GallbladderDissection taken for CalotTriangleDissection"}


def test_the_report_tracks_nothing(own_copy):
    edit(own_copy / "prompts/a.csv", "y2\n", "y2\n0,scissors,point,50,50\n")
    problems = write_report(load_study(own_copy), ["planted"], own_copy / "report")
    assert problems[0].startswith("planted is not shown. a: masks is stale.")
    assert steps(own_copy, ["masks"])["a: masks"].state == "stale"


def test_the_page_of_a_two_hour_operation_stays_small_and_quick(tmp_path, page):
    random, frames = np.random.default_rng(0), 7200
    flickering = np.repeat(random.integers(0, 7, (frames // 5, 11)), 5, axis=0)
    coordinates = {"time_s": ("frame", np.arange(frames) * 1.0), "instance": list(Procedure().instances)}
    results = xr.Dataset(
        {
            "rgb": (("frame", "y", "x", "channel"), np.zeros((frames, 1, 8, 3), np.uint8)),
            "mask": (("frame", "instance", "y", "x"), np.zeros((frames, 10, 1, 8), bool)),
            "present": (("frame", "instance"), flickering[:, 1:] < 3),
        },
        coordinates,
        {"key": "k", "origin": "user"},
    )
    footage = RedactedVideo(dict.fromkeys(["frames", "prompts", "masks"], results))
    long = VideoPage("long", footage, Procedure().phases, flickering[:, 0], {})
    long.write(ReportFolder(tmp_path), "long.html", 240, study="s", model_pages={})

    assert 200 < len(list(tmp_path.glob("pictures/*/*"))) <= 240
    assert (tmp_path / "long.html").stat().st_size < 300_000
    page.goto((tmp_path / "long.html").as_uri())
    page.evaluate("show(Infinity)")
    expect(page.locator("#clock")).to_have_text("1:59:59")
    assert page.evaluate("performance.getEntriesByType('navigation')[0].domComplete") < 2000


def test_the_audit_has_the_three_tables_with_controls_and_finds_the_cause_of_the_error(planted):
    (found,) = audit(load_study(planted), ["planted"], "test").audits
    tables = found.tables
    assert [len(tables[name]) for name in ("concepts", "selection", "sequence")] == [3, 4, 5]
    assert tables["concepts"].loc["words", "unique concepts"] == 2
    assert tables["concepts"].notna().all(axis=None)
    assert tables["faithfulness"]["predictions changed: top"][1] == pytest.approx(9 / 21)
    assert tables["ties"].loc["clipper"].tolist() == [1, "in view", 1, 1]
    causes = tables["errors"].loc["GallbladderDissection taken for CalotTriangleDissection"]
    assert causes[["involved", "kind", "when wrong"]].to_numpy().tolist() == [
        ["hook", "instance", 1],
        ["hook", "concept", 1],
    ]
    assert b"interpretability: shuffled" in found.files()["explanations-planted.md"]


def test_the_report_shows_two_models_side_by_side_without_a_network(planted, tmp_path, page):
    written = surgtwin("report", planted, "--out", tmp_path)
    assert written.returncode == 0, written.stderr
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(written.stdout.split()[-1])
    expect(page.get_by_text("GallbladderDissection taken for CalotTriangleDissection").first).to_be_visible()
    page.get_by_role("link", name=ODD).click()
    expect(page.locator("h1")).to_have_text(ODD)

    ribbon = page.locator("svg").first
    ribbon.click(position={"x": ribbon.bounding_box()["width"] * 10.5 / 21, "y": 5})
    expect(page.locator("#clock")).to_have_text("0:10")
    first, second = page.locator(".explanation").all()
    expect(first).to_contain_text("That is wrong.")
    expect(second).to_contain_text("Gallbladder dissection, 95% sure.")
    expect(second).to_contain_text(
        "It follows the hook (AUC 1.00 on other videos) and stands for “hook” (checked)."
    )
    page.wait_for_function("picture.naturalWidth === 800")
    for _ in range(2):
        page.keyboard.press("ArrowLeft")
    first.get_by_role("link").click()
    expect(page.locator(":target")).to_contain_text("follows the clipper")
    page.wait_for_function("document.querySelector(':target img').naturalWidth > 0")
    assert all(url.startswith(tmp_path.as_uri()) for url in requests)
    assert not any(str(planted) in file.read_text() for file in tmp_path.glob("*.html"))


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
