"""Let the writers of one path take turns, across threads, processes and machines."""

import hashlib
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from uuid import uuid4

from filelock import FileLock

from dml.storage.fs.paths import FsPath, nearest_folder

# At a URL, a holder rewrites its claim this often, and one that stays the same for this long is dead.
_BEAT_SECONDS, _DEAD_SECONDS = 5, 30
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 2


def locked(place: FsPath, while_waiting: Callable[[], None] = lambda: None) -> AbstractContextManager[None]:
    """Wait until nobody else holds `place`, and hold it. Nothing is left behind.

    A wait at a URL can be long, and `while_waiting` may end it by raising.
    """
    if place.is_local:
        return _on_disk(place.path)
    return _at_url(FsPath(place.fs, f"{place.path}.dml-lock"), while_waiting)


@contextmanager
def _on_disk(path: str) -> Iterator[None]:
    name = hashlib.sha256(os.fsencode(os.path.basename(path))).hexdigest()[:12]
    file = f"{nearest_folder(path)}/.dml-lock-{name}"
    # A lock that is only a file would outlive a killed process, and block every later write.
    lock = FileLock(file, poll_interval=_SHORTEST_PAUSE, fallback_to_soft=False)
    # A file system may have no locks. The renames that publish are atomic without them.
    with suppress(OSError):
        lock.acquire()
    try:
        yield
    finally:
        # While it is held: a waiter that gets a removed file's lock starts again.
        with suppress(OSError):
            os.remove(file)
        lock.release()


@contextmanager
def _at_url(folder: FsPath, while_waiting: Callable[[], None]) -> Iterator[None]:
    """Each writer stores a claim and then lists the claims, so of two that overlap one sees the other."""
    claim = folder / uuid4().hex
    with ExitStack() as stack:
        # Credentials may reach no further than the output itself.
        with suppress(PermissionError):
            stack.callback(_withdraw, claim)
            while not _is_alone(claim):
                _withdraw(claim)
                _wait_for_others(folder, while_waiting)
            stack.enter_context(_beating(claim))
        yield


def _is_alone(claim: FsPath) -> bool:
    try:
        claim.parent.make_folder()
        _renew(claim)
    except FileNotFoundError:
        if claim.fs.has_buckets:
            raise
        # Another writer has just removed the empty folder.
        return False
    return set(_claims(claim.parent)) <= {claim}


def _renew(claim: FsPath) -> None:
    claim.fs.pipe_file(claim.path, uuid4().bytes)


def _claims(folder: FsPath) -> list[FsPath]:
    folder.fs.invalidate_cache(folder.path)
    return [folder / path.rpartition("/")[2] for path in folder.fs.find(folder.path)]


def _withdraw(claim: FsPath) -> None:
    with suppress(OSError):
        claim.remove_file()
        if not claim.fs.has_buckets:
            claim.fs.rmdir(claim.parent.path)


def _wait_for_others(folder: FsPath, while_waiting: Callable[[], None]) -> None:
    first_seen: dict[bytes, float] = {}
    pause = _SHORTEST_PAUSE
    while True:
        # At random, so that two writers that withdrew for each other do not meet again.
        time.sleep(random.SystemRandom().uniform(0, pause))
        while_waiting()
        if not (claims := _claims(folder)):
            return
        for claim in claims:
            with suppress(FileNotFoundError):
                since = first_seen.setdefault(folder.fs.cat_file(claim.path), time.monotonic())
                if time.monotonic() - since >= _DEAD_SECONDS:
                    claim.remove_file()
        pause = min(2 * pause, _LONGEST_PAUSE)


@contextmanager
def _beating(claim: FsPath) -> Iterator[None]:
    def beat() -> None:
        while not released.wait(_BEAT_SECONDS):
            with suppress(OSError):
                _renew(claim)

    released, thread = threading.Event(), threading.Thread(target=beat, name="dml-lock", daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
