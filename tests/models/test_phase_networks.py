from dataclasses import replace

import numpy as np
import pytest
import torch

from support import scrambled
from surgtwin.inputs.card_fields import InputShape
from surgtwin.methods.surgx import equations as surgx
from surgtwin.methods.time_series import stack
from surgtwin.models import ModelError
from surgtwin.models.phase.asformer import ASFormerArchitecture, attend_in_windows
from surgtwin.models.phase.dt_former import DTFormerArchitecture
from surgtwin.models.phase.tecno import TeCNOArchitecture
from surgtwin.models.phase.twin_tcn import TwinArchitecture
from surgtwin.models.phase.user_module import UserNetwork
from surgtwin.training.phase.recipes import RECIPES

SHAPE = InputShape(7, feature=12, instances=3, mask_token=8, encoder_token=6, decoder_token=4)
READ_FROM = {
    "frames": ["rgb"],
    "masks": ["label_map", "mask_token"],
    "depth": ["disparity", "encoder_token", "decoder_token"],
    "features": ["feature"],
}
every_model = pytest.mark.parametrize("model", RECIPES)


def tiny(model):
    torch.manual_seed(0)
    paper = RECIPES[model].get("paper", RECIPES[model]["light"]).architecture
    smaller = {"depth": 2, "heads": 2, "side": 32} if isinstance(paper, DTFormerArchitecture) else {}
    sizes = replace(paper, width=16, **smaller)
    shape = SHAPE if "features" in sizes.input_stages else replace(SHAPE, feature=0)
    return sizes, scrambled(sizes.build(replace(shape, mask_token=8 * has_tokens(sizes))))


def has_tokens(sizes):
    return "tokens" in getattr(sizes, "details", ["tokens"])


def video(frames, seed=0):
    random = np.random.default_rng(seed)
    shapes = {"mask_token": (3, 8), "encoder_token": (4, 6), "decoder_token": (4, 4), "feature": (12,)}
    return {name: random.standard_normal((frames, *shape), np.float32) for name, shape in shapes.items()} | {
        "rgb": random.integers(256, size=(frames, 3, 32, 32), dtype=np.uint8),
        "label_map": random.integers(4, size=(frames, 32, 32), dtype=np.uint8),
        "disparity": random.random((frames, 32, 32), np.float32),
        "measures": random.random((frames, 3, 6), np.float32),
        "present": np.tile([True, False, True], (frames, 1)),
    }


def batch(sizes, arrays, rows):
    if isinstance(sizes, TwinArchitecture):
        twin = np.dstack([arrays["present"], arrays["measures"], *[arrays["mask_token"]] * has_tokens(sizes)])
        return {"feature": np.hstack([twin.reshape(len(twin), -1), *[arrays["feature"]] * sizes.features])}
    if not isinstance(sizes, DTFormerArchitecture):
        return arrays
    time_s = np.arange(float(len(arrays["rgb"])))
    return stack(
        sizes.clip_format.clip(lambda n: {k: v[n] for k, v in arrays.items()}, time_s, row) for row in rows
    )


def logits(sizes, network, arrays, rows):
    logit = network.predict(batch(sizes, arrays, rows)).logit
    return logit if isinstance(sizes, DTFormerArchitecture) else logit[rows]


@pytest.mark.parametrize("model", [model for model in RECIPES if model.endswith("-offline")])
def test_an_offline_model_reads_later_frames(model):
    (sizes, network), whole = tiny(model), video(40)
    deleted = {name: values[:30] for name, values in whole.items()}
    assert not np.allclose(logits(sizes, network, deleted, [20]), logits(sizes, network, whole, [20]))
    assert np.isfinite(logits(sizes, network, video(1), [0])).all()


@pytest.mark.parametrize("model", [model for model in RECIPES if not model.endswith("-offline")])
def test_changing_or_deleting_later_frames_changes_nothing_earlier(model):
    sizes, network = tiny(model)
    if not isinstance(sizes, DTFormerArchitecture):
        network.double()  # As the phase stage runs it.
    whole, other, rows = video(600), video(600, seed=1), [0, 1, 63, 255, 256, 299]
    other["present"][:, 1] = True
    changed = {name: np.concatenate([whole[name][:300], other[name][300:]]) for name in whole}
    deleted = {name: values[:300] for name, values in whole.items()}
    expected = logits(sizes, network, whole, rows)
    np.testing.assert_array_equal(logits(sizes, network, changed, rows), expected)
    np.testing.assert_array_equal(logits(sizes, network, deleted, rows), expected)
    assert not np.allclose(logits(sizes, network, changed, [300]), logits(sizes, network, whole, [300]))


@every_model
def test_a_model_reads_what_it_declares_and_nothing_else(model):
    sizes, network = tiny(model)
    arrays = video(5)
    expected = logits(sizes, network, arrays, [4])
    matter = {
        field
        for field in arrays.keys() - {"present"}
        if not np.allclose(logits(sizes, network, arrays | {field: 0 * arrays[field]}, [4]), expected)
    }
    if isinstance(sizes, TwinArchitecture):
        assert matter == {
            *["measures"] * (sizes.details not in ((), ("tokens",))),
            *["mask_token"] * has_tokens(sizes),
            *["feature"] * sizes.features,
        }
    else:
        assert matter == {field for stage in sizes.input_stages for field in READ_FROM[stage]}


