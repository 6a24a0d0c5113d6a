"""How each dataset counts its frames and phases."""

from dataclasses import dataclass
from typing import Literal

FormatName = Literal["cholec80", "m2cai16", "autolaparo", "heichole", "multibypass140"]

CHOLEC80 = (
    "Preparation",
    "CalotTriangleDissection",
    "ClippingCutting",
    "GallbladderDissection",
    "GallbladderPackaging",
    "CleaningCoagulation",
    "GallbladderRetraction",
)
M2CAI16 = ("TrocarPlacement", *CHOLEC80)
AUTOLAPARO = (
    "Preparation",
    "DividingLigamentAndPeritoneum",
    "DividingUterineVesselsAndLigament",
    "TransectingTheVagina",
    "SpecimenRemoval",
    "Suturing",
    "Washing",
)
MULTIBYPASS140 = (
    "Preparation",
    "GastricPouchCreation",
    "OmentumDivision",
    "GastrojejunalAnastomosis",
    "AnastomosisTest",
    "JejunalSeparation",
    "ClosurePetersenSpace",
    "JejunojejunalAnastomosis",
    "ClosureMesentericDefect",
    "CleaningCoagulation",
    "Disassembling",
    "OtherIntervention",
)


@dataclass(frozen=True)
class Format:
    """Holds a dataset's phases, and how its label files number frames and phases."""

    phases: tuple[str, ...]
    fps: float | None = None
    """What the frame column counts in. None for the recording's own frames."""
    first_frame: int = 0
    first_phase: int | None = None
    """None where the dataset names its phases, so that numbers come from someone's conversion."""


FORMATS: dict[FormatName, Format] = {
    "cholec80": Format(CHOLEC80),
    "m2cai16": Format(M2CAI16),
    "autolaparo": Format(AUTOLAPARO, fps=1, first_frame=1, first_phase=1),
    "heichole": Format(CHOLEC80, first_phase=0),
    "multibypass140": Format(MULTIBYPASS140, first_phase=0),
}
