"""What a worker is sent, and what it sends back.

Prefect and Dask log the arguments and the errors of tasks, and Prefect keeps them. Paths and messages name
files, and files may be named after patients. So both are wrapped in objects that print no such text.
"""

import errno
import pickle
import traceback
from functools import partial
from typing import Self

from surgtwin.flows.damage import noting_damage
from surgtwin.inputs import InputError, SettingsError
from surgtwin.inputs.user_code import user_fault
from surgtwin.models import ModelError
from surgtwin.models.runtime.gpus import GpuError
from surgtwin.stages.base.runner import Job, compute
from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.store import Store

_CAUSES = {
    SettingsError: "the settings are wrong",
    InputError: "one of the study's files cannot be used",
    ModelError: "a model cannot be loaded",
    StoreError: "the store cannot be used",
}


class Failure(Exception):
    """Carries an error through Prefect and Dask without showing its message.

    It prints its `cause`, which anyone may read. The `reason` and the `trace` stay in the study.
    """

    def __init__(self, cause: str, reason: str, trace: str = "", stops_all: bool = False) -> None:
        super().__init__(cause)
        self.cause, self.reason, self.trace, self.stops_all = cause, reason, trace, stops_all

    def __reduce__(self) -> tuple[type, tuple[str, str, str, bool]]:
        return Failure, (self.cause, self.reason, self.trace, self.stops_all)

    @classmethod
    def of(cls, error: Exception) -> Self:
        """Return the failure for an error. A full disk or an unusable GPU stops the whole run."""
        trace = "".join(traceback.format_exception(error))
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            remedy = "Free some space, perhaps with `surgtwin gc`. The next run carries on."
            return cls("the disk is full", f"The disk is full. {remedy}", trace, stops_all=True)
        if isinstance(error, GpuError):
            return cls("a GPU cannot be used", str(error), trace, stops_all=True)
        if cause := next((cause for kind, cause in _CAUSES.items() if isinstance(error, kind)), None):
            return cls(cause, str(error), trace)
        return cls(type(error).__name__, user_fault(error) or f"{type(error).__name__}: {error}", trace)


class TaskPayload:
    """Holds the job that is sent to a worker. It prints only its title, which names no file."""

    def __init__(self, title: str, store: Store, job: Job, topic: str, number: int) -> None:
        self.title, self._store, self._topic, self._number = title, store, topic, number
        # Unpacking a job may run the user's file. If that fails, it must fail the task and not the worker.
        self._job = pickle.dumps(job)

    def __repr__(self) -> str:
        return self.title

    def run(self) -> None:
        """Compute the job on a worker, and raise any error as a `Failure`.

        Its events say that it has `begun`, that it `waits` for a lock, or its `rows`.
        """
        from distributed import get_worker

        def report(*event: object) -> None:
            get_worker().log_event(self._topic, (self._number, *event))

        try:
            report("begun")
            job = pickle.loads(self._job)
            with noting_damage(self._store, job):
                compute(self._store, job, partial(report, "rows"), on_wait=partial(report, "waits"))
            return
        except Exception as error:
            failure = Failure.of(error)
        raise failure  # Outside the handler, so that the first error is not chained to it.
