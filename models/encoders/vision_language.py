"""A CLIP-like encoder, which puts images and sentences in one space."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from surgtwin.models import ModelError
from surgtwin.models.runtime.batches import AdaptiveBatcher
from surgtwin.models.runtime.device import Placement, to_numpy
from surgtwin.models.runtime.pretrained import load_pretrained


class VisionLanguage:
    """Embeds images and texts in one space, with a transformers model such as CLIP or SigLIP."""

    def __init__(self, folder: Path, placement: Placement) -> None:
        self.placement, self.batches = placement, AdaptiveBatcher(placement.device)
        self._folder = folder
        self._model = load_pretrained(AutoModel, folder).to(placement.device, placement.dtype)
        if not hasattr(self._model, "get_text_features"):
            raise ModelError("[embeddings] model must embed both pictures and text, as CLIP and SigLIP do.")
        self._processor = AutoImageProcessor.from_pretrained(folder)

    @torch.inference_mode()
    def embed_pictures(self, pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return a unit vector for each (height, width, 3) uint8 image."""
        images = [torch.tensor(rgb).permute(2, 0, 1) for rgb in pictures]
        pixels = self._processor(images, input_data_format="channels_first").pixel_values
        batch = self.placement.send(torch.stack(list(pixels))).to(self.placement.dtype)
        return list(
            to_numpy(F.normalize(self._model.get_image_features(pixel_values=batch).pooler_output.float()))
        )

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return (texts, width) unit vectors."""
        # SigLIP reads its sentence off the last position, so the padding must be as in its training.
        tokens = self._tokenizer(list(texts), padding="max_length", truncation=True, return_tensors="pt")
        embeddings = self._model.get_text_features(**tokens.to(self.placement.device)).pooler_output
        return to_numpy(F.normalize(embeddings.float()))

    @cached_property
    def _tokenizer(self) -> Any:
        return AutoTokenizer.from_pretrained(self._folder)
