"""Vectors too long to load: which they are, how to sum over them, and where tasks can read them."""

import asyncio
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np

from dml.engine import settings
from dml.engine.budget import Budget, cluster_for
from dml.engine.log import log_rejected
from dml.engine.matrix import Matrix
from dml.engine.passes.runner import Runner
from dml.engine.sample import AllRows, Sample
from dml.engine.tasks.planner import even_parts
from dml.numerics.arrays import Array
from dml.storage.fs.redaction import without_secrets
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.row_vectors import HeldVector, MappedVector, RowValues, RowVector, piece_rows, width_of
from dml.storage.scratch.folder import ScratchFolder
from dml.storage.scratch.vectors import VectorWriter, Written

State = TypeVar("State")

# In values. Checks and folds in memory take up to about 50 bytes for each, so a tenth of the limit.
_ALWAYS_SHORT, _LIMIT_BYTES_FOR_EACH = 2**16, 512
# On a cluster, a short vector goes to every worker in every pass.
_MOST_SENT = 2**18
# For the tasks that sum over a vector.
_MOST_TASKS, _PIECES_IN_A_TASK, _TASK_BYTES = 256, 8, 32_000_000


def is_long(X: Matrix, width: int = 1) -> bool:
    """Whether vectors with `width` values for each row of `X` should stay lazy."""
    if X.source.in_memory:
        return False
    if route := settings.forced_route("vectors", ("memory", "lazy")):
        return route == "lazy"
    if (size := X.shape[0] * width) <= _ALWAYS_SHORT:
        return False
    budget = Budget.of(X.source)
    return size > budget.shared_limit / _LIMIT_BYTES_FOR_EACH or (budget.on_cluster and size > _MOST_SENT)


