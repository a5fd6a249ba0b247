"""Which calls keep a checkpoint, in which folder, and for how long."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any

import dml
from dml.engine import settings
from dml.engine.budget import steady_budgets
from dml.engine.checkpoint.digest import Digests, OpaqueError, UnknownJobError
from dml.engine.checkpoint.folder import NOTES, Checkpoint, warn
from dml.engine.checkpoint.lock import LockedFolder
from dml.engine.checkpoint.resume import ResumingRunner
from dml.engine.checkpoint.sample_tiles import digests_of_end_tiles
from dml.engine.passes.runner import Runner
from dml.engine.report import Meter
from dml.engine.view import View
from dml.storage.fs.paths import FsPath
from dml.storage.fs.redaction import without_secrets

_FORMAT = 1
_active: ContextVar[Checkpoint | None] = ContextVar("checkpoint", default=None)
# The folders of jobs that have succeeded, inside `kept_until_done`.
_finished: ContextVar[dict[LockedFolder, Checkpoint] | None] = ContextVar("finished", default=None)


def repeatable(seed: int) -> int:
    """A seed that was drawn at random or, in a rerun, the one that was drawn before."""
    checkpoint = _active.get()
    return seed if checkpoint is None else checkpoint.seed(seed)


@contextmanager
def runner_for(view: View, label: str, job: Any, meter: Meter) -> Iterator[Runner]:
    """It keeps its work, until the block succeeds, if `dml.checkpoint` is set and there is a `job`."""
    with checkpoint_for(view, label, job, meter) as checkpoint:
        yield Runner() if checkpoint is None else ResumingRunner(checkpoint)


@contextmanager
def checkpoint_for(view: View, label: str, job: Any, meter: Meter) -> Iterator[Checkpoint | None]:
    with ExitStack() as stack:
        checkpoint, limits = None, {}
        if job is not None and (place := settings.checkpoint()) is not None:
            checkpoint = stack.enter_context(_kept(FsPath.parse(place), view, label, job, meter))
            limits = checkpoint.limits
        stack.callback(_active.reset, _active.set(checkpoint))
        with steady_budgets(limits):
            yield checkpoint


@contextmanager
def kept_until_done() -> Iterator[None]:
    """Jobs that succeed inside keep their checkpoints until the whole block has, outputs included."""
    if _finished.get() is not None:
        yield
        return
    finished: dict[LockedFolder, Checkpoint] = {}
    token = _finished.set(finished)
    try:
        yield
        for held, checkpoint in finished.items():
            _remove(held, checkpoint)
    finally:
        _finished.reset(token)
        for held in finished:
            held.release()


@contextmanager
def _kept(place: FsPath, view: View, label: str, job: Any, meter: Meter) -> Iterator[Checkpoint]:
    digests = Digests()
    digest, prefix = _name_of_job(digests, view, label, job), f"dml-checkpoint-{label}-"
    finished = _finished.get()
    with ExitStack() as stack:
        try:
            # The same job may be running twice, and each run removes its folder.
            copies = (LockedFolder(place / f"{prefix}{digest}-{copy}") for copy in count())
            held = next(held for held in copies if held.take())
            stack.callback(held.release)
            own = [earlier.folder.path for earlier in finished or ()]
            others = [
                place / name for name in place.names() if name.startswith(prefix) and digest not in name
            ]
            others = [folder for folder in others if folder.path not in own]
            if others and NOTES not in held.folder.names():
                warn(
                    f"{label} starts afresh: {others[0]} is from other data, parameters or another "
                    "version of dml, and is left as it is."
                )
            checkpoint = Checkpoint(held.folder, digests, meter)
        except OSError as error:
            cause = without_secrets(error.strerror or str(error))
            raise OSError(f"Cannot write a checkpoint in {place} (dml.checkpoint): {cause}") from None
        try:
            yield checkpoint
        except BaseException:
            if checkpoint.is_empty:
                _remove(held, checkpoint)
            raise
        checkpoint.discard_scratch()
        if finished is None:
            _remove(held, checkpoint)
        else:
            finished[held] = checkpoint
            stack.pop_all()


def _name_of_job(digests: Digests, view: View, label: str, job: Any) -> str:
    try:
        digest = digests.of_job(view, (_FORMAT, dml.__version__, job))
    except OpaqueError as error:
        raise UnknownJobError(
            f"dml.checkpoint is set, but {label} depends on {error}, which dml cannot compare with that of "
            "another run. Unset dml.checkpoint, or do without that object."
        ) from None
    if digests.has_token:
        # One token may be set around fits of several arrays of one shape.
        digest = digests.of((digest, digests_of_end_tiles(view.source)))
    return digest[:16]


def _remove(held: LockedFolder, checkpoint: Checkpoint) -> None:
    try:
        checkpoint.discard_outputs()
        held.remove()
    except OSError as error:
        warn(f"Cannot remove the checkpoint {held.folder}: {without_secrets(str(error))}")
