"""The check and the adaptation, with a stand-in encoder whose knowledge is known."""

import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from surgtwin.methods.surgx.auc import auc_table, estimate
from surgtwin.methods.surgx.encoder_check import EncoderCheck, ProbeSample

WIDTH = 64


def direction(name):
    return np.random.default_rng(zlib.crc32(name.encode())).normal(size=WIDTH) / WIDTH**0.5


def embed(texts):
    vectors = np.array([direction(text.rstrip(".").split()[-1]) + 0.1 * direction(text) for text in texts])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def samples(pictured_as, videos=4, labelled=True):
    """A tool in view moves the frame's embedding in the direction of `pictured_as(tool)`."""
    random, made = np.random.default_rng(0), []
    for _ in range(videos):
        known = {tool: np.repeat(random.random(20) < 0.4, 5).astype(float) for tool in ("hook", "clipper")}
        known["smoke"] = np.tile([0.0, 1.0], 50)
        embedding = random.normal(0, 0.1, (100, WIDTH))
        embedding += sum(np.outer(flags, pictured_as(tool)) for tool, flags in known.items())
        embedding /= np.linalg.norm(embedding, axis=1, keepdims=True)
        del known["smoke"]
        made.append(ProbeSample(embedding.astype(np.float32), known if labelled else {}, {}))
    return made


def check(made, adapts=True, is_surgical=False):
    return EncoderCheck(made, embed, adapts=adapts, is_surgical=is_surgical)


def ignorant(tool):
    return direction(f"picture of {tool}")


@given(arrays(int, 12, elements=st.integers(0, 4)), st.permutations([True] * 5 + [False] * 7))
def test_the_auc_is_the_share_of_pairs_in_the_right_order(scores, labels):
    labels = np.array(labels)
    expected = np.mean([(np.sign(a - b) + 1) / 2 for a in scores[labels] for b in scores[~labels]])
    assert auc_table(scores[:, None], labels[:, None])[0, 0] == pytest.approx(expected)
    assert estimate(scores[:, None], labels[:, None] * 1.0, np.zeros(12)).mean[0] == pytest.approx(expected)


def test_the_interval_is_wide_when_the_videos_disagree_however_many_frames_they_have():
    labels = np.tile([0.0, 1.0], 3000)[:, None]
    video = np.repeat([0, 1, 2], 2000)
    value, low, _ = estimate(labels * np.where(video == 2, -1, 1)[:, None], labels, video).mean
    assert value > 0.6 > 0.5 > low


def test_an_ignorant_encoder_fails_as_it_is_and_passes_once_adapted():
    assert not check(samples(ignorant), adapts=False).passes
    adapted = check(samples(ignorant))
    assert adapted.passes
    assert adapted.unadapted.mean[0] < 0.7 < 0.95 < adapted.result.mean[1]
    auc = adapted.of_concepts(["The hook", "a hook in smoke", "liver"])[:, 0]
    assert auc[0] > 0.95
    assert np.isnan(auc[1:]).all()


def test_adapting_cannot_pass_by_learning_the_frames_by_heart():
    made = samples(lambda tool: np.zeros(WIDTH), videos=2)
    blind = check(made)
    fitted = blind.space.frames(made[0].embedding) @ blind.space.texts(embed(["hook"])).T
    assert auc_table(fitted, made[0].labelled["hook"][:, None] > 0)[0, 0] > 0.7
    assert not blind.passes


def test_one_probe_video_is_never_adapted_to_because_none_could_be_left_out():
    alone = check(samples(ignorant, videos=1))
    assert (alone.is_adapted, alone.passes) == (False, False)


def test_an_encoder_that_knows_surgery_keeps_what_the_labels_do_not_cover():
    made = samples(direction)
    space = check(made).space
    smoke = space.frames(made[0].embedding) @ space.texts(embed(["smoke"])).T
    assert auc_table(smoke, np.tile([False, True], 50)[:, None])[0, 0] > 0.95


@pytest.mark.parametrize(
    ("labelled", "is_surgical", "passes"), [(False, True, True), (False, False, False), (True, True, False)]
)
def test_only_a_surgical_model_is_trusted_unchecked_and_not_against_the_evidence(
    labelled, is_surgical, passes
):
    assert check(samples(ignorant, labelled=labelled), adapts=False, is_surgical=is_surgical).passes == passes
