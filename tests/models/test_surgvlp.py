"""In the makers' layout, with random weights: theirs cannot be downloaded in a test."""

import zipfile

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torchvision import transforms
from torchvision.models import resnet50
from transformers import BertConfig, BertModel

from support import new_study, numbered, result, steps, work_through, write_lossless
from surgtwin.models import ModelError
from surgtwin.models.encoders.surgvlp import SurgVLP
from surgtwin.models.runtime.device import IMAGENET, Placement

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "hook", "clip", "##per"]


def test_a_download_embeds_as_its_makers_describe_and_shows_its_licence(tmp_path):
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(WORDS),
        hidden_size=64,
        num_hidden_layers=5,
        num_attention_heads=1,
        intermediate_size=256,
    )
    bert, resnet, embedder = BertModel(config).eval(), resnet50().eval(), torch.nn.Linear(2048, 64)
    resnet.fc = torch.nn.Identity()
    parts = {
        "backbone_text.model": bert,
        "backbone_img.model": resnet,
        "backbone_img.global_embedder": embedder,
    }
    root = new_study(tmp_path, "[embeddings]\nmodel = 'models/PeskaVLP.zip'\nprecision = 'float32'")
    with (
        zipfile.ZipFile(root / "models/PeskaVLP.zip", "w") as archive,
        archive.open("PeskaVLP.pth", "w") as file,
    ):
        torch.save(
            {f"{p}.{name}": v for p, part in parts.items() for name, v in part.state_dict().items()}, file
        )
    (root / "models/vocab.txt").write_text("\n".join(WORDS) + "\n")
    write_lossless(
        root / "videos/v.mp4", [picture := np.pad(numbered(1365), ((0, 0), (40, 0), (0, 0)))], rate=1
    )
    work_through(root, ["embeddings"])

    prepare = [
        transforms.ToTensor(),
        transforms.Resize((360, 640)),
        transforms.CenterCrop(224),
        transforms.Normalize(*IMAGENET),
    ]
    with torch.no_grad():
        seen = F.normalize(embedder(resnet(transforms.Compose(prepare)(picture)[None])))
        read = F.normalize(
            sum(bert(torch.tensor([[2, 5, 7, 8, 3]]), output_hidden_states=True).hidden_states[-4:]).sum(1)
        )
    step = steps(root, ["embeddings"])["v: embeddings"]
    np.testing.assert_allclose(result(root, "v", "embeddings")["embedding"], seen, atol=2e-3)
    np.testing.assert_allclose(
        step.job.stage.embed_texts(["The Clipper", "the hook " * 99])[:1], read, atol=1e-5
    )
    assert "CC BY-NC-SA 4.0" in step.reason


def test_another_checkpoint_is_refused(tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "other.pth")
    with pytest.raises(ModelError, match="is not a SurgVLP"):
        SurgVLP(tmp_path / "other.pth", Placement.choose())
