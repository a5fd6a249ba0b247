"""Draw landmarks: the sample of rows that a kernel or manifold method measures all the others against."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from dml.engine.collect import Collect, Pieces
from dml.engine.log import log_rejected, log_taken
from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import observations
from dml.engine.sample import Sample
from dml.engine.solver import Request, Solver, ask
from dml.engine.view import Form
from dml.numerics.arrays import Array, Values, row_major
from dml.reductions.chosen_rows import ChosenRows
from dml.storage.block import Block

Result = TypeVar("Result")

# Up to this many rows, the draw is scikit-learn's, which shuffles them all.
_MOST_SHUFFLED = 1_000_000
_LATEST: "WeakKeyDictionary[Landmarks, tuple[Hashable, Any]]" = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Read-only: the solvers that ask for the same draw in one round are sent the same object."""

    # Increasing row numbers, and those rows in the matrix's type: a NumPy array or a CSR array.
    rows: Array
    values: Values
    # Positions in `rows`, in the order of the draw.
    order: Array
    _derived: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def shared(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """`make()`, computed once for all the callers with that key."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    def latest(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """Like `shared`, for large results: only the most recent one, of any draw, is kept."""
        held = _LATEST.get(self)
        if held is None or held[0] != key:
            del held
            _LATEST.clear()
            _LATEST[self] = held = key, make()
        return held[1]

    def weights(self, sample: Sample) -> Array | None:
        """The landmarks' own weights; None means all ones."""
        weights = sample.weights(slice(0, int(self.rows[-1]) + 1))
        return None if weights is None else weights[self.rows]


def count_rows(X: Matrix, sample: Sample) -> int:
    """How many rows have a weight."""
    return observations(X, sample)[0]


def total_weight(X: Matrix, sample: Sample) -> float:
    return observations(X, sample)[1]


def log_landmarks(model: object, count: int, exact: bool, setting: str) -> None:
    """Log the choice between an exact fit and landmarks, which follows from the parameter in `setting`."""
    name = type(model).__name__
    if exact:
        log_taken(name, "an exact fit", f"{count:,} rows are within what {setting} allows")
    else:
        log_rejected(name, "an exact fit", f"there are too many rows for {setting}")
        log_taken(name, "landmarks", f"a matrix among {count:,} takes {8 * count**2 / 1e6:.3g} MB")


def draw_rows(length: int, sample: Sample, count: int, seed: int) -> Array:
    """Up to `count` distinct row numbers, in random order, with chances in proportion to the weights.

    Rows of weight zero do not affect the draw.
    """
    weights = sample.weights(slice(0, length))
    if weights is None:
        return _draw_evenly(length, count, seed)
    present = np.flatnonzero(weights)
    if not len(present):
        raise ValueError("No row has a weight above zero")
    weights = weights[present]
    if weights.min() == weights.max():
        return present[_draw_evenly(len(present), count, seed)]
    # Weighted sampling without replacement: keep the smallest exponential variates divided by the weights.
    times = np.log(np.random.default_rng(seed).standard_exponential(len(present))) - np.log(weights)
    first = np.argpartition(times, min(count, len(times)) - 1)[:count]
    return present[first[np.argsort(times[first])]]


def _draw_evenly(length: int, count: int, seed: int) -> Array:
    if length <= _MOST_SHUFFLED:
        return np.random.RandomState(seed % 2**32).permutation(length)[:count].copy()
    return np.random.default_rng(seed).choice(length, min(count, length), replace=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class _DrawnRows(Collect):
    """Its fields say how to draw, not which rows, so a fold's candidates share one request."""

    length: int
    among: Sample
    count: int
    seed: int
    # Rows that were drawn already.
    given: Array | None = None

    takes_terms = False

    @cached_property
    def _drawn(self) -> Array:
        return draw_rows(self.length, self.among, self.count, self.seed) if self.given is None else self.given

    @cached_property
    def _chosen(self) -> ChosenRows:
        return ChosenRows(rows=np.sort(self._drawn))

    def fold(self, state: Pieces | None, block: Block) -> Pieces:
        block.require_finite(weights=self.among.weights(block.rows))
        return self._chosen.fold(state, block)

    def finish(self, state: Pieces) -> Landmarks:
        rows, values = self._chosen.rows, row_major(super().finish(state))
        return Landmarks(rows, values, np.searchsorted(rows, self._drawn))

    def gathered_bytes(self, form: Form) -> int:
        return int(min(self.count, self.length) * form.shape[1] * form.cell_bytes)

    def line_bytes(self, length: int, form: Form) -> float:
        return length * form.cell_bytes


def landmark_request(X: Matrix, sample: Sample, count: int, seed: int = 0) -> Request:
    """What `draw_landmarks` asks, for a plan to `estimate`."""
    return Request(X, _DrawnRows(length=X.shape[0], among=sample, count=int(count), seed=seed))


def draw_landmarks(X: Matrix, sample: Sample, count: int, seed: int) -> Solver[Landmarks]:
    """`count` rows of the sample, or all if it has no more, in one pass that refuses NaN and infinity."""
    (landmarks,) = yield [landmark_request(X, sample, count, seed)]
    return landmarks


def gather_landmarks(X: Matrix, sample: Sample, rows: Array) -> Solver[Landmarks]:
    """As `draw_landmarks`, for those rows."""
    return ask(X, _DrawnRows(length=X.shape[0], among=sample, count=len(rows), seed=0, given=rows))
