"""Score centred columns against vectors: exactly, or between bounds that cheap products give."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dml.engine.matrix import Matrix
from dml.engine.sample import Sample, weights_in
from dml.numerics.arrays import FLOAT64, Array
from dml.reductions.target_moments import target_moments
from dml.storage.row_vectors import DerivedVector, RowVector

# Scores this close, relatively, are equal: BLAS rounds equal columns differently in different places.
TIE = 1e-11
# A column counts as linearly dependent on others if less than this share of its squared length is outside
# their span.
DEPENDENT = 1e-13


class Centred(NamedTuple):
    """`values[j] = sqrt(w) * (column j - means[j])` in float64, and its squared length."""

    values: Array
    means: Array
    squares: Array


def centred(columns: Array, weights: Array | None, centre: bool = True) -> Centred:
    """From shape (n_columns, n_rows). Constant columns, and rows of weight zero, give exact zeros."""
    values, means = np.array(columns, FLOAT64, order="C"), np.zeros(len(columns))
    with np.errstate(invalid="ignore", over="ignore"):
        if centre:
            means += values[:, 0 if weights is None else np.argmax(weights)]
            values -= means[:, None]
        if weights is not None:
            values[:, weights == 0] = 0.0
        if centre:
            offsets = values.mean(axis=1) if weights is None else values @ (weights / weights.sum())
            values -= offsets[:, None]
            means += offsets
        if weights is not None:
            values *= np.sqrt(weights)
        return Centred(values, means, np.einsum("ij,ij->i", values, values))


def centred_targets(y: Array, weights: Array | None, centre: bool = True) -> Centred:
    """`centred`, for finite `y` of shape (n_rows,) or (n_rows, n_targets)."""
    targets = centred(y.reshape(len(y), -1).T, weights, centre)
    _require_squares(targets.squares)
    return targets


def centred_by_rows(X: Matrix, y: RowVector, sample: Sample, centre: bool = True) -> Centred:
    """`centred_targets`, with lazy values of shape (n_rows, n_targets), as `ColumnProducts` takes them."""
    (weight,), (shift,), (offset,), (squares,) = target_moments(X, y, [sample])
    if not centre:
        squares, shift, offset = squares + weight * (shift + offset) ** 2, 0 * shift, 0 * offset
    _require_squares(squares)
    values: Any = DerivedVector((len(y), len(shift)), FLOAT64, _centred_rows, (y, sample, shift, offset))
    return Centred(values, shift + offset, squares)


def _centred_rows(rows: slice, y: RowVector, sample: Sample, shift: Array, offset: Array) -> Array:
    values = y[rows].reshape(rows.stop - rows.start, -1) - shift - offset
    return values * np.sqrt(weights_in(rows, sample))[:, None]


def _require_squares(squares: Array) -> None:
    if not np.isfinite(squares).all():
        raise ValueError("y is too large to square; rescale it")


def first_best(scores: Array) -> Array:
    """Along the last axis, the first position that ties with the largest score."""
    return np.argmax(scores >= scores.max(axis=-1, keepdims=True) * (1 - TIE), axis=-1)


@dataclass(frozen=True, eq=False)
class ColumnQuery:
    """Column `x` scores `|v @ (sqrt(w) * (x - mean))|` against each row `v` of `vectors`.

    So a residual `r` is given as `sqrt(w) * r`. All arrays span every row of the matrix, in float64, and are
    zero where the weight is. With `centre`, `vectors` and `basis` must be orthogonal to `sqrt(w)`.
    """

    vectors: Array
    weights: Array | None = None
    centre: bool = True
    # Divide each score by the column's length.
    unit_length: bool = True
    # Negative products score zero.
    positive: bool = False
    # A column wins a vector only with at least this score. A floor spares the exact scoring of the rest.
    floor: Array | float = 0.0
    # Columns that score zero, such as those already held.
    ignored: Array = field(default_factory=lambda: np.zeros(0, np.intp))
    # Orthonormal rows whose span does not count in a column's length: all of them for the last vector,
    # one fewer for the vector before it, and so on.
    basis: Array | None = None
    # For each vector, the length of its rounding error. What that could add to a column's score is taken off.
    errors: Array | None = None

    @cached_property
    def lengths(self) -> Array:
        return np.sqrt(np.einsum("ij,ij->i", self.vectors, self.vectors))

    @property
    def _divisors(self) -> Array:
        return np.where(self.lengths > 0, self.lengths, 1.0)

    @property
    def direction_count(self) -> int:
        return len(self.vectors) + (0 if self.basis is None else len(self.basis))

    def directions(self) -> Array:
        """The vectors at unit length, then the basis."""
        unit = self.vectors / self._divisors[:, None]
        return unit if self.basis is None else np.concatenate([unit, self.basis])

    def scores(self, products: Array, squares: Array, slack: Array | None = None) -> Array:
        """Scores against the unit vectors, from products with `directions()` and squared lengths.

        `slack` is the error of the products, relative to each column's length. A positive one gives upper
        bounds, and a negative one lower bounds.
        """
        count, dtype = len(self.vectors), products.dtype
        lengths = np.sqrt(squares).astype(dtype)
        scores = np.maximum(products[:count], 0) if self.positive else np.abs(products[:count])
        if slack is not None:
            scores += slack.astype(dtype) * lengths
        if self.errors is not None:
            scores -= np.outer(np.minimum(self.errors / self._divisors, 1).astype(dtype), lengths)
            np.maximum(scores, 0, out=scores)
        if not self.unit_length:
            return scores
        inverse = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
        if self.basis is None:
            scores *= inverse if slack is None else inverse * (1 + slack).astype(dtype)
            return scores
        inside = np.zeros((len(self.basis) + 1, len(squares)))
        np.cumsum((products[count:] * inverse) ** 2, axis=0, out=inside[1:])
        outside = 1 - inside[-count:] - (0 if slack is None else slack * (1 + 2 * np.sqrt(len(self.basis))))
        if slack is not None:
            outside = np.maximum(outside, DEPENDENT)
        return np.where(outside >= DEPENDENT, scores * inverse / np.sqrt(np.maximum(outside, DEPENDENT)), 0.0)

    def exact_scores(self, columns: Centred) -> Array:
        """Of shape (n_vectors, n_columns)."""
        products = [part @ columns.values.T for part in (self.vectors, self.basis) if part is not None]
        products[0] /= self._divisors[:, None]
        return self.scores(np.concatenate(products), columns.squares) * self.lengths[:, None]
