"""Which of a study's videos its models learn from."""

from surgtwin.inputs.study import StudyFolder


def training_videos(study: StudyFolder) -> list[str]:
    """Return the videos that a phase model learns from.

    They are those of `[split] train`. If that is empty, they are all that have phase labels and are in
    neither `val` nor `test`.
    """
    return list(study.settings.split.train or filter(study.has_labels, free_videos(study)))


def free_videos(study: StudyFolder) -> list[str]:
    """Return the videos that are in neither `[split] val` nor `test`."""
    held_out = {*study.settings.split.val, *study.settings.split.test}
    return [video for video in study.videos if video not in held_out]
