"""`surgtwin evaluate`: chooses what is measured, and writes its tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from surgtwin.arguments import one_of, within
from surgtwin.evaluation import comparison
from surgtwin.evaluation.explanations.audit import ExplanationAudits
from surgtwin.evaluation.folds.tables import FoldTables
from surgtwin.evaluation.robustness.conditions import grid
from surgtwin.evaluation.robustness.measure import measure
from surgtwin.evaluation.robustness.tables import RobustnessTables
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.evaluation.scoring.tables import ScoreTables
from surgtwin.evaluation.twin.measure import measure_twin
from surgtwin.evaluation.twin.tables import TwinTables
from surgtwin.evaluation.twin.truth import DrawnMasks
from surgtwin.inputs import SettingsError
from surgtwin.inputs.study import StudyFolder
from surgtwin.methods.imaging.corruptions import SEVERITIES
from surgtwin.outputs.folder import OutputFolder

Evaluation = ScoreTables | RobustnessTables | ExplanationAudits | TwinTables | FoldTables
"""Each has `figures`, `caption`, `notes`, `problems` and `as_json`."""


def evaluate(
    study: StudyFolder,
    models: Sequence[str],
    split: comparison.Part,
    protocol: Protocol,
    folder: Path,
    *,
    explanations: bool,
    robustness: bool,
    twin: DrawnMasks | None,
    corruptions: Sequence[str],
    severities: Sequence[int],
    first: int | None,
    folds: Mapping[str, Any] | None,
) -> Evaluation:
    """Score the models, their robustness or explanations, or the twin. Write the tables to `folder`.

    `folds` has the fields of a `CrossValidation`.
    """
    robustness = robustness or bool(corruptions or severities or first)
    if explanations + robustness + bool(twin) + bool(folds) > 1:
        raise SettingsError("Ask for --explanations, --robustness, --twin or --folds, one at a time.")
    if folds:
        from surgtwin.evaluation.folds.measure import CrossValidation, cross_validate  # It imports torch.

        validated = cross_validate(study, models, CrossValidation(**folds), protocol)
        OutputFolder(folder, "folds", study.store).replace(validated.files())
        return validated
    if twin:
        checked = measure_twin(study, split, twin)
        OutputFolder(folder, "twin", study.store).replace(checked.files())
        return checked
    if explanations:
        audits = comparison.audit(study, models or [study.settings.phase.model], split)
        for audit in audits.audits:
            OutputFolder(folder, audit.stem, study.store).replace(audit.files())
        return audits
    if robustness:
        within("first", first, 1, 10**6)
        chosen = grid(corruptions, [one_of("severity", each, *SEVERITIES) for each in severities])
        measured = measure(study, models, split, protocol, chosen, first)
        OutputFolder(folder, "robustness", study.store).replace(measured.files())
        return measured
    scores = comparison.evaluate(study, models, split, protocol)
    OutputFolder(folder, "scores", study.store).replace(scores.files(by_model=True))
    return scores
