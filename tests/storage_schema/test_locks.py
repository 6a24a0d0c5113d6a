import errno
import fcntl
import os

import pytest
from filelock import Timeout

from surgtwin.storage_schema import StoreError
from surgtwin.storage_schema.locks import file_lock
from surgtwin.storage_schema.store import Store


def test_a_lock_has_one_holder_at_a_time(tmp_path):
    with file_lock(path := tmp_path / "locks/a.lock"), pytest.raises(Timeout):
        file_lock(path).acquire(blocking=False)
    with file_lock(path).acquire(blocking=False) as lock:
        assert lock.is_locked


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock_is_refused(tmp_path, monkeypatch, code):
    def stand_in_for_lustre(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", stand_in_for_lustre)
    for holding in (file_lock(tmp_path / "a.lock"), Store(tmp_path).in_use()):
        with pytest.raises(StoreError, match=r"cannot be locked .*`-o flock`"), holding:
            pass
