"""`surgtwin evaluate --twin`: a lab's check of its twins against its own tool labels and masks."""

from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from surgtwin.evaluation.comparison import Part, check_prompter_fair, prompting_note, videos_of
from surgtwin.evaluation.twin.tables import PresenceCounts, TwinTables
from surgtwin.evaluation.twin.truth import DrawnMasks
from surgtwin.flows.results import ResultSet
from surgtwin.inputs import InputError
from surgtwin.inputs.labels.rows import ToolLabels
from surgtwin.inputs.study import StudyFolder
from surgtwin.methods.tracking.sides import categories, categories_in_view
from surgtwin.stages.base.context import Context
from surgtwin.training.split import read_tool_labels


def measure_twin(study: StudyFolder, part: Part, drawn: DrawnMasks) -> TwinTables:
    """Score the twins of the split's videos, first computing them. With no split, it scores every video."""
    context, split = Context(study), study.settings.split
    chosen = videos_of(context, part) if split.train or split.val or split.test else study.videos
    videos = [video for video in chosen if video in drawn.by_video or study.tools_file(video).exists()]
    if not videos:
        raise InputError(
            "There is nothing to score the twins against. Put tool labels in labels/NAME-tool.txt, or give "
            "--masks with images that are named after the videos."
        )
    check_prompter_fair(context, videos)
    tools = read_tool_labels(context, [video for video in videos if study.tools_file(video).exists()])
    results = ResultSet.compute(study, ["masks"], videos).require_complete("Some videos have no twin.")
    masks = {video: results.open(video)["masks"] for video in videos}
    counts = [each for video in tools for each in _presence(video, masks[video], tools[video])]
    scores = [each for video in videos for each in drawn.scores(video, masks[video])]
    if not counts and not scores:
        raise InputError("No tool label names an instance, and no mask lies on a frame that was sampled.")
    return TwinTables(counts, scores, list(_notes(context, videos, len(chosen) - len(videos), drawn)))


def _presence(video: str, masks: xr.Dataset, tools: ToolLabels) -> Iterator[PresenceCounts]:
    instances, frames = masks["instance"].to_numpy().tolist(), masks["source_frame"].to_numpy()
    is_labelled, members = tools.covers(frames), categories(instances)
    present = masks["present"].to_numpy()[is_labelled]
    for name, labelled in categories_in_view(tools, instances, frames[is_labelled]).items():
        found = present[:, np.isin(instances, list(members[name]))].any(1)
        yield PresenceCounts(video, name, *(int(each.sum()) for each in (labelled, found, labelled & found)))


def _notes(context: Context, videos: Sequence[str], without_truth: int, drawn: DrawnMasks) -> Iterator[str]:
    yield f"Videos scored: {len(videos)}. {prompting_note(context, videos)}"
    if without_truth:
        yield f"Videos with neither tool labels nor masks: {without_truth}."
    if elsewhere := sum(len(each) for video, each in drawn.by_video.items() if video not in videos):
        yield f"Images that are of none of these videos: {elsewhere}."
    if drawn.unsampled:
        yield f"Images that lie between the sampled frames, and are not scored: {drawn.unsampled}."
    if drawn.unknown_classes:
        yield f"Classes that match no instance, and are not scored: {', '.join(drawn.unknown_classes)}."
    yield from drawn.skipped
