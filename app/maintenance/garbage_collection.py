"""`surgtwin gc`: frees what nothing refers to, and frames that can be decoded again."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from surgtwin.flows.frame_cache import FrameCache
from surgtwin.flows.plan import Plan, make_plan
from surgtwin.inputs.study import UNDER, StudyFolder
from surgtwin.maintenance.verify import listings
from surgtwin.stages.frames import Frames
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.durable import PARTIAL, remove
from surgtwin.storage_schema.keys import Address
from surgtwin.storage_schema.store import FORMER_NAMES, NOTES, PICTURES, Store


@dataclass(frozen=True)
class FreedSpace:
    """Says how much disk space `gc` freed, or would free in a dry run."""

    unused_bytes: int
    frames_bytes: int
    in_grace: int
    """The number of unreferenced results that are kept for now."""


def collect(
    study: StudyFolder,
    grace_days: float,
    *,
    evicts_frames: bool,
    dry_run: bool,
    drops_corrupted: bool = False,
) -> FreedSpace:
    """Remove the results that nothing has referred to for `grace_days`, and return the space freed.

    `evicts_frames` also removes frames that can be decoded again. `drops_corrupted` lets go of the results on
    corrupted videos.
    """
    with (store := study.store).alone():
        deadline = (now := time.time()) - grace_days * 86400
        plan = make_plan(study)
        ended = [each for each in store.with_experiments() if _has_ended(study, each, drops_corrupted)]
        listed, unreadable = listings(store, without={each.experiment or "" for each in ended})
        if unreadable:  # Its results would seem unused.
            raise StoreError(
                "\n".join([*unreadable, "Nothing was removed. Mend it with `surgtwin run`, or delete it."])
            )
        wanted = _with_inputs(store, {*listed, *(step.address for step in plan.steps.values() if step.job)})
        unused = [store.path(address) for address in store.results() if address.key not in wanted]
        released = {
            store.path(at) for each in ended for v in (None, *each.videos()) for at in each.index(v).values()
        }
        expired = [path for path in unused if (now if path in released else path.stat().st_mtime) <= deadline]
        garbage = [
            *expired,
            *(path for path in _leftovers(store, wanted) if _is_older(path, deadline)),
        ]
        frames = _spare_frames(plan) | _corrupted_frames(store, ended) if evicts_frames else set()
        freed = FreedSpace(_size(garbage), _size([*map(store.path, frames)]), len(unused) - len(expired))
        if not dry_run:
            for each in ended:
                for video in (None, *each.videos()):
                    each.set_index(video, [])
            for path in garbage:
                remove(path)
            store.evict(frames)
            FrameCache(study).trim()
    return freed


def _has_ended(study: StudyFolder, indexes: Store, drops_corrupted: bool) -> bool:
    """A model that has been deleted no longer holds its results."""
    if indexes.experiment is None or indexes.experiment == FORMER_NAMES:
        return False
    model, _, corruption = indexes.experiment.partition(UNDER)
    return not study.model_folder(model).exists() or (drops_corrupted and bool(corruption))


def _with_inputs(store: Store, roots: set[Address]) -> set[str]:
    """Return the keys of these results, and those of all that they were computed from."""
    by_key = {address.key: address for address in store.results()}
    wanted, unread = set[str](), [address.key for address in roots]
    while unread:
        if (key := unread.pop()) not in wanted:
            wanted.add(key)
            if key in by_key and (recipe := store.recipe(by_key[key])):
                unread += recipe.inputs.values()
    return wanted


def _leftovers(store: Store, wanted: set[str]) -> Iterator[Path]:
    for kind in NOTES:
        yield from (
            path for path in store.work.glob(f"{kind}/*/*") if path.name.rpartition("-")[2] not in wanted
        )
    yield from store.work.glob("training/*")
    yield from store.work.glob(f"evicted/*/*/{PICTURES}")
    for place in ("results", "results/*", "videos", "experiments", "work/*", "work/evicted/*/*/*"):
        yield from store.root.glob(f"{place}/.*{PARTIAL}")


def _spare_frames(plan: Plan) -> set[Address]:
    """Return the frames whose recording is there to give them back.

    Decoding is quick beside whatever reads them.
    """
    return {s.address for s in plan.steps.values() if s.id.stage == Frames.name and s.computed}


def _corrupted_frames(store: Store, ended: list[Store]) -> set[Address]:
    """Return the frames that a killed `evaluate --robustness` has left."""
    trials = (
        each for each in store.with_experiments() if UNDER in (each.experiment or "") and each not in ended
    )
    return {at for each in trials for video in each.videos() if (at := each.index(video).get(Frames.name))}


def _is_older(path: Path, deadline: float) -> bool:
    return all(each.stat().st_mtime < deadline for each in (path, *path.rglob("*")))


def _size(paths: list[Path]) -> int:
    return sum(file.stat().st_size for path in paths for file in (path, *path.rglob("*")) if file.is_file())
