import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from footage import box_and_click
from stock import StockTracker, iou
from surgtwin.demo.operation import INSTANCES, Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.methods.tracking.cropping import cropped, uncropped
from surgtwin.methods.tracking.prompts import Prompt, PromptedImage
from surgtwin.methods.tracking.tracker import Tracker
from surgtwin.models.runtime.attend import attend
from surgtwin.models.runtime.batches import AdaptiveBatcher
from surgtwin.models.runtime.device import Placement
from surgtwin.models.sam2.attention import attend_fused, attend_in_blocks
from surgtwin.models.sam2.checkpoint import load_model
from surgtwin.models.sam2.memory import TrackMemory
from surgtwin.models.sam2.network import Sam2
from surgtwin.models.sam2.profile import PROFILES, Profile
from surgtwin.models.sam2.segmenter import Sam2Segmenter

FLOAT32 = Placement.choose("float32")
SMALL = Profile((256, 256))  # The loop is the same at every size, and this one is quick.


def at(x, y):
    return x / 854, y / 480


# Model-labelled, on the first frame of hook_a.
TWO_POINTS = Prompt(points=(at(530, 130), at(460, 90)))
ONE_POINT = Prompt(points=(at(680, 275),))
BOX_AND_NEGATIVE = Prompt(negatives=(at(330, 330),), box=(at(60, 270), at(420, 460)))


@pytest.fixture(scope="module")
def small(sam_folder):
    return Sam2.load(sam_folder, SMALL, FLOAT32)


@pytest.fixture(scope="module")
def fast(sam_folder):
    return Sam2.load(sam_folder, PROFILES["fast"], Placement.choose(allow_int8=True))


@pytest.fixture(scope="module")
def phantom():
    return Phantom(Operation(3, (5, 5)))


@pytest.fixture(scope="module")
def views(phantom):
    """Three seconds in which the gallbladder, a grasper and the hook are in view."""
    return [phantom.view(time_s) for time_s in (15, 16, 17)]


def truth(view, name):
    return view.label_map == 1 + INSTANCES.index(name)


def on(view, name):
    return box_and_click(truth(view, name))


def moments(pictures, prompts):
    return [
        PromptedImage(getattr(each, "rgb", each), n, prompts.get(n, {})) for n, each in enumerate(pictures)
    ]


def track(network, pictures, prompts, instances=1):
    return list(Tracker(Sam2Segmenter(network), instances).track(moments(pictures, prompts)))


def counted(monkeypatch, network, method):
    calls, original = [], getattr(network, method)
    monkeypatch.setattr(network, method, lambda *arguments: calls.append(arguments) or original(*arguments))
    return calls


@pytest.mark.parametrize(
    ("profile", "length", "prompts"),
    [
        pytest.param(PROFILES["reference"], 3, {0: TWO_POINTS, 1: ONE_POINT}, id="reference"),
        pytest.param(SMALL, 19, {0: TWO_POINTS, 1: ONE_POINT, 2: BOX_AND_NEGATIVE}, id="past a full memory"),
    ],
)
def test_masks_scores_and_tokens_match_the_stock_tracker(sam_folder, real_frames, profile, length, prompts):
    frames = real_frames[:length]
    scenes = track(Sam2.load(sam_folder, profile, FLOAT32), frames, {0: prompts}, len(prompts))
    stock = StockTracker(sam_folder, profile.shape[0], FLOAT32).track(moments(frames, {0: prompts}))
    for ours, theirs in zip(scenes, stock, strict=True):
        assert ours.mask[0].any()
        assert iou(ours.mask, theirs.mask).min() >= 0.995
        np.testing.assert_allclose(ours.score, theirs.score, atol=0.01)
        np.testing.assert_allclose(ours.token[ours.present], theirs.token[ours.present], atol=0.05)


def test_instances_start_when_prompted_and_end_when_gone(fast, views):
    prompts = {0: {0: on(views[0], "gallbladder")}, 1: {5: on(views[1], "hook")}, 2: {0: None}}
    _, second, third = scenes = track(fast, views, prompts, 10)
    assert [np.flatnonzero(scene.present).tolist() for scene in scenes] == [[0], [0, 5], [5]]
    assert iou(second.mask[0], truth(views[1], "gallbladder")) > 0.9
    assert iou(third.mask[5], truth(views[2], "hook")) > 0.8
    for absent in (third.mask[~third.present], third.token[~third.present], third.score[~third.present]):
        assert not absent.any()


def test_a_young_track_is_the_same_beside_an_old_one_as_alone(small, views):
    hook = {4: {1: on(views[1], "hook")}}
    alone = track(small, views * 2, hook, 2)[-1]
    beside = track(small, views * 2, hook | {0: {0: on(views[0], "gallbladder")}}, 2)[-1]
    assert beside.present.all()
    np.testing.assert_allclose(beside.token[1], alone.token[1], atol=1e-3)


