import json
from pathlib import PurePosixPath

import numpy as np
import pytest
import xarray as xr
from PIL import Image

from support import edit, new_study, numbered, result, steps, work_through, write_lossless
from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.demo.run import mask_iou
from surgtwin.evaluation.comparison import evaluate
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.cards import PrompterCard
from surgtwin.inputs.labels.rows import ToolLabels
from surgtwin.inputs.settings import Procedure
from surgtwin.stages.base.registry import load_study
from surgtwin.stages.quality import suspects
from surgtwin.training.leaks import operations_in
from surgtwin.training.prompter.categories import LearntCategories
from surgtwin.training.prompter.examples import Example, from_dataset, from_video
from surgtwin.training.prompter.train import train_prompter
from surgtwin.training.prompter.views import choose_views

UNSEEN = Phantom(Operation(2, (1, 2)))
HEADER = "time_s,instance,kind,x,y\n"


def track_bare(root, rows):
    (root / "prompts/bare.csv").write_text(HEADER + rows)
    assert work_through(root, ["masks"], ["bare"]) == ["bare: prompts", "bare: masks"]
    return result(root, "bare", "masks")


def test_a_video_without_prompts_gets_a_twin(clickless):
    proposed = result(clickless, "bare", "masks")
    assert set(np.unique(proposed["prompted_by"].to_numpy().tolist())) == {"", "prompter"}
    assert proposed["present"].sel(instance="top_grasper")[-1]
    assert not proposed["present"].sel(instance=["left_grasper", "hook"])[-1].any()
    assert mask_iou(proposed["mask"], UNSEEN) > 0.7


def test_a_clicked_track_and_a_detection_of_one_object_have_alike_tokens(clickless):
    clicked, detected = (result(clickless, video, "masks") for video in ("unseen", "bare"))
    both = (clicked["present"] & detected["present"]).to_numpy()
    first, second = (each["token"].to_numpy()[both] for each in (clicked, detected))
    cosines = (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)
    assert cosines.mean() > 0.7  # It is about 0.2 between SAM 2's two kinds of token.


def test_the_prompter_helps_with_what_the_user_has_prompted_and_adds_nothing_else(clickless_copy):
    clicks = (
        line
        for line in (clickless_copy / "prompts/unseen.csv").read_text().splitlines()
        if "hook,point" in line
    )
    masks = track_bare(clickless_copy, next(clicks).rstrip(",") + "\n")
    assert masks["instance"][masks["present"].any("frame")].to_numpy().tolist() == ["hook"]
    assert masks["unnamed"].any()
    work_through(clickless_copy, ["quality"], ["bare"])
    assert ("", "unnamed") in [each[-2:] for each in suspects(result(clickless_copy, "bare", "quality"))]


def test_the_stock_tracker_has_no_use_for_the_prompter(clickless_copy):
    edit(clickless_copy / "surgtwin.toml", '# tracker = "identity"', 'tracker = "stock"')
    now = steps(clickless_copy)
    assert (now["bare: masks"].state, list(now["unseen: masks"].job.inputs)) == (
        "waiting",
        ["frames", "prompts"],
    )
    (clickless_copy / "prompts/bare.csv").write_text(HEADER + "0,,auto\n")
    assert "Delete the rows of kind auto" in steps(clickless_copy)["bare: masks"].reason


def test_untyped_masks_teach_the_outline_of_every_instrument_that_has_boxes_or_labels():
    def example(*in_view, boxed=(), outlined=()):
        shown = dict.fromkeys((*in_view, *boxed, *outlined), True)
        return Example(shown, None, None, frozenset((*boxed, *outlined)), frozenset(outlined))

    typed = [example("specimen_bag", "scissors"), example(boxed=["grasper"]), example(outlined=["hook"])]
    assert LearntCategories.of(typed, Procedure()).outlined == {"tool": ("hook",)}
    learnt = LearntCategories.of([*typed, example(outlined=["tool", "gallbladder"])], Procedure())
    assert learnt.outlined == {"tool": ("grasper", "hook", "scissors"), "gallbladder": ("gallbladder",)}
    assert [learnt.taught[name] for name in ("grasper", "hook", "scissors")] == ["boxes", "masks", "labels"]


