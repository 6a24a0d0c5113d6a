"""The course of a phantom operation: which phase it is in, and where each organ and instrument is.

Positions are in half picture heights from the centre, with y downwards. Nearness runs from 0 to 1.
"""

import math
from dataclasses import dataclass

import numpy as np

from surgtwin.inputs.settings import Procedure

PHASES = Procedure().phases
INSTANCES = Procedure().instances


@dataclass(frozen=True)
class Capsule:
    """Describes a tapering capsule. Everything that moves is made of these."""

    instance: str
    material: str
    start: complex
    end: complex
    radii: tuple[float, float]
    nearness: tuple[float, float]


# Where each instrument comes in, and its shaft.
_PORTS = {
    "left_grasper": (-2.1 - 0.35j, "steel"),
    "top_grasper": (-0.5 - 1.7j, "steel"),
    "bipolar": (-2.0 + 0.8j, "blue"),
    "hook": (2.1 + 0.25j, "black"),
    "clipper": (1.9 + 0.95j, "steel"),
    "irrigator": (2.0 - 0.65j, "steel"),
}
# For each phase: where each instance in view works.
_LAYOUTS: tuple[dict[str, complex], ...] = (
    {"gallbladder": -0.35 - 0.12j, "left_grasper": -0.62 - 0.2j},
    {"gallbladder": -0.4 - 0.42j, "left_grasper": -0.66 - 0.5j, "hook": 0.42 + 0.5j},
    {"gallbladder": -0.42 - 0.4j, "left_grasper": -0.68 - 0.46j, "clipper": 0.4 + 0.5j},
    {"gallbladder": -0.62 - 0.2j, "left_grasper": -0.88 - 0.26j, "hook": 0.12 - 0.28j},
    {"gallbladder": -0.55 + 0.05j, "specimen_bag": 0.62 + 0.3j},
    {"bipolar": -0.35 + 0.0j, "irrigator": 0.15 - 0.2j},
    {"specimen_bag": 0.05 + 0.1j, "top_grasper": -0.12 - 0.42j},
)
_NECK = 0.28 + 0.42j
_SWAP_S = 0.45


class Operation:
    """Decides the phase and the layout of one phantom operation at each time. A seed varies both."""

    def __init__(self, seed: int, phase_s: tuple[int, int] = (4, 5)) -> None:
        """Each phase lasts a whole number of seconds within `phase_s`."""
        self.seed = seed
        random = np.random.default_rng(seed)
        lengths = random.integers(*phase_s, len(PHASES), endpoint=True)
        self.duration_s = int(lengths.sum())
        # Phases change half-way between two samples, so that each sample's truth is plain.
        self._changes = np.r_[0, lengths.cumsum()] - 0.5
        self._shift = complex(*random.uniform(-0.1, 0.1, 2))
        self._wander_offsets = {name: random.uniform(0, 2 * math.pi, 2) for name in (*INSTANCES, "camera")}
        self._organ_scale = random.uniform(0.9, 1.1)

    def phase(self, time_s: float) -> int:
        """Return the number of the true phase at a time."""
        return int(np.searchsorted(self._changes[1:-1], time_s, side="right"))

    def camera(self, time_s: float) -> complex:
        """Return how far the scene has drifted in the image, as x + iy."""
        return self._shift + 0.06 * self._wander("camera", 0.5 * time_s)

    def limbs(self, time_s: float) -> list[Capsule]:
        """Return the capsules that make up the instances in view at a time."""
        limbs = []
        for instance in _LAYOUTS[self.phase(time_s)]:
            at = self._position(instance, time_s)
            if instance == "gallbladder":
                neck = at + (_NECK - at) * (0.75 if self.phase(time_s) == 4 else 1)
                radii = (0.37 * self._organ_scale, 0.13)
                limbs.append(Capsule(instance, "gallbladder", at, neck, radii, (0.42, 0.36)))
            elif instance == "specimen_bag":
                limbs.append(
                    Capsule(instance, "bag", at - 0.1 - 0.3j, at + 0.08 + 0.2j, (0.25, 0.47), (0.56, 0.5))
                )
            else:
                limbs += _instrument(instance, at, opening=0.2 + 0.12 * math.sin(2.1 * time_s))
        return limbs

    def _position(self, instance: str, time_s: float) -> complex:
        """Near a change of phase an instance glides to its next place, or in or out of the picture."""
        phase = self.phase(time_s)
        place = _LAYOUTS[phase][instance]
        outside = _PORTS[instance][0] if instance in _PORTS else place + 2j
        for neighbour, change in ((phase - 1, self._changes[phase]), (phase + 1, self._changes[phase + 1])):
            closeness = max(0.0, 1 - abs(time_s - change) / _SWAP_S) ** 2
            if 0 <= neighbour < len(_LAYOUTS):
                there = _LAYOUTS[neighbour].get(instance)
                place += closeness * (outside - place if there is None else (there - place) / 2)
        held = "gallbladder" if instance == "left_grasper" else instance
        return place + 0.08 * self._wander(held, time_s)

    def _wander(self, name: str, time_s: float) -> complex:
        first, second = self._wander_offsets[name]
        return complex(math.sin(1.1 * time_s + first), math.sin(0.8 * time_s + second))


def _instrument(instance: str, tip: complex, opening: float) -> list[Capsule]:
    port, shaft = _PORTS[instance]
    forward = (tip - port) / (abs(tip - port) or 1)
    wrist = tip - 0.3 * forward
    radius = 0.115 if instance == "clipper" else 0.075

    def part(material: str, start: complex, end: complex, radii: tuple[float, float]) -> Capsule:
        return Capsule(instance, material, start, end, radii, (0.72, 0.68))

    limbs = [Capsule(instance, shaft, port, wrist, (2 * radius, radius), (0.96, 0.72))]
    if instance == "hook":
        knee = tip - 0.06 * forward
        return [
            *limbs,
            part("ceramic", wrist, wrist + 0.12 * forward, (0.07, 0.05)),
            part("steel", wrist + 0.12 * forward, knee, (0.028, 0.022)),
            part("steel", knee, knee + 0.1j * forward, (0.022, 0.018)),
        ]
    if instance == "irrigator":
        return [*limbs, part("steel", wrist, tip, (radius, 0.062))]
    jaws = (wrist + 0.32 * forward * complex(math.cos(turn), math.sin(turn)) for turn in (opening, -opening))
    return [*limbs, *(part("steel", wrist, jaw, (0.75 * radius, 0.028)) for jaw in jaws)]
