"""Gives each free worker its next step, until none is left.

A step is tied to one worker and is that worker's only task. Dask blames a death on every task that was
assigned to the worker, and would let a video that crashes one go round all the others.
"""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, Protocol

from surgtwin.flows.plan import Step
from surgtwin.flows.progress import ProgressDisplay
from surgtwin.flows.scheduling.payload import Failure, TaskPayload
from surgtwin.flows.scheduling.task_queue import TaskQueue
from surgtwin.flows.scheduling.worker_pool import Worker, WorkerPool
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.store import Store

_PATIENCE_S = 30
_MOST_DEATHS = 3
"""In a row, with no block finished between them."""


class Submitter(Protocol):
    """Sends steps to Dask workers, and collects their answers."""

    def send(self, step: Step, payload: TaskPayload, worker: str) -> Any:
        """Submit a step to the worker at this address, and return a Dask future."""

    def receive(self, step: Step, future: Any) -> bool:
        """Return whether a step's task ran to its end. Raise whatever it raised."""

    def mark_crashed(self, step: Step) -> None:
        """Record that a step's worker has died."""


@dataclass
class RunOutcome:
    """Holds the steps that a run finished, those that failed, and those it skipped after a failure."""

    done: list[Step] = field(default_factory=list)
    failed: dict[Step, Failure] = field(default_factory=dict)
    skipped: list[Step] = field(default_factory=list)
    stopped: Failure | None = None
    """What ended the run early, through no video's fault."""


class Dispatcher:
    """Gives each free worker its next step, records how the step ends, and retries it if the worker dies."""

    def __init__(
        self,
        queue: TaskQueue,
        pool: WorkerPool,
        submitter: Submitter,
        store: Store,
        displays: dict[ProgressDisplay, Callable[[Step], str]],
        on_finish: Callable[[Step], None] = lambda step: None,
    ) -> None:
        """Each display comes with what it calls a step. `on_finish` gets each step that ends."""
        self._queue, self._pool, self._submitter, self._store = queue, pool, submitter, store
        self._displays, self._on_finish = displays, on_finish
        self.topic = f"surgtwin-{uuid.uuid4().hex}"
        self._outcome = RunOutcome()
        self._running: dict[Worker, tuple[Step, Any]] = {}
        self._sent: list[Step] = []
        self._events = SimpleQueue[tuple[Any, ...]]()
        self._queued_since: dict[Step, float] = {}
        self._rows: dict[Step, int] = {}
        self._deaths: dict[Step, list[int]] = {}

    def on_event(self, event: tuple[float, tuple[Any, ...]]) -> None:
        """Queue an event that a worker has sent on `topic`. It is called in the client's thread."""
        self._events.put(event[1])

    def run(self) -> RunOutcome:
        """Dispatch steps until none is left or a failure stops the whole run, and return the outcome."""
        try:
            while self._running or (self._queue and not self._outcome.stopped):
                self._pool.refresh()
                self._collect_finished()
                if not self._outcome.stopped:
                    self._assign()
                if self._running or self._queue:
                    with suppress(Empty):
                        self._show(*self._events.get(timeout=0.5))
        except Failure as failure:
            self._outcome.stopped = failure
        return self._outcome

    def _assign(self) -> None:
        pool = self._pool
        for worker in (worker for worker in pool.fit if worker not in self._running):
            if step := self._queue.take(pool.kinds_for(worker), most_open=len(pool.fit) + 1):
                assert step.job
                try:
                    payload = TaskPayload(step.title, self._store, step.job, self.topic, len(self._sent))
                except Exception as error:  # A user's stage may hold something that cannot be sent.
                    self._fail(step, Failure.of(error))
                    continue
                self._sent.append(step)
                self._queued_since[step] = time.monotonic()
                for display, name in self._displays.items():
                    display.start(name(step))
                future = self._submitter.send(step, payload, worker.address)
                future.add_done_callback(lambda _: self._events.put(()))
                self._running[worker] = step, future

    def _collect_finished(self) -> None:
        for worker, (step, future) in list(self._running.items()):
            if future.done() or worker not in self._pool.fit:
                del self._running[worker]
                try:
                    self._collect(step, future)
                except Failure as failure:
                    self._fail(step, failure)
            elif time.monotonic() - self._queued_since.get(step, float("inf")) > _PATIENCE_S:
                del self._queued_since[step]
                self._say(step, f"waits for {worker.address}, which is busy with another run")

    def _collect(self, step: Step, future: Any) -> None:
        from distributed import KilledWorker

        try:
            if future.status in ("finished", "error") and self._submitter.receive(step, future):
                self._await_result(step)
        except Failure:
            raise
        except (TimeoutError, OSError, KilledWorker):  # Its answer died with the worker.
            pass
        except Exception as error:
            raise Failure.of(error) from None
        # The store is the only record of what is done, whatever became of the task.
        if not self._store.has(step.address):
            future.cancel()
            self._after_death(step)
            return
        try:
            step.publish(self._store)
        except OSError as error:
            raise Failure.of(error) from None
        self._queue.succeed(step)
        self._outcome.done.append(step)
        self._finish(step, "done")

    def _await_result(self, step: Step) -> None:
        """Wait until this machine sees the result that a worker has written.

        NFS remembers for a minute that a path was not there. Listing a folder makes it look again.
        """
        deadline = time.monotonic() + 2 * _PATIENCE_S
        while not self._store.has(step.address):
            if time.monotonic() > deadline:
                raise StoreError("Its worker has written the result, but this machine does not see it.")
            time.sleep(1)
            self._store.results()

    def _after_death(self, step: Step) -> None:
        self._pool.refresh(at_once=True)
        self._submitter.mark_crashed(step)
        (deaths := self._deaths.setdefault(step, [])).append(self._rows.get(step, 0))
        if deaths.count(deaths[-1]) >= _MOST_DEATHS:
            cause = "its worker died on every try"
            raise Failure(
                cause, f"{cause.capitalize()}, perhaps for lack of memory. The next run resumes it."
            )
        self._queue.put_back(step)
        self._say(step, "lost its worker, and is tried again")

    def _fail(self, step: Step, failure: Failure) -> None:
        if failure.stops_all:
            self._outcome.stopped = failure
            return
        with suppress(OSError):
            self._store.record_failure(step.address, failure.reason, failure.trace)
        self._outcome.failed[step] = failure
        self._finish(step, "failed")
        for skipped in self._queue.fail(step):
            self._outcome.skipped.append(skipped)
            self._finish(skipped, "skipped")

    def _finish(self, step: Step, how: str) -> None:
        for display, name in self._displays.items():
            display.finish(name(step), how)
        with suppress(OSError):  # The next step reports a disk that is full or gone.
            self._on_finish(step)

    def _say(self, step: Step, what: str) -> None:
        for display, name in self._displays.items():
            display.say(f"{name(step)} {what}")

    def _show(self, number: int | None = None, kind: str = "", *rows: int) -> None:
        if number is None:
            return
        self._queued_since.pop(step := self._sent[number], None)
        if kind == "waits":
            self._say(step, "waits for another run that is computing it")
        elif kind == "rows":
            self._rows[step] = rows[0]
            for display, name in self._displays.items():
                display.advance(name(step), *rows)
