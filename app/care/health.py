"""`surgtwin verify`: every byte of every result against its manifest."""

from collections import defaultdict
from collections.abc import Collection

from surgtwin.flows.progress import Display
from surgtwin.storage_schema.keys import Address
from surgtwin.storage_schema.manifest import verify
from surgtwin.storage_schema.store import Store


def listings(store: Store, without: Collection[str] = ()) -> tuple[dict[Address, set[str]], list[str]]:
    """The videos under which each result is listed, and a sentence for each index that cannot be read."""
    listed, unreadable = defaultdict(set), []
    for each in (each for each in store.with_experiments() if each.experiment not in without):
        for video in (None, *each.videos()):
            for address in (index := each.index(video)).values():
                listed[address].add(video or "the study")
            if not index and (file := each.index_file(video)).exists():
                unreadable.append(f"store/{file.relative_to(store.root)} cannot be read.")
    return dict(listed), unreadable


def verify_store(store: Store) -> tuple[int, list[str]]:
    """The number of results, and a sentence for each fault."""
    listed, faults = listings(store)
    results = sorted({*store.results(), *listed}, key=lambda address: address.path)
    with Display(1) as display:
        display.start("verify")
        for done, address in enumerate(results):
            display.advance("verify", done, len(results))
            if problem := verify(store.path(address)):
                whose = ", ".join(sorted(listed.get(address, ["no video"]))[:3])
                faults.append(f"{address.stage} of {whose} is damaged: {problem} (store/{address.path}).")
    return len(results), faults
