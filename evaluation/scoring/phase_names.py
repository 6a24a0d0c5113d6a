"""Which phases files of truth and predictions speak of, and in what order."""

from collections.abc import Sequence

from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.label_formats import CHOLEC80, M2CAI16
from surgtwin.inputs.labels.rows import PhaseFile
from surgtwin.inputs.tables.phase_names import is_unlabelled
from surgtwin.inputs.text import nearest, plain

HOW_TO_NAME = "To use other phases, give --phase NAME for each, in their order."


def phases_in(truth: Sequence[PhaseFile], predicted: Sequence[PhaseFile], first_phase: int) -> Sequence[str]:
    """Return the names of the phases that the files use, in order.

    A typing error or a wrong count must meet an error, and never become one more phase.
    """
    true, found = (_spellings(files) for files in (truth, predicted))
    if not (true and found):
        raise InputError(f"The {'predictions' if true else 'files of truth'} give no phase at all.")
    names = [name for name in true if not name.isdecimal()] or [
        name for name in found if not name.isdecimal()
    ]
    if not names:
        return _numbers(sorted(map(int, true)), max(map(int, found)), first_phase)
    if 2 * sum(bool(nearest(name, M2CAI16, 0.85)) for name in names) > len(names):
        return M2CAI16 if plain(M2CAI16[0]) in map(plain, names) else CHOLEC80
    if any(name.isdecimal() for name in (*true, *found)):
        raise SettingsError(f"The files mix numbers with names whose order is not known. {HOW_TO_NAME}")
    return names


def _spellings(files: Sequence[PhaseFile]) -> list[str]:
    names = (name for file in files for name in file.spellings if not is_unlabelled(name, ()))
    return list({plain(name): name for name in names}.values())


def _numbers(true: list[int], highest_predicted: int, first_phase: int) -> list[str]:
    """As many as occur. Predictions cannot add an eighth, and neither can truth from 1 to 7."""
    seventh = first_phase + len(CHOLEC80) - 1
    last = min(true[-1], seventh) if true[0] > first_phase and true[-1] <= len(CHOLEC80) else true[-1]
    return [str(n) for n in range(first_phase, max(last, min(highest_predicted, seventh)) + 1)]


def fits_cholec80(phases: Sequence[str]) -> bool:
    """Return whether these are Cholec80's phases in its order. Up to seven bare numbers are taken to be."""
    if all(name.isdecimal() for name in phases):
        return len(phases) <= len(CHOLEC80)
    return list(map(plain, phases)) == list(map(plain, CHOLEC80))
