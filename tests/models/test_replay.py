"""A stand-in for a CUDA graph: it notes torch's operations, and repeats them on the same tensors."""

from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from surgtwin.models.runtime.device import Placement
from surgtwin.models.runtime.replay import Replayed

CUDA = torch.device("cuda")


class Graph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation in (
            torch.ops.aten._local_scalar_dense.default,
            torch.ops.aten.item.default,
            torch.ops.aten.lift_fresh.default,
        ):
            raise RuntimeError("operation not permitted when stream is capturing")
        result = operation(*arguments, **options or {})
        self.operations.append((operation, arguments, options or {}, result))
        return result

    def replay(self):
        Graph.replays += 1
        for operation, arguments, options, result in self.operations:
            for old, new in zip(
                tree_leaves(result), tree_leaves(operation(*arguments, **options)), strict=True
            ):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)

    def pool(self):
        return None


@pytest.fixture(autouse=True)
def graphs(monkeypatch):
    @contextmanager
    def capturing(graph, pool, capture_error_mode):
        with graph:
            yield

    monkeypatch.setattr(Graph, "replays", 0)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", capturing)


def test_a_replay_reads_new_inputs_and_leaves_earlier_outputs_alone():
    step = Replayed(lambda x, negates: [-x if negates else 2 * x], CUDA)
    calls = [(n, length, negates) for n in range(6) for length in (1, 3) for negates in (True, False)]
    results = [step(torch.full((length,), n), negates) for n, length, negates in calls]
    assert [each.tolist() for (each,) in results] == [
        [-n if minus else 2 * n] * length for n, length, minus in calls
    ]
    assert Graph.replays == 4 * 4


@pytest.mark.parametrize("fault", ["waits", "differs"])
def test_a_step_that_cannot_be_recorded_is_called_instead(fault, monkeypatch):
    monkeypatch.setattr(Graph, "replay", lambda graph: graph.operations[-1][-1].zero_())
    step = Replayed(lambda x: [x * (x.sum().item() if fault == "waits" else x)], CUDA)
    with pytest.warns(match="without a CUDA graph") as warned:
        assert [step(torch.tensor(n))[0].item() for n in range(6)] == [n * n for n in range(6)]
    assert len(warned) == 1


@pytest.mark.filterwarnings("error")
def test_the_trackers_steps_can_be_recorded_and_replay_to_the_same_masks(sam_folder, real_frames):
    from surgtwin.methods.tracking.prompts import Prompt, PromptedImage
    from surgtwin.methods.tracking.tracker import Tracker
    from surgtwin.models.sam2.network import Sam2
    from surgtwin.models.sam2.profile import Profile
    from surgtwin.models.sam2.segmenter import Sam2Segmenter

    def tokens():
        images = [
            PromptedImage(rgb, n, {n % 2: Prompt(((0.6 + 0.1 * (n % 2), 0.3 + 0.02 * n),))} if n < 6 else {})
            for n, rgb in enumerate(real_frames[:11])
        ]
        return [frame.token.tolist() for frame in Tracker(Sam2Segmenter(network), 2).track(images)]

    network = Sam2.load(
        sam_folder, Profile((128, 192), (2, 2, 2)), Placement(torch.device("cpu"), torch.float32)
    )
    expected = tokens()
    for step in (network._segmenting, network._following, network._memorising):
        step._records = True
    assert tokens() == expected
    assert Graph.replays > 20
