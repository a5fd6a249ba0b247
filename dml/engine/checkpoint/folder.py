"""The folder in which one job keeps its finished work, so that a rerun need not redo it.

Each pass is stored under a digest of all that decides its result. What is found can therefore be used,
whatever else has changed.
"""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any
from uuid import uuid4

import dml
from dml.engine import settings
from dml.engine.budget import steady_budgets
from dml.engine.checkpoint.digest import Digests, OpaqueError
from dml.engine.checkpoint.lock import Claim
from dml.engine.checkpoint.record_store import CheckpointWarning, RecordStore
from dml.engine.checkpoint.sample_tiles import digests_of_corners
from dml.engine.report import Meter, Reads
from dml.engine.view import View
from dml.storage.fs.paths import FsPath
from dml.storage.fs.redaction import without_secrets
from dml.storage.scratch.folder import ScratchFolder

_FORMAT = 1
_KEY_LENGTH = 32
_NOTES = "notes"
_active: ContextVar["Checkpoint | None"] = ContextVar("checkpoint", default=None)
# The folders of jobs that have succeeded, inside `kept_until_done`.
_finished: ContextVar[list[Claim] | None] = ContextVar("finished", default=None)


class Checkpoint:
    """The client's side of one job's folder."""

    def __init__(self, folder: FsPath, digests: Digests, meter: Meter) -> None:
        self._own, self._digests, self._meter = RecordStore(folder), digests, meter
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

    def store_for(self, subject: Any) -> tuple[RecordStore, list[ScratchFolder]] | None:
        """The store of the pass that `subject` describes, and the scratch folders that the pass fills.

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
        store = RecordStore(self._own.folder / key)
        try:
            store.folder.fs.makedirs(store.folder.path, exist_ok=True)
        except OSError as error:
            _warn(f"Cannot add to the checkpoint {self._own.folder}: {error.strerror}. The job goes on.")
            for folder in folders:
                folder.create()
            return None
        return store, folders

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

    def discard_scratch(self) -> None:
        for folder in self._folders:
            folder.discard()
        ScratchFolder.discard_kept(settings.scratch(), self._ahead)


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
        checkpoint, limits = None, {}
        if job is not None and (place := settings.checkpoint()) is not None:
            checkpoint = stack.enter_context(_kept(FsPath.parse(place), view, label, job, meter))
            limits = checkpoint.limits
        stack.callback(_active.reset, _active.set(checkpoint))
        with steady_budgets(limits):
            yield


@contextmanager
def kept_until_done() -> Iterator[None]:
    """Jobs that succeed inside keep their checkpoints until the whole block has, outputs included."""
    finished: list[Claim] = []
    token = _finished.set(finished)
    try:
        yield
        for claim in finished:
            _remove(claim)
    finally:
        _finished.reset(token)
        for claim in finished:
            claim.release()


@contextmanager
def _kept(place: FsPath, view: View, label: str, job: Any, meter: Meter) -> Iterator[Checkpoint]:
    digests = Digests()
    digest, prefix = _name_of_job(digests, view, label, job), f"dml-checkpoint-{label}-"
    finished = _finished.get()
    with ExitStack() as stack:
        try:
            # The same job may be running twice, and each run removes its folder.
            claims = (Claim(place / f"{prefix}{digest}-{copy}") for copy in count())
            claim = next(claim for claim in claims if claim.take())
            stack.callback(claim.release)
            own = [earlier.folder.path for earlier in finished or ()]
            others = [
                place / name for name in place.names() if name.startswith(prefix) and digest not in name
            ]
            others = [folder for folder in others if folder.path not in own]
            if others and _NOTES not in claim.folder.names():
                _warn(
                    f"{label} starts afresh: {others[0]} is from other data, parameters or another "
                    "version of dml, and is left as it is."
                )
            checkpoint = Checkpoint(claim.folder, digests, meter)
        except OSError as error:
            cause = without_secrets(error.strerror or str(error))
            raise OSError(f"Cannot write a checkpoint in {place} (dml.checkpoint): {cause}") from None
        try:
            yield checkpoint
        except BaseException:
            if checkpoint.is_empty:
                _remove(claim)
            raise
        checkpoint.discard_scratch()
        if finished is None:
            _remove(claim)
        else:
            finished.append(claim)
            stack.pop_all()


def _name_of_job(digests: Digests, view: View, label: str, job: Any) -> str:
    try:
        digest = digests.of_job(view, (_FORMAT, dml.__version__, job))
    except OpaqueError as error:
        raise ValueError(
            f"dml.checkpoint is set, but {label} depends on {error}, which dml cannot compare with that of "
            "another run. Unset dml.checkpoint, or do without that object."
        ) from None
    if digests.has_token:
        # One token may be set around fits of several arrays of one shape.
        digest = digests.of((digest, digests_of_corners(view.source)))
    return digest[:16]


def _remove(claim: Claim) -> None:
    try:
        claim.remove()
    except OSError as error:
        _warn(f"Cannot remove the checkpoint {claim.folder}: {without_secrets(str(error))}")


def _in_use(folders: list[ScratchFolder]) -> bool:
    return not all(folder.is_discarded for folder in folders)


def _warn(message: str) -> None:
    warnings.warn(message, CheckpointWarning, stacklevel=2)
