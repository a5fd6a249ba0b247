"""Deal rows into parts of given sizes, such as folds, with nothing kept for each row."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dml.base.targets import Labels
from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import over_rows
from dml.engine.sample import AllRows, Sample
from dml.numerics.arrays import Array
from dml.storage.derived.taken_rows import stable_order
from dml.storage.row_vectors import PiecedVector, RowValues, piece_rows
from dml.storage.source import regular_edges

# scikit-learn shuffles an array of all the row numbers. Lazy data with more rows than this is dealt instead.
MOST_ROWS_SHUFFLED = 5_000_000


def is_dealt_when_shuffled(X: Matrix) -> bool:
    """It does not depend on the memory limit, so that a seed gives the same parts anywhere."""
    return X.shape[0] > MOST_ROWS_SHUFFLED and not X.source.in_memory


class Strata(NamedTuple):
    """The rows of a sample, by class. Without `codes`, they are all of one class."""

    codes: RowValues | None
    sample: Sample
    # Of the pieces of rows, and how many rows of each class lie before each edge.
    edges: Array
    before: Array
    # Each class's first row.
    firsts: Array

    @staticmethod
    def of(X: Matrix, labels: Labels | None, sample: Sample) -> "Strata":
        edges = regular_edges(X.shape[0], piece_rows(X.shape[0]))
        if labels is None and isinstance(sample, AllRows):
            return Strata(None, sample, edges, edges[:, None], np.zeros(1, np.int64))
        codes, classes = (None, 1) if labels is None else (labels.codes, len(labels.classes))
        counts, firsts = over_rows(X, _count, codes, sample, classes, edges, merge=_joined)
        return Strata(codes, sample, edges, np.cumsum([np.zeros(classes, np.int64), *counts], axis=0), firsts)

    @property
    def counts(self) -> Array:
        return self.before[-1]

    def deal(self, sizes: Array, seed: int | None) -> "Dealt":
        """`sizes`, of shape (n_classes, n_parts), adds up to `counts`."""
        return Dealt(self, sizes, seed)


def _classes_in(rows: slice, codes: RowValues | None, sample: Sample) -> tuple[Array, Array]:
    """The positions in `rows` that have a weight, and their classes."""
    weights = sample.weights(rows)
    kept = np.arange(rows.stop - rows.start) if weights is None else np.flatnonzero(weights)
    return kept, np.zeros(len(kept), np.uint8) if codes is None else codes[rows][kept]


def _count(
    rows: slice, codes: RowValues | None, sample: Sample, classes: int, edges: Array
) -> tuple[list[Array], Array]:
    counts, firsts = [], np.full(classes, edges[-1])
    for start, stop in pairwise(edges[(edges >= rows.start) & (edges <= rows.stop)].tolist()):
        kept, own = _classes_in(slice(start, stop), codes, sample)
        counts.append(np.bincount(own, minlength=classes))
        np.minimum.at(firsts, own, start + kept)
    return counts, firsts


def _joined(first: tuple[list[Array], Array], second: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
    return first[0] + second[0], np.minimum(first[1], second[1])


@dataclass(eq=False)
class Dealt(PiecedVector):
    """Each row's part; 0 for rows outside the sample.

    Without a `seed`, the rows of a class fill one part after another. With one, each piece of rows gives
    every part its share, and which of its rows go where is random.
    """

    strata: Strata
    sizes: Array
    seed: int | None

    def __post_init__(self) -> None:
        self.edges, self.dtype = self.strata.edges, np.min_scalar_type(self.sizes.shape[1])
        self.shape = (int(self.edges[-1]),)

    def _load_piece(self, number: int) -> Array:
        rows, (before, after) = slice(*self.edges[number : number + 2]), self.strata.before[number:][:2]
        generator = None if self.seed is None else np.random.default_rng([self.seed, number])
        by_class, parts = [], np.zeros(rows.stop - rows.start, self.dtype)
        for code in np.flatnonzero(after - before).tolist():
            counts = self._filled(code, after[code]) - self._filled(code, before[code])
            own = np.repeat(np.arange(len(counts), dtype=self.dtype), counts)
            by_class.append(own if generator is None else own[generator.permutation(len(own))])
        if by_class:
            kept, codes = _classes_in(rows, self.strata.codes, self.strata.sample)
            parts[kept if len(by_class) == 1 else kept[stable_order(codes)]] = np.concatenate(by_class)
        return parts

    def _filled(self, code: int, count: int) -> Array:
        """How many of the first `count` rows of a class are in each part."""
        sizes = self.sizes[code]
        return (
            np.clip(count - (sizes.cumsum() - sizes), 0, sizes) if self.seed is None else shares(sizes, count)
        )


def shares(sizes: Array, count: int) -> Array:
    """`count` in whole parts, in proportion to `sizes`. None shrinks as `count` grows to their sum."""
    found, left, total = [], int(count), int(sizes.sum())
    for size in sizes.tolist():
        found.append(left * size // max(total, 1))
        left, total = left - found[-1], total - size
    return np.array(found)
