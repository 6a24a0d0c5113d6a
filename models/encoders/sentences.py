"""A sentence encoder, which knows what texts mean and has never seen a frame."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F
from transformers import AutoModel, AutoTokenizer

from surgtwin.models.runtime.device import to_numpy
from surgtwin.models.runtime.pretrained import load_pretrained


class SentenceEncoder:
    """Embeds texts as the mean of their tokens, as sentence-transformers' `all-` models do."""

    def __init__(self, folder: Path) -> None:
        self._model, self._tokenizer = (
            load_pretrained(AutoModel, folder),
            AutoTokenizer.from_pretrained(folder),
        )
        self._known: dict[str, np.ndarray] = {}

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return (texts, width) unit vectors."""
        new = sorted(set(texts) - self._known.keys(), key=lambda text: (len(text), text))
        for start in range(0, len(new), 32):
            tokens = self._tokenizer(
                batch := new[start : start + 32], padding=True, truncation=True, return_tensors="pt"
            )
            sums = (self._model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(1)
            self._known.update(zip(batch, to_numpy(F.normalize(sums)), strict=True))
        return np.array([self._known[text] for text in texts])
