"""SurgVLP, HecVL and PeskaVLP, from their makers' checkpoints. All three are a ResNet-50 and a BERT."""

import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import resnet50
from torchvision.transforms.v2.functional import center_crop, resize
from transformers import BertConfig, BertModel, BertTokenizer

from surgtwin.models import ModelError
from surgtwin.models.runtime import hub
from surgtwin.models.runtime.batches import AdaptiveBatcher
from surgtwin.models.runtime.device import Placement, normalised, to_numpy
from surgtwin.models.runtime.weight_files import read_checkpoint

_TEXT_MODEL = "emilyalsentzer/Bio_ClinicalBERT"
_VOCABULARY = "vocab.txt"
_TOKENS = 77
_HEAD_WIDTH = 64


class SurgVLP:
    """Embeds images and texts in one space, with a SurgVLP, HecVL or PeskaVLP checkpoint."""

    def __init__(self, checkpoint: Path, placement: Placement) -> None:
        weights, self._checkpoint, self.placement = _read(checkpoint), checkpoint, placement
        text = _below(weights, "backbone_text.model.")
        try:
            words, width = text["embeddings.word_embeddings.weight"].shape
            config = BertConfig(
                vocab_size=words,
                hidden_size=width,
                num_attention_heads=width // _HEAD_WIDTH,
                intermediate_size=4 * width,
                num_hidden_layers=sum(name.endswith("attention.self.query.weight") for name in text),
            )
            self._bert: Any = BertModel(config, add_pooling_layer=False)
            self._bert.load_state_dict({name: text[name] for name in self._bert.state_dict()})
            self._resnet: Any = resnet50(num_classes=width)
            embedder = {f"fc.{k}": v for k, v in _below(weights, "backbone_img.global_embedder.").items()}
            self._resnet.load_state_dict(_below(weights, "backbone_img.model.") | embedder)
        except (KeyError, RuntimeError) as error:
            raise ModelError(
                f"{checkpoint.name} is not a SurgVLP, HecVL or PeskaVLP: {error!r:.200}"
            ) from None
        nn.ModuleList([self._bert, self._resnet]).eval().to(placement.device, placement.dtype)
        self.batches = AdaptiveBatcher(placement.device)

    @torch.inference_mode()
    def embed_pictures(self, pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return a unit vector for the centre crop of each (height, width, 3) uint8 image."""
        crops = [
            center_crop(resize(torch.tensor(rgb).permute(2, 0, 1), [360, 640]), [224]) for rgb in pictures
        ]
        pixels = normalised(self.placement.send(torch.stack(crops))).to(self.placement.dtype)
        return list(to_numpy(F.normalize(self._resnet(pixels).float())))

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return (texts, width) unit vectors.

        Each is the sum of BERT's last four layers over all tokens, [CLS] and [SEP] included.
        """
        vocabulary = vocabulary_of(self._checkpoint)
        words = vocabulary.read_text(encoding="utf-8").removesuffix("\n").split("\n")
        if len(words) != self._bert.config.vocab_size:
            raise ModelError(f"{vocabulary} is not the vocabulary of {self._checkpoint.name}.")
        tokenizer = BertTokenizer({word: number for number, word in enumerate(words)}, do_lower_case=True)
        tokens = tokenizer(
            list(texts), padding=True, truncation=True, max_length=_TOKENS, return_tensors="pt"
        )
        layers = self._bert(**tokens.to(self.placement.device), output_hidden_states=True).hidden_states[-4:]
        summed = (torch.stack(layers).float().sum(0) * tokens["attention_mask"][..., None]).sum(1)
        return to_numpy(F.normalize(summed))


def _read(checkpoint: Path) -> dict[str, Tensor]:
    """Return a checkpoint's weights. The authors' download is a zip file that holds the checkpoint."""
    if checkpoint.suffix != ".zip":
        return read_checkpoint(checkpoint, "state_dict")
    try:
        with zipfile.ZipFile(checkpoint) as archive, tempfile.TemporaryDirectory() as folder:
            (name,) = (name for name in archive.namelist() if Path(name).match("[!.]*.pth"))
            return _read(Path(archive.extract(name, folder)))
    except (zipfile.BadZipFile, ValueError):
        raise ModelError(f"{checkpoint.name} is not a whole zip file with one .pth file in it.") from None


def _below(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}


def vocabulary_of(checkpoint: Path) -> Path:
    """Return the vocabulary file beside a checkpoint, or else the one from the hub."""
    beside = checkpoint.with_name(_VOCABULARY)
    return beside if beside.exists() else hub.file(_TEXT_MODEL, _VOCABULARY, beside)
