"""`surgtwin evaluate`: chooses what is measured, and writes its tables."""

from collections.abc import Sequence
from pathlib import Path

from surgtwin.arguments import one_of, within
from surgtwin.evaluation import comparison
from surgtwin.evaluation.explanations.audit import ExplanationAudits
from surgtwin.evaluation.robustness.conditions import grid
from surgtwin.evaluation.robustness.measure import measure
from surgtwin.evaluation.robustness.tables import RobustnessTables
from surgtwin.evaluation.scoring.protocol import Protocol
from surgtwin.evaluation.scoring.tables import ScoreTables
from surgtwin.inputs import SettingsError
from surgtwin.inputs.study import StudyFolder
from surgtwin.methods.imaging.corruptions import SEVERITIES
from surgtwin.outputs.folder import OutputFolder

Evaluation = ScoreTables | RobustnessTables | ExplanationAudits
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
    corruptions: Sequence[str],
    severities: Sequence[int],
    first: int | None,
) -> Evaluation:
    """Score the models, or test their robustness or their explanations, and write the tables to `folder`."""
    robustness = robustness or bool(corruptions or severities or first)
    if explanations and robustness:
        raise SettingsError("Ask for --explanations or for --robustness, one at a time.")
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