@pytest.mark.parametrize("present", [[True, False, True], [False] * 3])
@pytest.mark.parametrize("model", ["dt-former", "twin-tcn"])
def test_tokens_of_absent_instances_are_ignored(model, present):
    sizes, network = tiny(model)
    arrays = video(1) | {"present": np.array([present])}
    disturbed = arrays | {"mask_token": arrays["mask_token"] + ~arrays["present"][..., None]}
    expected = logits(sizes, network, arrays, [0])
    np.testing.assert_allclose(logits(sizes, network, disturbed, [0]), expected, atol=1e-5, equal_nan=False)


@every_model
def test_a_contribution_is_what_the_logit_loses_when_its_neuron_is_silenced(model):
    sizes, network = tiny(model)
    arrays = batch(sizes, video(3), [0, 1, 2])
    logit, activation = network.predict(arrays)
    predicted = logit.argmax(1)
    contribution = surgx.contributions(activation, network.classifier, predicted)
    assert activation.min() == 0
    assert activation.shape[1] == 16 * (1 + network.signed)

    head = [layer for name, layer in network.named_modules() if name.endswith(("head", "out_classes"))][-1]
    for neuron in range(activation.shape[1]):

        def silence(_, inputs, unit=neuron % 16, sign=1 if neuron < 16 else -1):
            units = inputs[0].clone()
            column = units[:, unit]
            column[sign * column > 0] = 0
            return units

        with head.register_forward_pre_hook(silence):
            lost = (logit - network.predict(arrays).logit)[range(3), predicted]
        np.testing.assert_allclose(lost, contribution[:, neuron], atol=1e-5 * np.abs(logit).max())


def test_twin_tcn_remembers_an_instrument_from_five_hours_ago():
    sizes, network = tiny("twin-tcn")
    arrays, last = video(5 * 3600), [5 * 3600 - 1]
    early = arrays | {"present": arrays["present"] | (np.arange(5 * 3600) < 60)[:, None]}
    assert not np.allclose(logits(sizes, network, early, last), logits(sizes, network, arrays, last))


def test_asformer_has_the_parameters_of_the_released_one():
    network = ASFormerArchitecture(width=64).build(InputShape(7, feature=768))
    assert sum(weight.numel() for weight in network.parameters()) == 1_052_252


@pytest.mark.parametrize(("frames", "b"), [(1, 1), (5, 1), (9, 2), (23, 4), (23, 5), (6, 64)])
def test_asformers_attention_sees_the_published_window(frames, b):
    q, k, v = torch.randn(3, frames, 4, generator=torch.Generator().manual_seed(0))
    windows = [slice(max(0, b * (t // b) - b // 2), t + 1) for t in range(frames)]
    expected = torch.stack([(k[seen] @ q[t] / 2).softmax(0) @ v[seen] for t, seen in enumerate(windows)])
    torch.testing.assert_close(attend_in_windows(q, k, v, b), expected)


@pytest.mark.parametrize("step_s", [0.2, 1.0])
def test_tecno_looks_equally_many_seconds_back_at_any_frame_rate(step_s):
    torch.manual_seed(0)
    network = scrambled(TeCNOArchitecture(16, 4, stages=1).build(replace(SHAPE, step_s=step_s)))
    features = torch.randn(400, 12, requires_grad=True)
    network({"feature": features}).logits[-1, -1].sum().backward()
    assert (399 - int(features.grad.any(1).nonzero().min())) * step_s == pytest.approx(2 * (1 + 2 + 4 + 8))


@pytest.mark.parametrize(
    ("body", "message"),
    [("x - x.mean(0)", "is not causal"), ("x.flatten()", "must turn"), ("1 / 0", "ZeroDivisionError")],
)
def test_a_users_module_that_looks_ahead_or_does_not_fit_is_refused(tmp_path, body, message):
    (tmp_path / "own.py").write_text(
        f"import torch\nclass Own(torch.nn.Identity):\n    def forward(self, x): return {body}"
    )
    with pytest.raises(ModelError, match=f"own.py:Own .*{message}"):
        UserNetwork(tmp_path / "own.py", "Own", SHAPE)


@pytest.mark.parametrize("model", ["twin-tcn", "twin-tcn-features"])
@pytest.mark.parametrize("start", [0, 3, 170])
def test_a_continuation_is_what_reading_the_whole_changed_video_gives(model, start):
    sizes, network = tiny(model)
    vectors, others = (batch(sizes, video(length, length), ())["feature"] for length in (200, 30))
    others[:, 0] = 0
    whole = network.double().predict({"feature": np.vstack([vectors[:start], others])}).logit[start:]
    np.testing.assert_allclose(network.continuation(vectors)(start, others), whole, rtol=1e-5)
