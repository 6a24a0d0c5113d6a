"""Loads a transformers model from a folder, whole or not at all."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from surgtwin.models import ModelError

# Its warnings are about old keys in the makers' own files. What matters is checked below.
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load_pretrained(architecture: Any, folder: Path, **options: Any) -> Any:
    """Load a transformers model, frozen, in float32 on the CPU.

    Raise if weights are missing, which transformers would fill at random.
    """
    try:
        model, report = architecture.from_pretrained(
            folder,
            dtype=torch.float32,
            use_safetensors=True,
            use_kernels=False,  # It would fetch compiled layers from the hub, and run them.
            output_loading_info=True,
            **options,
        )
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        raise ModelError(f"The model in {folder} cannot be loaded: {error}") from error
    if missing := sorted(report["missing_keys"]):
        raise ModelError(
            f"{folder} lacks {len(missing)} weights of a {type(model).__name__}, such as {missing[0]}."
        )
    return model.eval().requires_grad_(False)