def over_rows(
    X: Matrix,
    summary: Callable[..., State],
    *arguments: Any,
    merge: Callable[[Any, Any], Any] = operator.add,
    length: int | None = None,
    piece: int | None = None,
    here: bool = False,
) -> State:
    """Merge `summary(rows, *arguments)` over slices of the rows of `X`, in order. `X` is not read.

    It is for vectors and samples among the arguments, which are read where `X` would be. Short ones are
    summed in one call. `length` is theirs, if they hold only some of the rows. With `piece`, short and
    long ones alike are cut into slices of so many rows, and give the same bits. `here` runs no tasks.
    """
    length = X.shape[0] if length is None else length
    lazy = [width_of(values) for values in arguments if isinstance(values, RowVector)]
    here = here or not (lazy or is_long(X))
    if here and length <= (piece or length):
        return summary(slice(0, length), *arguments)
    starts = range(0, length, piece or piece_rows(length, max(lazy, default=1)))
    runs = even_parts(starts, max(len(starts) // _MOST_TASKS, _PIECES_IN_A_TASK))
    summing = _Summing(summary, arguments, merge, length)
    return _merged(merge, [summing(run, None) for run in runs] if here else in_tasks(X, summing, runs))


def _merged(merge: Callable[[State, State], State], states: list[State]) -> State:
    """In a tree, since a state may grow with its rows."""
    half = len(states) // 2
    return merge(_merged(merge, states[:half]), _merged(merge, states[half:])) if half else states[0]


def in_tasks(
    X: Matrix, function: Callable[[Any, Any], Any], items: Sequence[Any], each: int = _TASK_BYTES
) -> list[Any]:
    """`function(item, workspace)` for each item, where `X` would be read. A call takes `each` bytes."""
    at_once = max(Budget.of(X.source).limit // (2 * each), 1)
    return Runner().run_calls(function, items, at_once, cluster_for(X.source) is None, "Reading vectors")


@dataclass(frozen=True)
class _Summing:
    summary: Callable[..., Any]
    arguments: tuple[Any, ...]
    merge: Callable[[Any, Any], Any]
    length: int

    def __call__(self, starts: range, _: Any) -> Any:
        pieces = (slice(start, min(start + starts.step, self.length)) for start in starts)
        return functools.reduce(self.merge, (self.summary(rows, *self.arguments) for rows in pieces))


def first_row(X: Matrix | None, test: Callable[..., Array], values: RowValues) -> tuple[int, int]:
    """The first row of the mask `test(rows, values)`, and how many it has. An array needs no `X`."""
    if X is None or not isinstance(values, RowVector):
        return _first_in(slice(0, len(values)), test, values)
    return over_rows(X, _first_in, test, values, merge=_earlier)


def _first_in(rows: slice, test: Callable[..., Array], values: RowValues) -> tuple[int, int]:
    mask = test(rows, values)
    return rows.start + int(mask.argmax()), int(np.count_nonzero(mask))


def _earlier(first: tuple[int, int], second: tuple[int, int]) -> tuple[int, int]:
    return (first if first[1] else second)[0], first[1] + second[1]


def at_rows(X: Matrix, values: RowValues, rows: Array) -> Array:
    """`values[rows]` for a few ascending rows. Tasks read a long vector, and only these rows come back."""
    if not (isinstance(values, RowVector) and is_long(X)):
        return values[rows]
    return np.concatenate(over_rows(X, _picked, values, rows))


def _picked(part: slice, values: RowVector, rows: Array) -> list[Array]:
    return [values[rows[slice(*rows.searchsorted([part.start, part.stop]))]]]


def sample_totals(X: Matrix, samples: Sequence[Sample]) -> tuple[Array, Array]:
    """For each sample, how many rows have a weight, and the sum of the weights."""
    is_plain = all(isinstance(sample, AllRows) for sample in samples)
    counts, weights = (
        _totals(slice(0, X.shape[0]), samples) if is_plain else over_rows(X, _totals, samples)
    ).T
    return counts.astype(np.int64), weights


def observations(X: Matrix, sample: Sample) -> tuple[int, float]:
    """`sample_totals` of one sample, which must have a row."""
    (count,), (weight,) = sample_totals(X, [sample])
    if not count:
        raise ValueError("No row has a weight above zero")
    return int(count), float(weight)


def _totals(rows: slice, samples: Sequence[Sample]) -> Array:
    length, each = rows.stop - rows.start, (sample.weights(rows) for sample in samples)
    return np.array([(length, length) if w is None else (np.count_nonzero(w), w.sum()) for w in each], float)


def scratch_writer() -> VectorWriter:
    """For a new scratch folder."""
    folder = ScratchFolder(settings.scratch())
    folder.create()
    return VectorWriter(folder)


def shared_scratch(X: Matrix) -> ScratchFolder | None:
    """A new scratch folder, unless it cannot be made, or some of those that read `X` could not see it."""
    try:
        folder = scratch_writer().folder
    except OSError as error:
        # Dask's temporary directory may be one that only the workers have.
        log_rejected("A long vector", "scratch space", without_secrets(str(error)))
        return None
    if (client := cluster_for(X.source)) is not None:
        # A worker that has just died, or lacks dml, gives an error, and the next pass deals with it.
        answers = client.run(_can_write_to, folder.shared, on_error="return")
        if any(answer is False for answer in answers.values()):
            log_rejected("A long vector", "scratch space", "the workers do not share dml.scratch")
            folder.remove()
            return None
    return folder


async def _can_write_to(folder: SharedFolder) -> bool:
    """A worker may lack the credentials for it, or have it mounted read-only."""
    try:
        await asyncio.to_thread(folder.put, f"probe-{uuid4().hex}", b"")
    except (OSError, ImportError):
        return False
    return True


def for_tasks(values: Array, X: Matrix) -> RowValues:
    """Numbers from memory, put where each task can read its rows. Short ones are returned as they are."""
    if not is_long(X, width_of(values)):
        return values
    is_file = isinstance(values, np.memmap) and values.mode == "r"
    if cluster_for(X.source) is None:
        return MappedVector(values) if is_file else HeldVector(values)  # type: ignore[arg-type]
    if (folder := shared_scratch(X)) is None:
        return HeldVector(np.array(values) if is_file else values)
    writer = VectorWriter(folder)
    return writer.vector(writer.write(0, values), values.shape, values.dtype)


def stored(vector: RowVector, X: Matrix) -> RowVector:
    """The same numbers, computed once into scratch space if that is shared."""
    if (folder := shared_scratch(X)) is None:
        return vector
    writer = VectorWriter(folder)
    written = over_rows(X, _write, vector, writer, merge=operator.or_, length=len(vector))
    return writer.vector(written, vector.shape, vector.dtype)


def _write(rows: slice, vector: RowVector, writer: VectorWriter) -> Written:
    return writer.write(rows.start, vector[rows])