def test_endoscapes_needs_no_mapping(data, tmp_path):
    dataset = from_dataset(load_study(new_study(tmp_path)), data / "endoscapes-masks/val.coco.json", {})
    assert (len(dataset.examples), len(dataset.unknown_classes)) == (73, 4)
    assert dataset.examples[0].outlined == {"gallbladder", "tool"}


def test_it_learns_from_training_videos_alone_and_reports_what_it_has_not_seen(clickless):
    card = PrompterCard.read(clickless / "models/prompter")
    assert list(card.train) == ["seen"]
    assert card.examples["gallbladder"] == 15
    assert "no examples of scissors" in steps(clickless)["bare: prompts"].reason
    assert result(clickless, "bare", "sightings")["probability"].sel(category="scissors").isnull().all()
    assert not result(clickless, "bare", "masks")["present"].sel(instance="scissors").any()


def test_neither_labels_nor_a_new_prompter_make_a_twin_stale_that_does_not_rest_on_them(clickless_copy):
    (clickless_copy / "labels/bare-tool.txt").write_text("Frame\tScissors\n0\t1\n")
    assert steps(clickless_copy)["bare: masks"].state == "current"
    edit(clickless_copy / "models/prompter/prompter.json", '"hook": "masks"', '"hook": "boxes"')
    now = steps(clickless_copy)
    assert (now["bare: masks"].state, now["seen: masks"].state) == ("stale", "current")


def test_users_prompts_win_where_the_prompter_fills_in_the_rest(clickless_copy):
    before = result(clickless_copy, "bare", "masks")
    assert before["present"].sel(instance="gallbladder")[:4].all()
    after = track_bare(clickless_copy, "0,,auto\n1,gallbladder,gone\n0,clipper,point,470,320\n")

    assert result(clickless_copy, "bare", "prompts").attrs["origin"] == "user and prompter"
    assert after["present"].sel(instance="gallbladder")[:4].to_numpy().tolist() == [True, False, False, False]
    # The prompter sees no clipper yet, and the user's track lives on.
    assert after["present"].sel(instance="clipper")[:2].all()
    assert after["prompted_by"].sel(instance="clipper")[:2].to_numpy().tolist() == ["user", ""]
    xr.testing.assert_equal(*(each["present"].sel(instance="top_grasper") for each in (before, after)))


def test_evaluation_says_whose_prompts_there_were_and_refuses_a_prompter_that_saw_the_video(
    clickless_copy, without_prefect
):
    def notes():
        return " ".join(evaluate(load_study(clickless_copy), (), "test", Protocol()).notes)

    assert "Users' prompts were given on 1 of these videos" in notes()
    (clickless_copy / "prompts/unseen.csv").unlink()
    assert "None of these videos had users' prompts" in notes()
    content = steps(clickless_copy)["unseen: frames"].job.recipe.content
    edit(clickless_copy / "models/prompter/prompter.json", '"seen":', f'"other": "{content}", "seen":')
    with pytest.raises(InputError, match="The prompter has learnt from unseen"):
        notes()


def test_a_tool_label_outranks_a_track_and_the_prompters_own_tracks_teach_nothing(clickless, tmp_path):
    def examples(video, tools=None):
        inputs = {stage: result(clickless, video, stage) for stage in ("frames", "prompts", "masks")}
        return list(from_video(inputs, Procedure().instances, tools))

    (labels := tmp_path / "tool.txt").write_text("Frame\tGrasper\tSpecimenBag\n0\t0\t1\n4\t1\t0\n")
    first, second, *_ = examples("seen", ToolLabels.read(labels))
    assert (first.in_view["grasper"], first.in_view["specimen_bag"], second.in_view["grasper"]) == (0, 1, 1)
    assert (set(first.drawing()), set(second.drawing())) == ({"gallbladder"}, {"gallbladder", "grasper"})
    assert "scissors" not in first.in_view
    assert examples("bare") == []


