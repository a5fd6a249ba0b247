"""The exact area under a ROC curve, for more scores than can be sorted in memory.

The pass that makes the scores sorts each block, and writes it to scratch space as a run: each distinct score
with the weight of its negative and of its positive rows. Then tasks each take one range of scores from all
the runs. The client gets every 1,024th score of each run, from which it cuts ranges that fit in memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.engine.reduction import Panels, Reduction
from dml.engine.rows.long_vectors import in_tasks
from dml.engine.solver import Solver
from dml.engine.view import Form
from dml.numerics.arrays import FLOAT64, Array
from dml.storage.block import Block
from dml.storage.row_vectors import RowValues
from dml.storage.scratch.folder import ScratchFolder, create_file

_STRIDE = 1024
# The memory for sorting one score with its weights, and the most to spend on one range.
_ENTRY_BYTES, _RANGE_BYTES = 80, 256_000_000


class Contest(NamedTuple):
    """For each `(column, code)` of `sides`, rows of that class should score above the others in that column.

    With a `rival`, the others are the rows of that class only.
    """

    sides: tuple[tuple[int, int], ...]
    rival: int | None = None


# A file's name, the types of its scores and its weights, and every `_STRIDE`th score.
Run = tuple[str, str, str, Array]


@dataclass(frozen=True, eq=False)
class SortedRuns(Reduction[list[list[Run]]]):
    """The runs of each contest. `truth` holds class codes."""

    truth: RowValues
    weights: RowValues | None
    contests: tuple[Contest, ...]
    folder: ScratchFolder
    # From a block's values to its columns of scores.
    scores_of: Callable[[Array], Array]

    panels = Panels.ROWS

    def fold(self, state: list[list[Run]] | None, block: Block) -> list[list[Run]]:
        block.require_finite()
        scores, truth = self.scores_of(block.dense()).reshape(block.shape[0], -1), self.truth[block.rows]
        weights = np.ones(len(truth), np.uint32) if self.weights is None else self.weights[block.rows]
        state = state or [[] for _ in self.contests]
        for number, contest in enumerate(self.contests):
            for column, code in contest.sides:
                kept = slice(None) if contest.rival is None else (truth == code) | (truth == contest.rival)
                positive = weights[kept] * (truth[kept] == code)
                if len(positive):
                    curve = _collapsed(scores[kept, column], weights[kept] - positive, positive)
                    state[number].append(self._saved(f"{number}-{column}-{block.row_start}", *curve))
        return state

    def _saved(self, name: str, scores: Array, negative: Array, positive: Array) -> Run:
        most = max(negative.max(), positive.max())
        kinds = scores.dtype.str, (np.min_scalar_type(most) if self.weights is None else FLOAT64).str
        entries = np.empty(len(scores), _entry_type(*kinds))
        entries["score"], entries["negative"], entries["positive"] = scores, negative, positive
        with create_file(self.folder, name) as file:
            file.write(entries.view(np.uint8).data)
        return name, *kinds, scores[::_STRIDE].copy()

    def merge(self, first: list[list[Run]], second: list[list[Run]]) -> list[list[Run]]:
        return [mine + other for mine, other in zip(first, second, strict=True)]

    def fold_bytes(self, form: Form) -> int:
        """Each run is opened for every range, so long runs are far cheaper than short ones."""
        return _RANGE_BYTES // 32

    def line_bytes(self, length: int, form: Form) -> float:
        return 8 * length + _ENTRY_BYTES


def _entry_type(score: str, weight: str) -> np.dtype:
    return np.dtype([("score", score), ("negative", weight), ("positive", weight)])


def _collapsed(scores: Array, negative: Array, positive: Array) -> tuple[Array, Array, Array]:
    """The distinct scores, rising, with the weights of each."""
    order = np.argsort(scores)
    scores = scores[order]
    starts = np.flatnonzero(np.append(True, scores[1:] != scores[:-1]))
    return scores[starts], np.add.reduceat(negative[order], starts), np.add.reduceat(positive[order], starts)


class Area(NamedTuple):
    """Under the curve, as a share; NaN if a side has no weight. With the weights of the two sides."""

    share: float
    negative: float
    positive: float


def areas(
    X: Matrix, runs: SortedRuns, reading: Solver[Any], max_fpr: float | None = None
) -> Solver[list[Area]]:
    """For each contest, where `reading` asks for `runs`. The folder is removed."""
    try:
        return [_area(X, _Ranges(runs.folder, own), max_fpr or 1) for own in (yield from reading)]
    finally:
        runs.folder.remove()


@dataclass(frozen=True, eq=False)
class _Ranges:
    folder: ScratchFolder
    runs: Sequence[Run]

    def __call__(self, item: tuple[Any, Any, float], _: Any) -> tuple[float, float, float]:
        """Of the scores from `low` to below `high`: the weights of the two sides, and the area that they add.

        The area is in units of weight, and ends where the negative rows weigh `most`.
        """
        low, high, most = item
        parts = [self._between(run, low, high) for run in self.runs]
        scores = np.concatenate([part["score"] for part in parts])
        sides = [
            np.concatenate([part[side] for part in parts], dtype=FLOAT64) for side in ("negative", "positive")
        ]
        del parts
        if not len(scores):
            return 0.0, 0.0, 0.0
        negative, positive = (side[::-1] for side in _collapsed(scores, *sides)[1:])
        del scores, sides
        # Ties make a straight line, which `most` may cut.
        widths = np.clip(most - (negative.cumsum() - negative), 0, negative)
        heights = positive.cumsum() - positive * (1 - widths / np.where(negative > 0, 2 * negative, 1))
        return negative.sum(), positive.sum(), widths @ heights

    def _between(self, run: Run, low: Any, high: Any) -> Array:
        name, score, weight, marks = run
        kind = _entry_type(score, weight)
        first = 0 if low is None else max(marks.searchsorted(low, "right") - 1, 0)
        last = len(marks) if high is None else marks.searchsorted(high)
        if last <= first:
            return np.empty(0, kind)
        with self.folder.open(name) as file:
            file.seek(int(first) * _STRIDE * kind.itemsize)
            entries = np.frombuffer(file.read(int(last - first) * _STRIDE * kind.itemsize), kind)
        start, stop = (None if end is None else entries["score"].searchsorted(end) for end in (low, high))
        return entries[start:stop].copy()


def _area(X: Matrix, ranges: _Ranges, max_fpr: float) -> Area:
    budget, marks = Budget.of(X.source), np.sort(np.concatenate([run[3] for run in ranges.runs]))
    # A kept copy of X may have most of the limit.
    allowed = min(budget.limit // (4 * budget.threads), _RANGE_BYTES)
    step = max(allowed // (_ENTRY_BYTES * _STRIDE), 1)
    spans = list(pairwise([None, *np.unique(marks[step::step]), None]))[::-1]
    negative, positive, own = np.array(in_tasks(X, ranges, [(*span, np.inf) for span in spans], allowed)).T
    if not (negative.any() and positive.any()):
        return Area(np.nan, negative.sum(), positive.sum())
    widths = negative
    if max_fpr < 1:
        widths = np.clip(max_fpr * negative.sum() - (negative.cumsum() - negative), 0, negative)
        cut = int(np.argmax(widths < negative))
        own[cut:] = 0
        own[cut] = in_tasks(X, ranges, [(*spans[cut], widths[cut])], allowed)[0][2]
    share = (own.sum() + widths @ (positive.cumsum() - positive)) / (negative.sum() * positive.sum())
    if max_fpr < 1:
        # McClish's standardisation, as in scikit-learn: chance gives a half, and a perfect ranking one.
        share = (1 + (share - max_fpr**2 / 2) / (max_fpr - max_fpr**2 / 2)) / 2
    return Area(float(share), negative.sum(), positive.sum())
