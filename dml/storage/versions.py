"""Notice that stored data is no longer what was opened, at a cost that does not grow with its size."""

import os
import socket
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple
from uuid import uuid4

SAMPLE_BYTES = 4096
_SECOND = 10**9
_ABSENT = FileNotFoundError, NotADirectoryError, IsADirectoryError


class Version(ABC):
    """Stored data as it was when it was opened. It is pickled to workers."""

    # Whether a check waits for a network.
    is_remote = False

    def __init__(self, what: str) -> None:
        self.what, self.token = what, uuid4().hex

    @abstractmethod
    def check(self) -> None:
        """Raise an `OSError` if the data has changed. If it has not, all earlier reads were of it."""

    def start_check(self, briefly: bool = False) -> Future[float]:
        """`check`, without waiting. It gives the `time.monotonic()` up to which it vouches for reads."""
        self.check()
        done: Future[float] = Future()
        done.set_result(time.monotonic())
        return done

    def finish_opening(self) -> None:
        """Wait until the version is known."""
        return

    @contextmanager
    def guarding(self, checks: "Checks | None" = None) -> Iterator[None]:
        """Around a read. A remote check is left to `checks`, if there are any."""
        if self.is_remote and checks is not None:
            checks.renew(self)
            yield
            checks.renew(self)
            return
        try:
            yield
        except Exception:
            # New data under old metadata fails in many ways, and none of them names the cause.
            if not self.is_remote:
                self.check()
            raise
        self.check()

    def changed(self) -> OSError:
        return OSError(f"{self.what} was changed or replaced after it was opened. Open it again.")

    def gone(self) -> OSError:
        return FileNotFoundError(
            f"{self.what} is gone: it was deleted, moved or replaced after it was opened, "
            "or this worker cannot see it."
        )


def check_all(versions: Iterable[Version]) -> None:
    """In one round trip."""
    for check in [version.start_check() for version in versions]:
        check.result()


class Checks:
    """One task's checks of remote data, which are under way together with its reads."""

    def __init__(self, left_to_client: frozenset[str] = frozenset()) -> None:
        """Versions with those tokens are checked once, when the whole pass has ended."""
        self._left_to_client = left_to_client
        self._latest: dict[Version, Future[float]] = {}

    def renew(self, version: Version) -> None:
        if version.token in self._left_to_client:
            return
        latest = self._latest.get(version)
        if latest is None or (latest.done() and latest.result() < time.monotonic()):
            self._latest[version] = version.start_check(briefly=True)

    def wait(self) -> None:
        for check in self._latest.values():
            check.result()


class _Stamp(NamedTuple):
    size: int
    modified: int
    # Copying and unpacking can set the time of modification back, but not this one.
    changed: int
    inode: int


class _Seen(NamedTuple):
    machine: tuple[str, int]
    stamps: list[_Stamp | None]
    # Whether the file system's clock had moved on, so that any later write alters a stamp.
    is_settled: bool
    # When, or None if the file system's clock is ahead of the machine's.
    time: int | None


class FileVersion(Version):
    """Known by the times of a few local files, of which the first must exist.

    Another machine may hold a true copy, with other times. There the files' sizes and both of their ends
    are compared, and from then on their own times.
    """

    def __init__(self, what: str, files: Sequence[str]) -> None:
        super().__init__(what)
        self._files = files
        self._seen = _seen([_stamp(file) for file in files])
        self._samples = [_sample(file) for file in files]

    def check(self) -> None:
        stamps, seen = [_stamp(file) for file in self._files], self._seen
        is_here = seen.machine == _machine()
        if is_here and seen.is_settled and stamps == seen.stamps:
            return
        if stamps[0] is None and seen.stamps[0] is not None:
            raise self.gone()
        now = _seen(stamps)
        # Some mounted stores give a file a new inode from time to time.
        if is_here and _without_inodes(stamps) != _without_inodes(seen.stamps):
            raise self.changed()
        if [_sample(file) for file in self._files] != self._samples:
            raise self.changed()
        self._seen = now._replace(time=seen.time) if is_here else now

    def check_part(self, status: os.stat_result) -> None:
        """Raise if another file of the data, which is being read anyway, was written after the opening."""
        seen = self._seen
        is_newer = seen.time is not None and seen.time < status.st_ctime_ns <= time.time_ns()
        if is_newer and seen.machine == _machine():
            raise self.changed()


def clock_tick(stamp: int) -> int:
    """The step, at most, of the clock behind a file's time. Some, such as Lustre's, keep whole seconds."""
    return _SECOND // 50 if stamp % _SECOND else 2 * _SECOND


def _seen(stamps: list[_Stamp | None]) -> _Seen:
    now, newest = time.time_ns(), max((stamp.changed for stamp in stamps if stamp), default=0)
    return _Seen(_machine(), stamps, now > newest + clock_tick(newest), now if now >= newest else None)


def _stamp(file: str) -> _Stamp | None:
    try:
        status = os.stat(file)
    except _ABSENT:
        return None
    return _Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _without_inodes(stamps: list[_Stamp | None]) -> list[tuple[int, ...] | None]:
    return [stamp and stamp[:3] for stamp in stamps]


def _sample(file: str) -> tuple[int, int] | None:
    try:
        with open(file, "rb", buffering=0) as stream:
            head, size = stream.read(SAMPLE_BYTES), stream.seek(0, os.SEEK_END)
            stream.seek(max(size - SAMPLE_BYTES, 0))
            return size, zlib.crc32(head + stream.read(SAMPLE_BYTES))
    except _ABSENT:
        return None


@cache
def _machine() -> tuple[str, int]:
    """Processes that agree on this see the same file at a path. Containers may share only the host name."""
    mounts = _stamp("/proc/self/ns/mnt")
    return socket.gethostname(), mounts.inode if mounts else 0
