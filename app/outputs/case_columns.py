"""Which columns of `cases.csv` may be handed on.

The file can hold names, record numbers and dates of birth.
"""

import re
from collections.abc import Collection

from surgtwin.flows.progress import console
from surgtwin.inputs import SettingsError
from surgtwin.inputs.cases import CASES_FILE, read_cases
from surgtwin.inputs.study import StudyFolder
from surgtwin.inputs.text import choose, plain
from surgtwin.stages.outside import PrivacySettings

_OF_A_PATIENT = re.compile(
    r"nam|^nom|^pat|patient|birth|geb|naiss|dob|mrn|record|number|nr$|no$|id$|dat|note|comment|addr|zip|post|phone|initial"
)
_OF_A_GROUP = re.compile(r"(hospital|site|cent(re|er)|surgeon|operator|team|group|arm)(name|id)?")
_MOST_GROUPS, _LARGEST_QUANTITY = 20, 1000


def shown_columns(study: StudyFolder) -> dict[str, dict[str, str | float]]:
    """Return the columns that `[privacy] columns` names; or else groups and plain quantities."""
    columns, privacy = read_cases(study.root / CASES_FILE, study.videos), study.settings.of(PrivacySettings)
    columns.pop("alias", None)
    if privacy.columns is not None:
        try:
            return {
                name: columns[name]
                for name in (choose(f"column of {CASES_FILE}", each, columns) for each in privacy.columns)
            }
        except ValueError as problem:
            raise SettingsError(f"surgtwin.toml: [privacy] columns: {problem}") from None
    shown = {name: values for name, values in columns.items() if _is_harmless(name, values.values())}
    if withheld := [name for name, values in columns.items() if values and name not in shown]:
        console.print(
            f"These columns of {CASES_FILE} could identify a patient, and are left out: "
            f"{', '.join(withheld)}. "
            "[privacy] columns chooses them yourself."
        )
    return {name: values for name, values in shown.items() if values}


def _is_harmless(name: str, values: Collection[str | float]) -> bool:
    if _OF_A_GROUP.fullmatch(plain(name)):
        return True
    if _OF_A_PATIENT.search(plain(name)):
        return False
    if all(isinstance(each, float) and abs(each) < _LARGEST_QUANTITY for each in values):
        return True
    return len(set(values)) <= min(_MOST_GROUPS, len(values) - 1, (len(values) + 1) // 2)
