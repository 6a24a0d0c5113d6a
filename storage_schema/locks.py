"""Locks across processes and machines, which the system frees when their holder dies."""

import errno
from pathlib import Path
from typing import Any

from filelock import AcquireReturnProxy, BaseFileLock, UnixFileLock

from surgtwin.storage_schema import StoreError

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def file_lock(path: Path) -> BaseFileLock:
    """Return a lock on `path`. Taking it raises `StoreError` where the file system has no `flock`.

    filelock would otherwise use the file's existence as the lock, and a dead machine's would stay for good.
    """
    return _SystemLock(path, fallback_to_soft=False)


class _SystemLock(UnixFileLock):
    def acquire(self, *arguments: Any, **options: Any) -> AcquireReturnProxy:
        try:
            return super().acquire(*arguments, **options)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            raise StoreError(
                f"Files in {Path(self.lock_file).parent} cannot be locked ({error.strerror}), so two runs "
                "could damage each other's results. Mount the file system with locks (`-o flock` on Lustre), "
                "or move the study to one that has them."
            ) from None