def test_ten_instances_on_one_object_never_share_a_pixel(small, views):
    prompts = {n: Prompt(points=((0.33 + 0.004 * n, 0.42),)) for n in range(10)}
    for scene in track(small, views[:2], {0: prompts}, 10):
        assert scene.present.all()
        assert scene.mask.sum(0).max() == 1


def test_a_new_prompt_moves_a_track_that_went_wrong(small, views):
    prompts = {0: {0: on(views[0], "gallbladder")}, 7: {0: on(views[1], "hook")}}
    assert iou(track(small, views * 3, prompts)[-1].mask[0], truth(views[2], "hook")) > 0.7


def test_a_negative_point_alone_corrects_the_tracked_mask(fast, views):
    view = views[0]
    gallbladder, grasper = truth(view, "gallbladder"), truth(view, "left_grasper")
    clicks = box_and_click(gallbladder).points + box_and_click(grasper).points
    on_both = {0: {0: replace(box_and_click(gallbladder | grasper), points=clicks)}}
    unprompted = track(fast, [view] * 2, on_both)[1].mask[0]
    corrected = track(fast, [view] * 2, on_both | {1: {0: Prompt(negatives=clicks[1:])}})[1].mask[0]
    assert corrected[gallbladder].mean() > 0.8
    assert corrected[grasper].mean() < unprompted[grasper].mean() / 2


def test_an_instance_long_out_of_view_is_sought_less_often_and_found_when_it_returns(
    fast, phantom, views, monkeypatch
):
    sought = counted(monkeypatch, fast, "follow")
    pictures = [*views[:2], *[phantom.view(2)] * 13, *[views[2]] * 5]
    scenes = track(fast, pictures, {0: {0: on(views[0], "hook")}})
    assert [frame for _, _, frame in sought] == [1, 2, 3, 4, 5, 9, 13, 17, 18, 19]
    assert [frame for frame, scene in enumerate(scenes) if scene.present[0]] == [0, 1, 17, 18, 19]
    assert iou(scenes[17].mask[0], truth(views[2], "hook")) > 0.8


def test_no_picture_is_encoded_before_the_first_prompt_or_after_the_last_instance_is_gone(
    small, views, monkeypatch
):
    encoded = counted(monkeypatch, small, "features")
    monkeypatch.setattr(small.batches, "size", 1)
    track(small, views * 3, {4: {0: on(views[1], "hook")}, 6: {0: None}})
    assert len(encoded) == 2


def test_a_tracker_made_from_the_state_carries_on_exactly(fast, views):
    whole = moments(views, {0: {0: on(views[0], "gallbladder"), 1: on(views[0], "hook")}})
    tracker = Tracker(Sam2Segmenter(fast), 2)
    list(tracker.track(whole[:2]))
    resumed = Tracker(Sam2Segmenter(fast), 2, tracker.state())
    np.testing.assert_equal(list(resumed.track(whole[2:])), list(tracker.track(whole[2:])))
    np.testing.assert_equal(resumed.state(), tracker.state())


def test_the_state_is_bounded_however_many_prompts_and_frames_there_are(sam_folder, views):
    tracker = Tracker(Sam2Segmenter(Sam2.load(sam_folder, Profile((64, 64)), FLOAT32)), 1)
    list(tracker.track(moments(views[:1] * 40, {n: {0: on(views[0], "gallbladder")} for n in range(20)})))
    state = tracker.state()
    assert (len(state["track.0.memories"]), len(state["track.0.pointers"])) == (1 + 6, 1 + 15)


def test_bfloat16_and_int8_find_the_masks_of_float32(sam_folder, views):
    """At a small size, because a processor without bfloat16 emulates it very slowly."""
    profile, prompts = replace(PROFILES["fast"], shape=(192, 192)), {0: {0: on(views[0], "gallbladder")}}
    exact, *rounded = (
        track(Sam2.load(sam_folder, profile, placement), views[:2], prompts)[1].mask[0]
        for placement in (FLOAT32, Placement.choose("bfloat16"), Placement.choose(allow_int8=True))
    )
    assert exact.any()
    assert iou(exact, np.stack(rounded)).min() > 0.95


def test_an_oblong_image_is_encoded_as_the_stock_encoder_would(sam_folder, real_frames):
    profile, model = Profile((160, 288)), load_model(sam_folder, (160, 288))
    with torch.inference_mode():
        maps = model.vision_encoder(FLOAT32.pixels(real_frames[:1], profile.shape)).fpn_hidden_states
        expected = model.mask_decoder.conv_s0(maps[0]), model.mask_decoder.conv_s1(maps[1]), maps[2]
    for ours, theirs in zip(
        Sam2.load(sam_folder, profile, FLOAT32).features(real_frames[:1]), expected, strict=True
    ):
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


