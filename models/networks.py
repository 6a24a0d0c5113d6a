"""From an architecture to its network, with random weights."""

from pathlib import Path

from surgtwin.models.architecture import (
    Architecture,
    ASFormerArchitecture,
    ClipArchitecture,
    Shape,
    TeCNOArchitecture,
    TwinArchitecture,
)
from surgtwin.models.asformer import ASFormer
from surgtwin.models.dt_former import DTFormer
from surgtwin.models.own_network import OwnNetwork
from surgtwin.models.phase_network import PhaseNetwork
from surgtwin.models.tecno import TeCNO
from surgtwin.models.twin_tcn import TwinTCN


def build(architecture: Architecture, shape: Shape, code: tuple[Path, str] | None = None) -> PhaseNetwork:
    """`code` is the file and the class of a user's own module."""
    match architecture:
        case ClipArchitecture():
            return DTFormer(architecture, shape)
        case TeCNOArchitecture():
            return TeCNO(architecture, shape)
        case ASFormerArchitecture():
            return ASFormer(architecture, shape)
        case TwinArchitecture():
            return TwinTCN(architecture, shape)
    assert code
    return OwnNetwork(*code, shape)
