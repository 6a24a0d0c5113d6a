"""The order of work: longest videos first, and only a few videos at a time."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping, Sequence

from surgtwin.flows.plan import Step


class TaskQueue:
    """Decides which step starts next: longest videos first, with only a few videos open at a time.

    A video is *open* from its first step until only steps that await a study-wide one are left.

    Decoding is far quicker than tracking. If any number could be open, frames would fill the disk before
    the first twin was finished.
    """

    def __init__(self, steps: Sequence[Step], lengths: Mapping[str, float]) -> None:
        """Each of `steps` comes after those that it needs."""
        self._steps = sorted(steps, key=lambda step: -lengths.get(step.id.video or "", float("inf")))
        self._place = {step: place for place, step in enumerate(self._steps)}
        self._lacks = {step: {each for each in step.upstream if each in self._place} for step in steps}
        self._readers: dict[Step, list[Step]] = defaultdict(list)
        self._early: set[Step] = set()
        firsts: dict[str | None, list[Step]] = defaultdict(list)
        for step in steps:
            for source in self._lacks[step]:
                self._readers[source].append(step)
            if step.id.video and self._early.issuperset(self._lacks[step]):
                self._early.add(step)
        for step in self._steps:
            if not self._lacks[step]:
                firsts[step.id.video].append(step)
        self._ready: dict[bool, list[int]] = {False: [], True: []}
        for step in firsts.pop(None, []):
            self.put_back(step)
        self._unopened = deque(firsts.values())
        self._left = Counter(step.id.video for step in self._early)
        self._open: set[str | None] = set()

    def __bool__(self) -> bool:
        """Whether any step is unfinished."""
        return bool(self._lacks)

    def take(self, uses_gpu: Collection[bool], most_open: int) -> Step | None:
        """Remove and return the first ready step whose stage's `uses_gpu` is among those given, or None.

        It first opens further videos, until `most_open` are open.
        """
        while self._unopened and len(self._open) < most_open:
            for step in self._unopened.popleft():
                self._open.add(step.id.video)
                self.put_back(step)
        if queues := [self._ready[kind] for kind in uses_gpu if self._ready[kind]]:
            return self._steps[heapq.heappop(min(queues, key=lambda queue: queue[0]))]
        return None

    def put_back(self, step: Step) -> None:
        """Queue a step as ready to start, for the first time or after its worker died."""
        assert step.job
        heapq.heappush(self._ready[step.job.stage.uses_gpu], self._place[step])

    def succeed(self, step: Step) -> None:
        """Mark a step as done, and queue the steps that were waiting only for it."""
        self._finish(step)
        for reader in self._readers[step]:
            if reader in self._lacks:
                self._lacks[reader].remove(step)
                if not self._lacks[reader]:
                    self.put_back(reader)

    def fail(self, step: Step) -> list[Step]:
        """Mark a step as failed, and return the steps that can now never start."""
        self._finish(step)
        skipped = []
        for reader in self._readers[step]:
            if reader in self._lacks:
                skipped += [reader, *self.fail(reader)]
        return skipped

    def _finish(self, step: Step) -> None:
        del self._lacks[step]
        self._left[step.id.video] -= step in self._early
        if not self._left[step.id.video]:
            self._open.discard(step.id.video)
