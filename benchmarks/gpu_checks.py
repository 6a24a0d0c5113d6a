"""Every network with seeded random weights, as a function from a placement to the arrays that it gives."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import resnet50

from speed import DEPTHS
from surgtwin.inputs.card_fields import TOOL, InputShape
from surgtwin.methods.model_inputs import twin
from surgtwin.methods.tracking.prompts import Prompt
from surgtwin.models.depth import DepthAnything, DepthRequest
from surgtwin.models.encoders.backbone import Backbone
from surgtwin.models.encoders.surgvlp import SurgVLP
from surgtwin.models.encoders.vision_language import VisionLanguage
from surgtwin.models.phase.asformer import ASFormerArchitecture
from surgtwin.models.phase.dt_former import DTFormerArchitecture
from surgtwin.models.phase.network import Architecture, Batch
from surgtwin.models.phase.tecno import TeCNOArchitecture
from surgtwin.models.phase.twin_tcn import TwinArchitecture
from surgtwin.models.prompter.classifier import PatchClassifier
from surgtwin.models.prompter.outliner import Outliner
from surgtwin.models.prompter.prompter import Prompter, in_one_file
from surgtwin.models.runtime.device import Placement, to_numpy
from surgtwin.models.runtime.weight_files import serialised
from surgtwin.models.sam2.memory import TrackMemory
from surgtwin.models.sam2.network import Sam2
from surgtwin.models.sam2.profile import PROFILES, Profile
from surgtwin.training.loop import MicroBatch, Trainer
from surgtwin.training.process_group import ProcessGroup
from surgtwin.training.schedule import TrainingSchedule
from surgtwin.training.task import TrainingTask

Arrays = list[np.ndarray]

_TAUGHT = {"gallbladder": "masks", "grasper": "boxes", "hook": "boxes"}
_OUTLINED = {TOOL: ["grasper", "hook"], "gallbladder": ["gallbladder"]}
_PHASE_MODELS = {
    "dt-former": DTFormerArchitecture(("masks", "depth"), depth=2),
    "surgformer-kca": DTFormerArchitecture(("frames",), depth=2, kca=True),
    "tecno": TeCNOArchitecture(),
    "asformer": ASFormerArchitecture(),
    "twin-tcn": TwinArchitecture(features=True),
}
_REPEATS = 5
"""A GPU records a step only after it has run it a few times."""


def random_pictures() -> Arrays:
    blocks = np.random.default_rng(0).integers(32, 256, (16, 12, 14, 3), np.uint8)
    return list(blocks.repeat(40, 1).repeat(61, 2))


def save_random_weights(folder: Path) -> None:
    torch.manual_seed(0)
    sam = transformers.Sam2VideoModel(transformers.Sam2VideoConfig())
    nn.init.constant_(sam.mask_decoder.pred_obj_score_head.proj_out.bias, 10)  # Everything is in view.
    # Which of three masks a random network rates best is a matter of rounding.
    sam.mask_decoder.iou_prediction_head.proj_out.bias.data += torch.arange(4)
    depth = transformers.DepthAnythingForDepthEstimation(transformers.DepthAnythingConfig())
    for layer in (each for part in (sam, depth) for each in part.modules() if isinstance(each, nn.Conv2d)):
        layer.reset_parameters()  # transformers' own are so small that the picture hardly shows through.
    nn.init.constant_(depth.head.conv3.bias, 1)
    dinov2 = transformers.Dinov2Model(transformers.Dinov2Config(hidden_size=384, num_attention_heads=6))
    siglip = transformers.SiglipModel(transformers.SiglipConfig(text_config={"num_hidden_layers": 1}))
    for name, model in {"sam": sam, "depth": depth, "dinov2": dinov2, "siglip": siglip}.items():
        model.save_pretrained(folder / name)
    transformers.SiglipImageProcessor().save_pretrained(folder / "siglip")
    prompter = in_one_file(PatchClassifier(2 * 384, _TAUGHT, _OUTLINED), Outliner(3 * 384, len(_OUTLINED)))
    (folder / "prompter.safetensors").write_bytes(serialised(prompter.state_dict()))
    sizes = {"hidden_size": 64, "num_hidden_layers": 4, "num_attention_heads": 1, "intermediate_size": 256}
    parts = {
        "backbone_text.model": transformers.BertModel(transformers.BertConfig(vocab_size=4, **sizes)),
        "backbone_img.model": resnet50(num_classes=64, zero_init_residual=True),
        "backbone_img.global_embedder": nn.Linear(2048, 64),
    }
    weights = {
        f"{prefix}.{name}": each for prefix, part in parts.items() for name, each in part.state_dict().items()
    }
    torch.save(weights, folder / "surgvlp.pth")


def random_prompter(weights: Path, placement: Placement, *, draws_objects: bool = False) -> Prompter:
    prompter = Prompter(
        weights / "dinov2", weights / "sam", placement, weights / "prompter.safetensors", _TAUGHT, _OUTLINED
    )
    if draws_objects:
        drawn = torch.full((2, 112, 112), -9.0, device=placement.device)
        drawn[0, 70:84, :50] = drawn[0, 40:52, 70:] = drawn[1, 10:60, 20:64] = 9
        prompter._outliner.register_forward_hook(lambda _, given, maps: (maps[0] + drawn, maps[1]))
    return prompter


def _tracking(weights: Path, profile: Profile, placement: Placement) -> Arrays:
    network, pictures = Sam2.load(weights / "sam", profile, placement), random_pictures()
    first, second = network.encode(pictures[:2])
    for turn in range(_REPEATS if placement.device.type == "cuda" else 1, 0, -1):
        # The last turn alone has the CPU's inputs, so a replay that kept earlier ones would show.
        features, tracks = second if turn > 1 else first, []
        for x in (0.2, 0.7):
            prompted = network.segment(features, Prompt(((x / turn, 0.5),)))
            (memory,), (pointer,) = network.memorise(features, prompted, prompted=False)
            tracks.append(TrackMemory(0, [memory] * (1 + len(tracks)), [pointer] * (1 + len(tracks))))
        followed = network.follow(first if turn > 1 else second, tracks, 2)
    return list(map(to_numpy, (*first, *prompted, memory, pointer, *followed)))


def _depth(weights: Path, short_side: int, stride: int, placement: Placement) -> Arrays:
    network = DepthAnything.load(weights / "depth", short_side, placement, stride)
    return list(network([DepthRequest(random_pictures()[0], (108, 192))])[0])


def _prompting(weights: Path, placement: Placement) -> Arrays:
    (maps,) = random_prompter(weights, placement).maps(random_pictures()[:1])
    if not find_spec("scipy"):
        return [maps.patches, maps.cells]
    *_, found = random_prompter(weights, placement, draws_objects=True).find(
        random_pictures()[:_REPEATS], 3, 12
    )
    return [maps.patches, maps.cells, found.token, (found.label_map > 0).mean(0)]


def _features(weights: Path, placement: Placement) -> Arrays:
    backbone = Backbone(weights / "dinov2").to(placement.device, placement.dtype)
    return backbone.extract_features([random_pictures()[0][:224, :224].transpose(2, 0, 1)])


def _embedding(encoder: Callable[[Placement], VisionLanguage | SurgVLP], placement: Placement) -> Arrays:
    return encoder(placement).embed_pictures(random_pictures()[:2])


class _PhaseTask(TrainingTask):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> Tensor:
        logits = self.network(batch).logits[-1]
        return F.cross_entropy(logits, torch.arange(len(logits), device=logits.device) % 7)


def _phase_model(architecture: Architecture, placement: Placement) -> Arrays:
    """Return its prediction, and the loss and the gradient of a training step. Dropout is off."""
    shape = InputShape(7, 1, 64, 10, 256, 384, 64)
    torch.manual_seed(0)
    network, has_twin = architecture.build(shape).eval(), isinstance(architecture, TwinArchitecture)
    for parameter in (each for each in network.parameters() if not each.any()):
        nn.init.normal_(parameter, std=0.02)
    batch = {
        "feature": torch.rand(600, shape.feature + twin.width(shape) * has_twin),
        "rgb": torch.randint(256, (2, 16, 3, 224, 224), dtype=torch.uint8),
        "label_map": torch.randint(11, (2, 16, 224, 224), dtype=torch.uint8),
        "disparity": torch.rand(2, 16, 224, 224),
        "present": torch.rand(2, 10) > 0.5,
        "mask_token": torch.randn(2, 10, 256),
        "encoder_token": torch.randn(2, 4, 384),
        "decoder_token": torch.randn(2, 4, 64),
    }
    schedule = TrainingSchedule("adamw", 1, 0, mixed_precision=placement.dtype != torch.float32)
    loss = Trainer(_PhaseTask(network), schedule, ProcessGroup(), placement).step(
        [MicroBatch(batch, 1, 0)], 0
    )
    gradient = to_numpy(
        torch.cat([each.grad.flatten() for each in network.parameters() if each.requires_grad])
    )
    network.to(getattr(torch, architecture.precision))
    return [np.array(loss), gradient, *network.predict({name: each.numpy() for name, each in batch.items()})]


def checks(weights: Path) -> dict[str, Callable[[Placement], Arrays]]:
    trains = Placement.choose().device.type != "mps"
    return {
        **{f"SAM 2, `{name}`": partial(_tracking, weights, each) for name, each in PROFILES.items()},
        **{f"Depth, {name}": partial(_depth, weights, *each) for name, each in DEPTHS.items() if each},
        "Prompter": partial(_prompting, weights),
        "Features": partial(_features, weights),
        "SigLIP": partial(_embedding, partial(VisionLanguage, weights / "siglip")),
        "SurgVLP": partial(_embedding, partial(SurgVLP, weights / "surgvlp.pth")),
        **{
            f"`{name}`, with training": partial(_phase_model, each)
            for name, each in _PHASE_MODELS.items()
            if trains
        },
    }
