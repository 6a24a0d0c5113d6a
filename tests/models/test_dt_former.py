import numpy as np
import pytest
import torch

from surgtwin.models import surgx
from surgtwin.models.architecture import Architecture, TwinShape
from surgtwin.models.dt_former import DTFormer, Twin
from surgtwin.models.surgformer import Block, Surgformer

TINY = Architecture(width=16, depth=2, heads=2, side=32)


def scrambled(module):
    """With every weight random, also those that start at zero."""
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return module.eval().requires_grad_(False)


@pytest.fixture
def network():
    torch.manual_seed(0)
    return scrambled(DTFormer(TINY, TwinShape(3, 8, 6, 4), phases=7))


@pytest.fixture
def twin():
    torch.manual_seed(1)
    return Twin(
        torch.randint(4, (2, 16, 32, 32), dtype=torch.uint8),
        torch.rand(2, 16, 32, 32),
        torch.randn(2, 3, 8),
        torch.tensor([[True, False, True], [False, False, False]]),
        torch.randn(2, 4, 6),
        torch.randn(2, 4, 4),
    )


def test_the_backbone_at_the_published_size_has_the_published_parameters():
    with torch.device("meta"):
        weights = Surgformer(Architecture(), channels=3, phases=7).state_dict()
    assert sum(weight.numel() for weight in weights.values()) == 177_967_111
    assert weights["blocks.11.temporal_attn.qkv_8.weight"].shape == (2304, 768)


def test_a_block_equals_the_description_written_out_in_loops():
    torch.manual_seed(0)
    block = scrambled(Block(8, heads=2, drop_path=0.1))
    cls, x = torch.randn(8), torch.randn(16, 3, 8)
    actual_cls, actual = block(cls[None], x[None].clone())

    def attention(qkv, tokens):
        q, k, v = qkv(tokens).split(8, dim=1)
        return torch.cat([(q[:, h] @ k[:, h].T / 2).softmax(1) @ v[:, h] for h in (slice(4), slice(4, 8))], 1)

    hta = block.temporal_attn
    for position in range(3):
        tokens = block.temporal_norm1(x[:, position])
        a8, a16 = attention(hta.qkv_8, tokens[8:]), attention(hta.qkv_16, tokens)
        a8[4:] = (a8[4:] + hta.proj_4(attention(hta.qkv_4, tokens[12:]))) / 2
        a16[8:] = (a16[8:] + hta.proj_8(a8)) / 2
        x[:, position] += block.temporal_fc(hta.proj_16(a16))
    outputs = torch.stack(
        [
            block.attn.proj(attention(block.attn.qkv, block.norm1(torch.cat([cls[None], frame]))))
            for frame in x
        ]
    )
    cls, x = cls + outputs[:, 0].mean(0), x + outputs[:, 1:]

    torch.testing.assert_close(actual_cls[0], cls + block.mlp(block.norm2(cls)))
    torch.testing.assert_close(actual[0], x + block.mlp(block.norm2(x)))


def test_tokens_of_absent_instances_are_ignored_and_every_other_input_counts(network, twin):
    logits = network(twin)
    assert logits.isfinite().all()
    torch.testing.assert_close(
        network(twin._replace(mask_token=twin.mask_token + ~twin.present[..., None])), logits
    )
    for field in ("owner", "disparity", "mask_token", "encoder_token", "decoder_token"):
        assert not torch.allclose(
            network(twin._replace(**{field: 0 * getattr(twin, field)}))[0], logits[0]
        ), field


def test_a_contribution_is_what_the_logit_loses_when_its_neuron_is_silenced(network, twin):
    logits, units = network.read({name: value.numpy() for name, value in twin._asdict().items()})
    activation, classifier = surgx.neurons(units, network.classifier)
    predicted = logits.argmax(1)
    contribution = surgx.contributions(activation, classifier, predicted)
    assert activation.min() == 0
    for neuron in range(32):
        rest = activation * (np.arange(32) != neuron)
        ablated = network.backbone.classify(torch.tensor(rest[:, :16] - rest[:, 16:])).numpy()
        np.testing.assert_allclose((logits - ablated)[[0, 1], predicted], contribution[:, neuron], atol=1e-5)
