"""The sets of videos that the models are tried on."""

from collections.abc import Sequence
from typing import NamedTuple

from surgtwin.inputs import SettingsError
from surgtwin.inputs.study import Experiment, StudyFolder
from surgtwin.inputs.text import unknown
from surgtwin.methods.imaging.corruptions import CHOLEC80_C, KINDS, SEVERITIES, Corruption

_ALL, _NONE = "all", "none"


class Condition(NamedTuple):
    """Describes one set of videos to score: clean, under a corruption, or a group from `[groups]`."""

    videos: tuple[str, ...]
    corruption: Corruption | None = None
    group: str | None = None

    def __str__(self) -> str:
        return self.group or str(self.corruption or "clean")

    def experiment(self, model: str) -> Experiment:
        """Return the experiment that holds a model's results under this condition."""
        return Experiment.of(model, self.corruption and str(self.corruption))


def grid(kinds: Sequence[str], severities: Sequence[int]) -> list[Corruption]:
    """Return each kind of corruption at each severity. The default is Cholec80-C at every severity."""
    known = (*KINDS, _ALL, _NONE)
    if problems := [unknown("corruption", kind, known) for kind in kinds if kind not in known]:
        raise SettingsError("\n".join(problems))
    chosen = [kind for kind in KINDS if kind in (kinds or [CHOLEC80_C]) or _ALL in kinds]
    return [
        Corruption(kind, severity) for kind in chosen for severity in sorted({*(severities or SEVERITIES)})
    ]


def groups(study: StudyFolder) -> list[Condition]:
    """Return a condition for each entry of `[groups]`. Raise if a pattern matches no video."""
    conditions = []
    for name, patterns in study.settings.groups.items():
        found = {pattern: study.matching(pattern) for pattern in patterns}
        if unmatched := [pattern for pattern, videos in found.items() if not videos]:
            raise SettingsError(
                f"surgtwin.toml: [groups] {name}: {unknown('video', unmatched[0], study.videos)}"
            )
        conditions.append(Condition(tuple(sorted(set().union(*found.values()))), group=name))
    return conditions
