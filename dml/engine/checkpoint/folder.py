"""The folder in which one job keeps its finished work, so that a rerun need not redo it.

Each pass is stored under a digest of all that decides its result. What is found can therefore be used,
whatever else has changed.
"""

import re
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any
from uuid import uuid4

from dml.engine import settings
from dml.engine.checkpoint.digest import Digests, OpaqueError
from dml.engine.checkpoint.record_store import CheckpointWarning, RecordStore
from dml.engine.report import Meter, Reads
from dml.storage.fs.paths import FsPath
from dml.storage.scratch.folder import ScratchFolder

_KEY_LENGTH = 32
NOTES = "notes"


class Checkpoint:
    """The client's side of one job's folder."""

    def __init__(self, folder: FsPath, digests: Digests, meter: Meter) -> None:
        self._own, self._digests, self._meter = RecordStore(folder), digests, meter
        # Passes of the earlier run that this one has not come to yet.
        self._pending = {name for name in folder.names() if re.fullmatch(f"[0-9a-f]{{{_KEY_LENGTH}}}", name)}
        self._notes = self._own.get(NOTES) or {"salt": uuid4().hex, "seeds": [], "limits": {}}
        self.limits: dict[str, int] = self._notes["limits"]
        self._own.write(NOTES, self._notes)
        self._written = repr(self._notes)
        self._draws, self._seen = count(), Counter[str]()
        self._folders: list[ScratchFolder] = []
        # Replayed passes whose scratch files are gone, each with a way to make those again.
        self._deferred: list[tuple[list[ScratchFolder], Callable[[], None]]] = []
        self._outputs: list[ScratchFolder] = []
        self._has_departed = False

    @property
    def is_empty(self) -> bool:
        return not self._seen and not self._pending

    def seed(self, drawn: int) -> int:
        """What the earlier run drew at this point, if it came so far."""
        seeds, position = self._notes["seeds"], next(self._draws)
        if position == len(seeds):
            seeds.append(drawn)
        return int(seeds[position])

    def store_for(self, subject: Any) -> tuple[RecordStore, list[ScratchFolder]] | None:
        """The store of the pass that `subject` describes, and the scratch folders that the pass fills.

        Those are moved to where a rerun finds them. None if the pass cannot be told from others.
        """
        try:
            digest = self._digests.of(subject)
        except OpaqueError as error:
            warn(f"A pass is not checkpointed, because it depends on {error}.")
            return None
        folders = self._digests.folders
        self._seen[digest] += 1
        key = self._digests.of((self._notes["salt"], digest, self._seen[digest]))[:_KEY_LENGTH]
        if key not in self._pending and self._pending and not self._has_departed:
            self._has_departed = True
            warn(
                f"This run departs from its checkpoint {self._own.folder}, so work is redone. The memory "
                "limit, the threads or a random choice may differ."
            )
        self._pending.discard(key)
        for position, folder in enumerate(folders):
            folder.keep_as(f"{key}-{position}")
        self._folders += folders
        if self._written != repr(self._notes):
            self._own.save(NOTES, self._notes)
            self._written = repr(self._notes)
        store = RecordStore(self._own.folder / key)
        try:
            store.folder.fs.makedirs(store.folder.path, exist_ok=True)
        except OSError as error:
            warn(f"Cannot add to the checkpoint {self._own.folder}: {error.strerror}. The job goes on.")
            for folder in folders:
                folder.create()
            return None
        return store, folders

    def output_folder(self, subject: Any, parent: FsPath) -> ScratchFolder | None:
        """A folder in `parent` that a rerun finds again, and that lasts until the output is published."""
        folder = ScratchFolder(parent)
        try:
            # An object store may let a user write nowhere but under the output's own name.
            folder.create()
        except OSError:
            warn(f"This write cannot be resumed, because dml may not make a folder in {parent}.")
            with suppress(OSError):
                folder.remove()
            return None
        if self.store_for((subject, folder)) is None:
            folder.discard()
            return None
        self._folders.remove(folder)
        self._outputs.append(folder)
        folder.create()
        return folder

    def defer_refill(self, folders: list[ScratchFolder], refill: Callable[[], None]) -> None:
        self._deferred = [*(earlier for earlier in self._deferred if _in_use(earlier[0])), (folders, refill)]

    def read_again(self, reads: Reads) -> None:
        self._meter.reads += Reads(bytes_resumed=-reads.bytes_read)

    def restore_scratch(self) -> None:
        """Call before any work that is not replayed, since it may read what a replayed pass wrote."""
        deferred, self._deferred = self._deferred, []
        for folders, refill in deferred:
            if _in_use(folders):
                refill()

    def discard_scratch(self) -> None:
        for folder in self._folders:
            folder.discard()
        ScratchFolder.discard_kept(settings.scratch(), self._pending)

    def discard_outputs(self) -> None:
        for folder in self._outputs:
            folder.discard()
            ScratchFolder.discard_kept(folder.root.parent, self._pending)


def _in_use(folders: list[ScratchFolder]) -> bool:
    return not all(folder.is_discarded for folder in folders)


def warn(message: str) -> None:
    warnings.warn(message, CheckpointWarning, stacklevel=2)
