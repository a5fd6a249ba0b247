"""Where the files of an unfinished output are put."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from dml.storage.fs.targets import Target


@dataclass(frozen=True)
class Stage:
    """The folder that an unfinished output is written to. It is pickled to workers."""

    folder: Target
    # A file in `folder`. Whoever cannot see it is looking at another disk, or at an abandoned output.
    marker: str

    def check_visible(self) -> None:
        marker = self.folder / self.marker
        marker.fs.invalidate_cache(self.folder.path)
        if not marker.fs.exists(marker.path):
            raise FileNotFoundError(
                f"The output being written in {self.folder} cannot be seen from {socket.gethostname()}. "
                "It was removed, or is not on storage that the client and all workers share."
            )

    def put(self, key: str, *pieces: bytes) -> None:
        """Write one file. Safe to run twice, even at once."""
        self.check_visible()
        file = self.folder / key
        if not file.is_local:
            file.fs.makedirs(file.path.rpartition("/")[0], exist_ok=True)
            file.fs.pipe_file(file.path, b"".join(pieces))
            return
        # Never the stage itself: a task that outlives a failed job must not bring it back.
        for parent in reversed(PurePath(key).parents[:-1]):
            with suppress(FileExistsError):
                os.mkdir(self.folder.path / parent)
        with naming_path_in_errors(file.path), open(file.path, "wb", opener=_open_without_emptying) as out:
            out.writelines(pieces)
            out.truncate()


@dataclass(frozen=True)
class Draft:
    """A place inside an unfinished output. `draft / name` is a place inside that."""

    stage: Stage
    prefix: str = ""
    # Metadata by key, held back until everything else is written. Shared by all places of one output.
    documents: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __truediv__(self, name: str) -> "Draft":
        return Draft(self.stage, f"{self.prefix}{name}/", self.documents)

    def put(self, name: str, content: bytes) -> None:
        self.stage.put(self.prefix + name, content)

    def describe(self, name: str, document: dict[str, Any]) -> None:
        """Have a metadata file written when the output is published."""
        self.documents[self.prefix + name] = document


@contextmanager
def naming_path_in_errors(path: str) -> Iterator[None]:
    """A full disk is reported with no place, so add it."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) if error.errno else error from None


def _open_without_emptying(path: str, flags: int) -> int:
    """A repeated task that dies must leave its twin's bytes in place."""
    return os.open(path, flags & ~os.O_TRUNC, 0o666)