def test_a_black_border_changes_nothing_but_where_the_masks_lie(fast, views):
    gallbladder, box = truth(views[0], "gallbladder"), np.array([0.25, 0, 0.75, 1])
    border = [(0, 0), (gallbladder.shape[1] // 2,) * 2]
    expected = track(fast, views, {0: {0: box_and_click(gallbladder)}})
    wide = moments(
        [np.pad(each.rgb, [*border, (0, 0)]) for each in views],
        {0: {0: box_and_click(np.pad(gallbladder, border))}},
    )
    frames = Tracker(Sam2Segmenter(fast), 1).track(cropped(replace(each, content=box)) for each in wide)
    for frame, plain in zip(frames, expected, strict=True):
        assert plain.mask.any()
        assert iou(uncropped(frame, box, wide[0].rgb.shape).mask[0], np.pad(plain.mask[0], border)) > 0.99


def test_threads_give_results_in_order_and_take_few_items_ahead_and_one_core_each():
    taken, cores = [], torch.get_num_threads()

    def slow_at_first(batch):
        time.sleep(0.05 * (batch[0] == 0))
        return [(batch[0], torch.get_num_threads())]

    results = AdaptiveBatcher(torch.device("cpu")).ahead(
        slow_at_first, (taken.append(n) or n for n in range(1000))
    )
    assert list(islice(results, 5)) == [(n, 1) for n in range(5)]
    assert len(taken) <= 5 + 3 * cores
    with ThreadPoolExecutor(1) as fresh:
        assert (torch.get_num_threads(), fresh.submit(torch.get_num_threads).result()) == (cores, cores)


# What follows is the part of the CUDA path that can be checked without a GPU.


def test_pictures_encoded_ahead_in_batches_give_the_same_masks_whatever_comes_after(
    small, views, monkeypatch
):
    prompts = {1: {0: on(views[1], "gallbladder")}}
    singly = track(small, views * 2, prompts)
    monkeypatch.setattr(small.batches, "size", 4)
    batched = track(small, views * 2, prompts)
    assert min(iou(a.mask, b.mask).min() for a, b in zip(singly, batched, strict=True)) > 0.995
    np.testing.assert_equal(track(small, views, prompts), batched[:3])


def test_a_batch_shrinks_after_running_out_of_memory_and_stays_small():
    sizes = []

    def double(items):
        sizes.append(len(items))
        if len(items) > fits:
            raise torch.OutOfMemoryError
        return [2 * item for item in items]

    batches, fits = AdaptiveBatcher(torch.device("cuda")), 5
    assert list(batches.all(double, range(6))) == [0, 2, 4, 6, 8, 10]
    assert list(batches.all(double, [7])) == [14]
    assert sizes == [16, 8, 4, 4, 4]
    fits = 0
    with pytest.raises(torch.OutOfMemoryError):
        list(batches.all(double, [7]))


def test_fused_attention_equals_attention_in_blocks():
    torch.manual_seed(0)
    queries, keys, values, bias = (
        torch.randn(2, *shape) for shape in ((1100, 32), (5000, 32), (5000, 8), (1, 5000))
    )
    bias[1, :, 30:] = -torch.inf
    torch.testing.assert_close(
        attend_fused(queries, keys, values, bias), attend_in_blocks(queries, keys, values, bias)
    )


def test_the_network_never_reads_a_value_back_from_its_device(sam_folder, views):
    """Tensors on `meta` have no values, so any wait for one raises. So does a tensor left on the CPU."""
    network = Sam2.load(sam_folder, PROFILES["fast"], Placement(torch.device("meta"), torch.bfloat16))
    (features,) = network.encode([views[0].rgb])
    prompted = network.segment(features, ONE_POINT)
    assert network.refine(features, [ONE_POINT] * 2, prompted.logits.expand(2, -1, -1)).tokens.shape == (
        2,
        256,
    )
    (memory,), (pointer,) = network.memorise(features, prompted, prompted=True)
    tracks = [TrackMemory(0, [memory] * age, [pointer] * age) for age in (1, 2, 3)]
    followed = network.follow(features, tracks, 3)
    assert network.memorise(features, followed, prompted=False)[0].shape == (3, 24 * 28, 64)


@pytest.mark.parametrize("sign", [1, -1])
def test_attention_in_bfloat16_bears_scores_that_would_overflow_or_vanish(sign):
    keys = torch.tensor([[100.0], [300.0], [200.0]]).bfloat16()[None, None]
    attended = attend(torch.full_like(keys, sign), keys, torch.arange(3.0).bfloat16().view(keys.shape))
    assert attended.flatten().tolist() == [sign > 0] * 3


@pytest.mark.parametrize("shape", [(2, 2, 1500, 8), (700, 3, 49, 8)])
def test_attention_in_bfloat16_blocks_equals_the_fused_kernel(shape):
    torch.manual_seed(0)
    queries, keys, values = torch.randn(3, *shape).bfloat16()
    expected = torch.nn.functional.scaled_dot_product_attention(queries.float(), keys.float(), values.float())
    torch.testing.assert_close(attend(queries, keys, values).float(), expected, atol=0.05, rtol=0)