def test_coco_examples_of_test_videos_are_left_out(data, tmp_path):
    study = load_study(new_study(tmp_path, "split.test = ['VID68']\nsplit.val = ['vid70']"))
    examples, left_out, *_ = from_dataset(study, data / "cholect50-boxes/boxes.coco.json", {})
    assert (len(examples), left_out) == (86 + 100, 87 + 80)
    assert "gallbladder" not in examples[0].in_view
    assert examples[0].picture().shape == (328, 586, 3)


def test_cholect50s_examples_are_left_out_where_cholec80_tests_on_their_operation(data, tmp_path):
    examples, left_out, *_ = from_dataset(
        load_study(new_study(tmp_path, "split.name = '40/40'")), data / "cholect50-boxes/boxes.coco.json", {}
    )
    assert (len(examples), left_out) == (0, 353)
    examples, *_ = from_dataset(load_study(new_study(tmp_path)), data / "cholect50-boxes/boxes.coco.json", {})
    assert examples[0].operations == {"video68"}


@pytest.mark.parametrize(
    ("picture", "operations"),
    [
        ("VID68/000016.jpg", {"video68"}),
        ("img/t50_VID01_000123.png", {"video1"}),
        ("video01/video01_00080/frame_80_endo.png", {"video1"}),
        ("frames/video_000123.jpg", set()),
        ("covid19/7.jpg", set()),
    ],
)
def test_a_pictures_path_tells_its_operation(picture, operations):
    assert operations_in(PurePosixPath(picture)) == operations


def test_rare_categories_get_more_views():
    common, rare = Example({"hook": True}, None), Example({"scissors": True}, None)
    views = choose_views([common] * 5000 + [rare] * 50, 2000, seed=0)
    assert views.count(rare) / 50 > 10 * views.count(common) / 5000


def test_it_learns_from_examples_alone_and_finds_the_object_in_a_new_video(tmp_path):
    def picture(left):
        rgb = numbered(0, 240, 160)
        rgb[90:140, left : left + 50] = (40, 60, 220)
        return rgb

    root, lefts = new_study(tmp_path / "study"), (20, 100, 170)
    for left in lefts:
        Image.fromarray(picture(left)).save(tmp_path / f"{left}.png")
    coco = {
        "images": [{"id": n, "file_name": f"{n}.png", "width": 240, "height": 160} for n in lefts],
        "annotations": [{"image_id": n, "category_id": 1, "bbox": [n, 90, 50, 50]} for n in lefts],
        "categories": [{"id": 1, "name": "blue thing"}],
    }
    (file := tmp_path / "boxes.json").write_text(json.dumps(coco))
    with pytest.raises(SettingsError, match="nothing to learn from"):
        train_prompter(load_study(root))
    assert train_prompter(load_study(root), [file], {"blue thing": "bipolar"}).taught == {"bipolar": "boxes"}

    write_lossless(root / "videos/v.mp4", [numbered(0, 240, 160), picture(60)], rate=1)
    work_through(root, ["prompts"])
    proposal = result(root, "v", "prompts")["proposal"].sel(category="bipolar")[:, 0, :2].to_numpy()
    assert np.isnan(proposal[0]).all()
    np.testing.assert_allclose(proposal[1], [85, 115], atol=20)

    Image.new("RGB", (120, 80)).save(tmp_path / "20.png")
    with pytest.raises(InputError, match="is 120×80, but was annotated at 240×160"):
        train_prompter(load_study(root), [file], {"blue thing": "bipolar"})
    assert steps(root)["v: prompts"].state == "current"
