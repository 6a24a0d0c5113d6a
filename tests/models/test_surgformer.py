import pytest
import torch

from support import scrambled
from surgtwin.models.phase.dt_former import DTFormerArchitecture
from surgtwin.models.phase.surgformer import Surgformer, TransformerBlock


@pytest.mark.parametrize(("kca", "parameters"), [(False, 177_967_111), (True, 177_985_543)])
def test_the_published_size_has_the_published_parameters(kca, parameters):
    with torch.device("meta"):
        weights = Surgformer(DTFormerArchitecture(kca=kca), channels=3, phases=7).state_dict()
    assert sum(weight.numel() for weight in weights.values()) == parameters
    assert weights["blocks.11.temporal_attn.qkv_8.weight"].shape == (2304, 768)


@pytest.mark.parametrize("kca", [False, True])
def test_a_block_equals_the_description_written_out_in_loops(kca):
    torch.manual_seed(0)
    block = scrambled(TransformerBlock(8, heads=2, drop_path=0.1, kca=kca))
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
    u = block.norm_cls(outputs[:, 0]) if kca else outputs[:, 0]
    weights = torch.stack([u[-1] @ each for each in u]).softmax(0) if kca else torch.full([16], 1 / 16)
    cls, x = cls + weights @ u, x + outputs[:, 1:]

    torch.testing.assert_close(actual_cls[0], cls + block.mlp(block.norm2(cls)))
    torch.testing.assert_close(actual[0], x + block.mlp(block.norm2(x)))
