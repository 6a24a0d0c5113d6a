"""A study whose model has planted neurons, with the real tracker and encoders behind it."""

import numpy as np
import pandas as pd
import torch

from support import new_study, work_through
from surgtwin.demo.files import write_operation
from surgtwin.demo.operation import Operation
from surgtwin.demo.phantom import Phantom
from surgtwin.inputs.card_fields import Calibration, InputShape
from surgtwin.inputs.cards import PhaseCard
from surgtwin.inputs.settings import Procedure
from surgtwin.inputs.study import Experiment
from surgtwin.models.phase.user_module import UserNetwork
from surgtwin.models.runtime.weight_files import serialised
from surgtwin.stages.base.context import Context
from surgtwin.stages.base.model_checks import input_signature
from surgtwin.stages.base.registry import load_study
from surgtwin.training.registry import put_model, weights_name

ODD = "<b>c & d"
SETTINGS = f"""
features.folder = 'own'
privacy.show_names = true
phase.model = 'planted'
models.planted = 'planted.py:Planted'
split = {{train = ['a', 'b'], test = ['{ODD}']}}
[concepts]
set = 'words'
sequence_frames = 1
sentence_encoder = 'sentence-transformers/all-MiniLM-L6-v2'
"""
PLANTED = "import torch\nclass Planted(torch.nn.Identity): pass"


def plant(root, name, hook_means):
    """Neuron 0 is the hook, and neuron 1 the clipper, which means clipping. Otherwise it says preparation."""
    shape, context = InputShape(7, feature=2), Context(load_study(root))
    network = UserNetwork(root / "planted.py", "Planted", shape).requires_grad_(False)
    network.head.weight.zero_()[[hook_means, 2], [0, 1]] = 5
    network.head.bias.copy_(torch.eye(7)[0])
    weights = serialised(network.state_dict())
    card = PhaseCard(
        weights=weights_name(weights),
        architecture={"network": "own", "name": "planted"},
        reads=["features"],
        shape=shape,
        phases=Procedure().phases,
        inputs=input_signature(context, ["features"]),
        train={video: context.content(video) for video in "ab"},
        calibration=Calibration(1, 0, "val", 1),
    )
    put_model(root / "models" / name, card, weights, context.store.digests)


def make_study(root):
    new_study(root, SETTINGS)
    (root / "own").mkdir()
    (root / "planted.py").write_text(PLANTED)
    phase = np.repeat(range(7), 3)
    tools = pd.DataFrame({"Hook": np.isin(phase, [1, 3]), "Clipper": phase == 2}, range(0, 84, 4)).astype(int)
    for seed, name in enumerate(["a", "b", ODD], 1):
        write_operation(root, name, Phantom(Operation(seed, (3, 3)), 320, 180))
        prompts = pd.read_csv(file := root / f"prompts/{name}.csv")
        prompts[prompts["instance"].isin(["hook", "clipper"])].to_csv(file, index=False)
        tools.to_csv(root / f"labels/{name}-tool.txt", sep="\t", index_label="Frame")
        np.save(root / f"own/{name}.npy", tools.to_numpy())
    plant(root, "planted", hook_means=1)
    plant(root, "rival", hook_means=3)
    work_through(root, ["explanation", "outside", "redaction"])
    work_through(root, ["explanation"], experiment=Experiment("rival", "rival"))
    return root
