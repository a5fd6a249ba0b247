"""A folder that the client makes and its workers write to."""

import os
import shutil
import socket
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any

from dml.storage.fs.paths import PARTIAL, FsPath
from dml.storage.fs.whole_files import put_file, whole_file

# NFS keeps a removed file, under another name, until its writer closes it.
_REMOVALS, _PAUSE_SECONDS = 100, 0.1


@dataclass(frozen=True, repr=False)
class SharedFolder:
    """It is pickled to workers, and holds a marker file for as long as it is in use.

    A worker that cannot see the marker is looking at another disk, or its job has ended. It must not write,
    since nobody would read or remove its files.
    """

    root: FsPath
    marker: str
    # For the error of such a worker: what the folder is, and what to do about it.
    what: str
    advice: str
    # Whether each file is on disk before it gets its name. Tasks wait for that, so it overlaps their work.
    sync: bool = False

    def __repr__(self) -> str:
        return repr(self.root)

    def create(self) -> None:
        (self._unfinished if self.root.is_local else self.root).make_folder()
        self.root.fs.pipe_file((self.root / self.marker).path, b"")

    def is_visible(self) -> bool:
        return (self.root / self.marker).exists()

    def check_visible(self) -> None:
        if not self.is_visible():
            raise FileNotFoundError(
                f"A process on {socket.gethostname()} cannot see {self.what} {self}; {self.advice}"
            ) from None

    def open(self, name: str) -> Any:
        """Open a file for reading."""
        try:
            # Readers take a few stretches of it, and a cached block around each would be wasted.
            return self.root.fs.open((self.root / name).path, "rb", cache_type="none")
        except FileNotFoundError:
            self.check_visible()
            raise

    def writing(self, key: str) -> AbstractContextManager[Any]:
        """Open a file for writing. It appears whole or not at all."""
        return whole_file(self._prepare(key), partial_in=self._unfinished, sync=self.sync)

    def put(self, key: str, *pieces: bytes) -> None:
        put_file(self._prepare(key), *pieces, partial_in=self._unfinished, sync=self.sync)

    def add_from(self, other: FsPath, keys: Sequence[str], prefix: str = "") -> None:
        """Add finished files of a folder on the same disk or store, where they stay too."""
        if not other.is_local:
            self.check_visible()
            copies = [self.root / (prefix + key) for key in keys]
            for parent in {copy.parent for copy in copies}:
                parent.make_folder()
            other.fs.copy(
                [(other / key).path for key in keys], [copy.path for copy in copies], on_error="raise"
            )
            return
        for key in keys:
            try:
                os.link((other / key).path, self._prepare(prefix + key).path)
            except OSError:
                # FAT and many mounted stores have no links.
                self.put(prefix + key, other.fs.cat_file((other / key).path))

    def close(self) -> None:
        """Let no more writes begin, and remove the unfinished files of killed or repeated tasks."""
        (self.root / self.marker).remove_file()
        # A task that saw the marker a moment ago can still begin a file, but not once its folder is gone.
        for _ in range(_REMOVALS if self.root.is_local else 0):
            shutil.rmtree(self._unfinished.path, ignore_errors=True)
            if not os.path.exists(self._unfinished.path):
                return
            time.sleep(_PAUSE_SECONDS)

    @property
    def _unfinished(self) -> FsPath:
        """Where a local file is until it is whole."""
        return self.root / PARTIAL

    def _prepare(self, key: str) -> FsPath:
        """The path of `key`, with the folders that lead to it."""
        self.check_visible()
        file, folder = self.root / key, self.root
        if not file.is_local:
            file.parent.make_folder()
            return file
        # Not `makedirs`: a task that outlives a failed job must not bring the root back.
        for name in key.split("/")[:-1]:
            folder /= name
            with suppress(FileExistsError):
                os.mkdir(folder.path)
        return file
