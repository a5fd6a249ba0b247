"""The folder in which one job keeps its finished work, so that a rerun need not redo it.

Each pass is stored under a digest of all that decides its result. What is found can therefore be used,
whatever else has changed.
"""

import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import count
from typing import Any
from uuid import uuid4

import distributed

import dml
from dml.engine import settings
from dml.engine.budget import steady_budgets
from dml.engine.digest import Digests, OpaqueError
from dml.engine.report import Meter, Reads
from dml.engine.view import View
from dml.storage import records
from dml.storage.redaction import without_secrets
from dml.storage.scratch import ScratchFolder, whole_file
from dml.storage.targets import Target

_FORMAT = 1
_KEY_LENGTH = 32
_NOTES = "notes"
_active: ContextVar["Checkpoint | None"] = ContextVar("checkpoint", default=None)


class CheckpointWarning(UserWarning):
    """The result is right, but some work was not kept or could not be used."""


@dataclass(frozen=True)
class Shelf:
    """A folder of named records. Workers get one for each pass."""

    folder: Target

    def write(self, name: str, value: Any) -> None:
        pieces = records.encode(value, self._title(name))
        with whole_file(self.folder / name) as file:
            for piece in pieces:
                file.write(piece)

    def save(self, name: str, value: Any, replacing: Iterable[str] = ()) -> None:
        """`write`, and then forget the records that this one covers. A full disk does not stop the job."""
        try:
            self.write(name, value)
            self.forget(replacing)
        except FileNotFoundError:
            raise FileNotFoundError(
                f"A worker cannot see the checkpoint {self.folder}; set dml.checkpoint to a shared place"
            ) from None
        except (OSError, records.NotDataError) as error:
            cause = without_secrets(getattr(error, "strerror", None) or str(error))
            place = str(self.folder).rpartition("/")[0]
            # On a worker, this reaches the client.
            distributed.warn(
                f"Cannot add to the checkpoint {place}: {cause}. The job goes on; a rerun would redo more.",
                CheckpointWarning,
            )

    def load(self, name: str) -> Any:
        return self._read(records.decode, name)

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


class Checkpoint:
    """The client's side of one job's folder."""

    def __init__(self, folder: Target, digests: Digests, meter: Meter) -> None:
        self._own, self._digests, self._meter = Shelf(folder), digests, meter
        # Passes of the earlier run that this one has not come to yet.
        self._ahead = {name for name in folder.names() if re.fullmatch(f"[0-9a-f]{{{_KEY_LENGTH}}}", name)}
        self._notes = self._own.get(_NOTES) or {"salt": uuid4().hex, "seeds": [], "limits": {}}
        self.limits: dict[str, int] = self._notes["limits"]
        self._own.write(_NOTES, self._notes)
        self._written = repr(self._notes)
        self._draws, self._seen = count(), Counter[str]()
        self._folders: list[ScratchFolder] = []
        # Replayed passes whose scratch files are gone, each with a way to make those again.
        self._owed: list[tuple[list[ScratchFolder], Callable[[], None]]] = []
        self._has_strayed = False

    @property
    def is_empty(self) -> bool:
        return not self._seen and not self._ahead

    def seed(self, drawn: int) -> int:
        """What the earlier run drew at this point, if it came so far."""
        seeds, position = self._notes["seeds"], next(self._draws)
        if position == len(seeds):
            seeds.append(drawn)
        return int(seeds[position])

    def shelf_for(self, subject: Any) -> tuple[Shelf, list[ScratchFolder]] | None:
        """The shelf of the pass that `subject` describes, and the scratch folders that the pass fills.

        Those are moved to where a rerun finds them. None if the pass cannot be told from others.
        """
        try:
            digest = self._digests.of(subject)
        except OpaqueError as error:
            _warn(f"A pass is not checkpointed, because it depends on {error}.")
            return None
        folders = self._digests.folders
        self._seen[digest] += 1
        key = self._digests.of((self._notes["salt"], digest, self._seen[digest]))[:_KEY_LENGTH]
        if key not in self._ahead and self._ahead and not self._has_strayed:
            self._has_strayed = True
            _warn(
                f"This run departs from its checkpoint {self._own.folder}, so work is redone. The memory "
                "limit, the threads or a random choice may differ."
            )
        self._ahead.discard(key)
        for position, folder in enumerate(folders):
            folder.keep_as(f"{key}-{position}")
        self._folders += folders
        if self._written != repr(self._notes):
            self._own.save(_NOTES, self._notes)
            self._written = repr(self._notes)
        shelf = Shelf(self._own.folder / key)
        try:
            shelf.folder.fs.makedirs(shelf.folder.path, exist_ok=True)
        except OSError as error:
            _warn(f"Cannot add to the checkpoint {self._own.folder}: {error.strerror}. The job goes on.")
            for folder in folders:
                folder.create()
            return None
        return shelf, folders

    def owe(self, folders: list[ScratchFolder], refill: Callable[[], None]) -> None:
        self._owed = [*(debt for debt in self._owed if _in_use(debt[0])), (folders, refill)]

    def read_again(self, reads: Reads) -> None:
        self._meter.reads += Reads(bytes_resumed=-reads.bytes_read)

    def restore_scratch(self) -> None:
        """Call before any work that is not replayed, since it may read what a replayed pass wrote."""
        owed, self._owed = self._owed, []
        for folders, refill in owed:
            if _in_use(folders):
                refill()

    def remove(self) -> None:
        for folder in self._folders:
            folder.discard()
        ScratchFolder.discard_kept(settings.scratch(), self._ahead)
        try:
            self._own.folder.fs.rm(self._own.folder.path, recursive=True)
        except OSError as error:
            _warn(f"Cannot remove the checkpoint {self._own.folder}: {without_secrets(str(error))}")


