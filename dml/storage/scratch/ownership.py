"""When a scratch folder is removed, and by which process."""

import atexit
import multiprocessing
import multiprocessing.util
import os
import signal
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any

import distributed

from dml.storage.fs.paths import FsPath

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 1.0
_owned: set["Ownership"] = set()


class Ownership:
    """The duty of this process, and not of its forked children, to remove `root` before it ends."""

    def __init__(self, root: FsPath) -> None:
        self._root, self._process = root, os.getpid()
        # The clients that may have sent the folder's name to their clusters. None stands for any other use.
        self._borrowers: set[Any] = set()
        # Futures that are older than the folder cannot need it.
        self._unrelated = _futures_of(_current_client())
        _owned.add(self)
        _remove_all_at_end(self._process)

    def lend(self) -> None:
        """Note that a pickle names the folder."""
        self._borrowers.add(_current_client())

    def drop(self) -> None:
        """This process needs the folder no more. It goes once no future can need it either."""
        if None in self._borrowers or not self._is_mine:
            return
        if any(_futures_of(client) - self._unrelated for client in self._borrowers):
            threading.Thread(target=self._remove_after_futures, name="dml-scratch", daemon=True).start()
        else:
            self.remove()

    def remove(self) -> None:
        if self._is_mine:
            self._root.remove_folder()
            _owned.discard(self)

    def give_up(self) -> None:
        """For a folder that could not be made: removing it is likely to fail too."""
        with suppress(OSError):
            self.remove()
        _owned.discard(self)

    @property
    def _is_mine(self) -> bool:
        return self in _owned and self._process == os.getpid()

    def _remove_after_futures(self) -> None:
        """Even a finished future needs the folder, to be computed again if its worker dies."""
        for client, keys in [(client, _futures_of(client) - self._unrelated) for client in self._borrowers]:
            pause = _SHORTEST_PAUSE
            while keys & _futures_of(client):
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
        self.remove()


def _current_client() -> Any:
    with suppress(ValueError):
        return distributed.default_client()
    return None


def _futures_of(client: Any) -> set[Any]:
    return set(client.futures) if client is not None and client.status != "closed" else set()


@cache
def _remove_all_at_end(process: int) -> None:
    # First among the exit functions, while the connections to an object store are still open.
    atexit.register(_remove_all)
    if multiprocessing.parent_process() is None:
        return
    # A pool's workers skip `atexit`, and leaving `with Pool()` ends them by a signal.
    multiprocessing.util.Finalize(None, _remove_all, exitpriority=0)
    is_main = threading.current_thread() is threading.main_thread()
    if is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _remove_all_and_end)


def _remove_all() -> None:
    for ownership in list(_owned):
        with suppress(OSError):
            ownership.remove()


def _remove_all_and_end(number: int, _: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    try:
        _remove_all()
    finally:
        signal.raise_signal(number)
