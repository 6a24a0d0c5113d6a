import numpy as np
import pytest
import torch
from torch.nn import functional as F

from paper_size import one_step
from surgtwin.inputs.card_fields import Epoch, InputShape
from surgtwin.training.loop import parameter_groups
from surgtwin.training.phase import augmentation
from surgtwin.training.phase.clip_task import ClipTask
from surgtwin.training.phase.recipes import RECIPES
from surgtwin.training.phase.sequence_task import asformer_loss
from surgtwin.training.phase.videos import TrainingVideos
from surgtwin.training.task import median_frequency_weights


@pytest.mark.parametrize("model", ["surgformer-dt", "tecno", "asformer"])
def test_a_model_takes_an_optimiser_step_at_the_published_size(model):
    """The other clip models are parts of surgformer-dt. benchmarks/paper_size.py steps them all."""
    step = one_step(model)
    assert np.isfinite(step.loss)
    assert step.changed > 0.5


def test_dt_formers_schedule_and_decay_are_the_published_ones():
    paper = RECIPES["dt-former"]["paper"]
    rates = [paper.schedule.learning_rate_at(epoch / 30, []) for epoch in (0, 2.5, 5, 30)]
    assert rates == pytest.approx([0, 3.125e-5, 6.25e-5, 1.25e-7])
    with torch.device("meta"):
        network = paper.architecture.build(InputShape(7, 1, 0, 10, 256, 384, 64))
    groups = {
        id(parameter): (group["scale"], group["weight_decay"])
        for group in parameter_groups(ClipTask(network, paper, TrainingVideos([], [])), paper.schedule)
        for parameter in group["params"]
    }
    backbone = network.backbone
    assert groups[id(backbone.pos_embed)] == (0.75**13, 0)
    assert groups[id(backbone.blocks[0].mlp.fc1.weight)] == (0.75**12, 0.05)
    assert groups[id(backbone.norm.weight)] == (1, 0)
    assert groups[id(backbone.head.weight)] == (1, 0.05)


def test_asformers_rate_halves_when_torchs_own_scheduler_would():
    schedule, curve = RECIPES["asformer"]["paper"].schedule, []
    optimiser = torch.optim.SGD([torch.zeros(1)], 5e-4)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.5, patience=3)
    for loss in [5, 4, 4, 6, 5, 5, 3, 4, 4, 4, 4, 4]:
        scheduler.step(loss)
        curve.append(Epoch(loss=loss, val_accuracy=None))
        assert schedule.learning_rate_at(0.5, curve) == optimiser.param_groups[0]["lr"]
    assert schedule.learning_rate_at(0.5, curve) == 5e-4 / 4


def test_tecno_stops_three_epochs_after_its_best_but_not_before_the_twelfth():
    def stops_after(best):
        curve = [Epoch(loss=1, val_accuracy=1 - abs(n - best) / 20) for n in range(1, 17)]
        return next(n for n in range(1, 17) if RECIPES["tecno"]["paper"].schedule.is_over(curve[:n]))

    assert [stops_after(best) for best in (2, 11, 15)] == [12, 14, 16]


def test_rare_phases_weigh_more_and_an_absent_one_nothing():
    weights = median_frequency_weights([np.repeat([0, 1], [2, 8]), np.repeat(3, 4)], 4)
    assert weights.tolist() == [2, 0.5, 0, 1]


def test_asformers_loss_equals_its_formula():
    torch.manual_seed(0)
    logits, phase = 5 * torch.randn(2, 9, 3), torch.randint(3, (9,))
    expected = sum(
        F.cross_entropy(stage, phase) + 0.15 * stage.log_softmax(1).diff(dim=0).square().clamp(max=16).mean()
        for stage in logits
    )
    torch.testing.assert_close(asformer_loss(logits, phase), expected)
    assert asformer_loss(logits[:, :1], phase[:1]).isfinite()


@pytest.mark.parametrize("seed", range(4))
def test_augmentation_treats_a_clips_frames_alike_and_keeps_masks_on_their_pixels(seed):
    torch.manual_seed(seed)
    rgb = torch.randint(256, (3, 32, 32), dtype=torch.uint8).expand(4, -1, -1, -1)
    changed = augmentation.rand_augment(rgb, colours_only=False)
    assert (changed == changed[0]).all()

    label_map = torch.zeros(4, 32, 32, dtype=torch.uint8)
    label_map[:, 8:20, 12:] = 3
    cropped = augmentation.crop({"label_map": label_map, "disparity": label_map / 3})
    assert set(cropped["label_map"].unique().tolist()) == {0, 3}
    assert ((cropped["disparity"] > 0.5) != (cropped["label_map"] == 3)).float().mean() < 0.01


@pytest.mark.parametrize("seed", range(4))
def test_a_mixed_clips_label_is_its_share_of_each_picture(seed):
    torch.manual_seed(seed)
    rgb, truth = augmentation.mix(torch.arange(2.0).view(2, 1, 1, 1, 1).expand(2, 4, 3, 16, 16), torch.eye(2))
    torch.testing.assert_close(truth[:, 1], rgb.mean((1, 2, 3, 4)))