def active() -> Checkpoint | None:
    """The checkpoint of the job that this thread is driving."""
    return _active.get()


def repeatable(seed: int) -> int:
    """A seed that was drawn at random or, in a rerun, the one that was drawn before."""
    checkpoint = active()
    return seed if checkpoint is None else checkpoint.seed(seed)


@contextmanager
def checkpointed(view: View, label: str, job: Any, meter: Meter) -> Iterator[None]:
    """Keep the work done inside if `dml.checkpoint` is set and there is a `job`. Success removes it."""
    with ExitStack() as stack:
        place = None if job is None else settings.checkpoint()
        checkpoint = None if place is None else _open(Target.parse(place), view, label, job, meter, stack)
        stack.callback(_active.reset, _active.set(checkpoint))
        has_succeeded = False
        try:
            with steady_budgets({} if checkpoint is None else checkpoint.limits):
                yield
            has_succeeded = True
        finally:
            if checkpoint is not None and (has_succeeded or checkpoint.is_empty):
                checkpoint.remove()


def _open(place: Target, view: View, label: str, job: Any, meter: Meter, stack: ExitStack) -> Checkpoint:
    digests = Digests()
    try:
        digest = digests.of_job(view, (_FORMAT, dml.__version__, job))[:16]
    except OpaqueError as error:
        raise ValueError(
            f"dml.checkpoint is set, but {label} depends on {error}, which dml cannot compare with that of "
            "another run. Unset dml.checkpoint, or do without that object."
        ) from None
    prefix = f"dml-checkpoint-{label}-"
    try:
        # The same job may be running twice, and each run removes its folder.
        folders = (place / f"{prefix}{digest}-{copy}" for copy in count())
        folder = next(folder for folder in folders if _claim(folder, stack))
        others = [name for name in place.names() if name.startswith(prefix) and digest not in name]
        if others and _NOTES not in folder.names():
            _warn(
                f"{label} starts afresh: {place / others[0]} is from other data, parameters or another "
                "version of dml, and is left as it is."
            )
        return Checkpoint(folder, digests, meter)
    except OSError as error:
        cause = without_secrets(error.strerror or str(error))
        raise OSError(f"Cannot write a checkpoint in {place} (dml.checkpoint): {cause}") from None


def _claim(folder: Target, stack: ExitStack) -> bool:
    """Make the folder, and hold it until `stack` closes or the process dies. Object stores have no locks."""
    if not folder.is_local:
        return True
    os.makedirs(folder.path, mode=0o700, exist_ok=True)
    if sys.platform == "win32":
        return True
    import fcntl

    lock = stack.enter_context(open((folder / "lock").path, "ab"))  # noqa: SIM115
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Any other error means a file system without locks.
        return not isinstance(error, BlockingIOError)
    # Its last holder may just have removed it.
    return os.fstat(lock.fileno()).st_nlink > 0


def _in_use(folders: list[ScratchFolder]) -> bool:
    return not all(folder.is_discarded for folder in folders)


def _warn(message: str) -> None:
    warnings.warn(message, CheckpointWarning, stacklevel=2)
