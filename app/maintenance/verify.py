"""`surgtwin verify`: every byte of every result and every model against what was written."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from surgtwin.flows.progress import ProgressDisplay
from surgtwin.inputs import InputError
from surgtwin.inputs.cards import cards_in
from surgtwin.inputs.study import StudyFolder
from surgtwin.stages.base.weights import verify_weights
from surgtwin.storage_schema.keys import Address
from surgtwin.storage_schema.manifest import verify
from surgtwin.storage_schema.store import Store


class Health(NamedTuple):
    """Holds what `verify` found."""

    results: int
    """How many were read."""
    models: list[str]
    """The trained models that are whole."""
    faults: list[str]


def verify_study(study: StudyFolder) -> Health:
    """Read all results and weights. Whatever is found damaged is refused from then on."""
    count, problems = verify_store(study.store)
    if problems:
        problems.append(
            "`surgtwin run` computes again those that are needed, and `surgtwin gc` frees the others."
        )
    models = []
    for folder, kind in cards_in(study):
        try:
            kind.read_whole(folder, study.store.digests, afresh=True)
            models.append(folder.name)
        except InputError as error:
            problems.append(str(error))
    return Health(count, models, problems + verify_weights(study.root, study.store))


def listings(store: Store, without: Collection[str] = ()) -> tuple[dict[Address, set[str]], list[str]]:
    """Return the videos under which each result is listed, and a sentence for each unreadable index."""
    listed, unreadable = defaultdict(set), []
    for each in (each for each in store.with_experiments() if each.experiment not in without):
        for video in (None, *each.videos()):
            for address in (index := each.index(video)).values():
                listed[address].add(video or "the study")
            if not index and (file := each.index_file(video)).exists():
                unreadable.append(f"store/{file.relative_to(store.root)} cannot be read.")
    return dict(listed), unreadable


def verify_store(store: Store) -> tuple[int, list[str]]:
    """Check every result's bytes. Return the number of results, and a sentence for each problem."""
    listed, problems = listings(store)
    results = sorted({*store.results(), *listed}, key=lambda address: address.path)
    with ProgressDisplay(1) as display:
        display.start("verify")
        for done, address in enumerate(results):
            display.advance("verify", done, len(results))
            if problem := verify(store.path(address)):
                whose = ", ".join(sorted(listed.get(address, ["no video"]))[:3])
                problems.append(f"{address.stage} of {whose} is damaged: {problem} (store/{address.path}).")
    return len(results), problems
