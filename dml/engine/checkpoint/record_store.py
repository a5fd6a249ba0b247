"""A folder of named records, each written whole and checked when it is read."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import distributed

from dml.engine.checkpoint import records
from dml.storage.fs.paths import FsPath
from dml.storage.fs.redaction import without_secrets
from dml.storage.fs.whole_files import whole_file


class CheckpointWarning(UserWarning):
    """The result is right, but some work was not kept or could not be used."""


@dataclass(frozen=True)
class RecordStore:
    """The checkpoint has one for its notes, and one for each pass. It is pickled to workers."""

    folder: FsPath

    def write(self, name: str, value: Any) -> None:
        with whole_file(self.folder / name) as file:
            records.write(file, value, self._title(name))

    def save(self, name: str, value: Any, replacing: Iterable[str] = ()) -> None:
        """`write`, and then forget the records that this one covers. A full disk does not stop the job."""
        try:
            self.write(name, value)
            self.forget(replacing)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"A worker cannot see the checkpoint {self.folder}; set dml.checkpoint to a shared place"
            ) from None
        except (OSError, TypeError) as error:
            cause = without_secrets(getattr(error, "strerror", None) or str(error))
            place = str(self.folder).rpartition("/")[0]
            # On a worker, this reaches the client.
            distributed.warn(
                f"Cannot add to the checkpoint {place}: {cause}. The job goes on; a rerun would redo more.",
                CheckpointWarning,
            )

    def load(self, name: str) -> Any:
        return self._read(records.read, name)

    def get(self, name: str, default: Any = None) -> Any:
        """`default` if the record is absent or damaged."""
        try:
            return self.load(name)
        except (OSError, ValueError):
            return default

    def is_intact(self, name: str) -> bool:
        with suppress(OSError):
            return self._read(records.is_intact, name)
        return False

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(FileNotFoundError):
                self.folder.fs.rm_file((self.folder / name).path)

    def _read(self, reader: Callable[[Any, int, str], Any], name: str) -> Any:
        files, path = self.folder.fs, (self.folder / name).path
        files.invalidate_cache(path)
        with files.open(path, "rb") as file:
            return reader(file, file.size, self._title(name))

    def _title(self, name: str) -> str:
        return f"{self.folder.path.rpartition('/')[2]}/{name}"
