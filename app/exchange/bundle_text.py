"""What a bundle is, in words for the people who hand it on and for those who get it."""

from collections.abc import Iterator

from surgtwin.exchange.bundle import Bundle, BundleScores, Pretrained
from surgtwin.inputs import neurons
from surgtwin.inputs.cards import PROMPTER

_HEADLINE = {"accuracy": "accuracy", "jaccard": "Jaccard index", "f1": "F1"}


def description(bundle: Bundle) -> str:
    """Return what a bundle holds, how well it did, what it needs, and the licences of what it learnt from."""
    manifest, has_prompter = bundle.manifest, PROMPTER in bundle.models
    lines = [
        f"This bundle holds the phase model {manifest.model}{' and a prompter' * has_prompter}. "
        f"It was written by {manifest.written_by}, a research tool and not a medical device.",
        _scores(manifest.scores),
        f"Its probabilities are calibrated on {_videos(manifest.calibrated_on)} of that site."
        if manifest.calibrated_on
        else "It is not calibrated, so it gives no probabilities until labelled videos calibrate it.",
    ]
    if not has_prompter:
        lines.append("It has no prompter, so a video gets a twin only from your own prompts.")
    if f"models/{manifest.model}/{neurons.FILE}" not in bundle.files:
        lines.append("It has no concepts of its neurons, so it gives reasons only with [concepts] probe.")
    for model, sources in manifest.learnt_from.items():
        lines += [
            "",
            f"{model} learnt from:",
            *(f"- {each.name}. Licence: {each.licence}." for each in sources),
        ]
    lines += ["", "It needs these pretrained weights, which it does not hold:"]
    lines += [" ".join(_weights(section, each)) for section, each in manifest.pretrained.items()]
    return "\n".join(lines) + "\n"


def place_of(section: str) -> str:
    """Return where a study looks for weights that a bundle needs, and that are not on the hub."""
    return f"./weights/{section}"


def stand_in_notice(section: str) -> str:
    """Return what results say of a stand-in. Its own words stay at its site, since they may name anything."""
    return f"The [{section}] model is not the real one."


def _scores(scores: BundleScores | None) -> str:
    if not scores:
        return "It has not been scored."
    figures, parts = scores.figures, []
    for name, title in _HEADLINE.items():
        if name in figures:
            low, high = figures.get(f"{name}_low"), figures.get(f"{name}_high")
            interval = "" if low is None or high is None else f" (95% interval {low:.1f}–{high:.1f})"
            parts.append(f"{title} {figures[name]:.1f}%{interval}")
    remarks = {
        "Those videos chose its epoch and calibrated it, so these are development figures.": scores.part
        == "val",
        f"Users' prompts were given on {scores.prompted} of them.": scores.prompted,
        f"The labels of {scores.from_predictions} of them began as predictions.": scores.from_predictions,
    }
    return " ".join(
        [
            f"On {_videos(scores.videos)} of the site that packed it: {', '.join(parts)}.",
            *(remark for remark, applies in remarks.items() if applies),
            "At another site it may do worse.",
        ]
    )


def _weights(section: str, weights: Pretrained) -> Iterator[str]:
    if weights.hub:
        yield f"- [{section}] {weights.hub.name}, at revision {weights.hub.revision[:12]}."
    else:
        yield f"- [{section}] The folder that its site used, with the digest {weights.digest}."
        yield f"Ask for a copy, and put it in the study as {place_of(section)}."
    if weights.is_stand_in:
        yield "It is a stand-in for the real model, and every result that rests on it says so."
    yield f"Licence: {weights.licence}."


def _videos(count: int) -> str:
    return f"{count} video{'s' * (count != 1)}"
