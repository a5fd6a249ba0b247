"""`y` as numbers or as labels, in the order of the rows of X."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import check_classification_targets

from dml.base.alignment import LEAVE_OUT, RowOrder, has_nan, read_vector, row_vector
from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import first_row, for_tasks, is_long, over_rows, stored
from dml.engine.sample import Sample
from dml.engine.signature import signature
from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.tally import distinct
from dml.storage.row_vectors import DerivedVector, RowValues, RowVector, column_of, mapped, values_at

__all__ = ["Labels", "as_labels", "as_numbers", "labels_of", "read_vector"]

# Looking up text, or more classes than this, is too slow to repeat in each pass.
_MOST_SEARCHED = 1000


@dataclass(frozen=True, eq=False)
class Labels:
    """The sorted distinct labels, and each row's position among them."""

    classes: Array
    # A `RowVector` only for those who ask for `lazy` labels.
    codes: Any

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.classes[np.asarray(self.codes)], dtype)

    def loaded(self) -> "Labels":
        """With the codes in memory: the same array each time."""
        return Labels(self.classes, np.asarray(self.codes)) if isinstance(self.codes, RowVector) else self

    def totals(self, X: Matrix, sample: Sample) -> tuple[Array, Array]:
        """For each class, how many of its rows have a weight, and the sum of the weights."""
        # The candidates of a fold all ask for these.
        known = self._totals if isinstance(self.codes, RowVector) else {}
        if (key := signature(sample)) not in known:
            known[key] = sample, over_rows(X, _class_totals, self.codes, len(self.classes), sample)
        counts, weights = known[key][1]
        return counts.astype(np.int64), weights

    @cached_property
    def _totals(self) -> dict[Any, tuple[Sample, Array]]:
        return {}


def _class_totals(rows: slice, codes: RowValues, classes: int, sample: Sample) -> Array:
    own, weights = codes[rows], sample.weights(rows)
    counts = np.bincount(own if weights is None else own[weights > 0], minlength=classes)
    return np.array([counts, counts if weights is None else np.bincount(own, weights, classes)], FLOAT64)


class _CheckedNumbers(DerivedVector):
    """Finite, so that each fit of a search need not check them again."""


def as_numbers(y: Any, X: Matrix | RowOrder, *, several: bool = False, lazy: bool = False) -> Any:
    """Finite float64 targets of shape (n_samples,) or, if `several`, also (n_samples, n_targets).

    They are an array or, if they are long and may be `lazy`, a `RowVector`.
    """
    if lazy and isinstance(y, _CheckedNumbers) and (several or y.ndim == 1):
        return y
    values = _read_target(y, X, several, lazy)
    if isinstance(values, RowVector) and values.dtype.kind in "biuf":
        _require_finite(values, RowOrder.of(X).matrix)
        return _CheckedNumbers(values.shape, FLOAT64, values_at, (values,))
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must be real")
    try:
        numbers = np.asarray(values).astype(FLOAT64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must hold numbers: {error}") from None
    _require_finite(numbers)
    return (
        as_numbers(numbers, X, several=several, lazy=True)
        if lazy and numbers.size and _is_long(X)
        else numbers
    )


def as_labels(y: Any, X: Matrix | RowOrder, *, lazy: bool = False) -> Labels:
    """The codes are an array or, if they are long and may be `lazy`, a `RowVector`."""
    if isinstance(y, Labels):
        return y if lazy else y.loaded()
    return labels_of(_read_target(y, X, False, lazy), RowOrder.of(X).matrix if lazy else None)


def labels_of(values: RowValues, X: Matrix | None = None) -> Labels:
    """With `X`, long codes are lazy."""
    labels = coded(values, X, "y", check_classes)
    check_classes(labels.classes)
    return labels


def check_classes(classes: Array) -> None:
    """Refuse distinct values that are no labels, such as measurements."""
    # Twice over, or scikit-learn warns that nearly every label is unique.
    check_classification_targets(np.tile(classes, 2))


def coded(
    values: RowValues, X: Matrix | None, name: str, check_fractions: Callable[[Array], Any] | None = None
) -> Labels:
    """Any finite values as labels. `check_fractions` may refuse lazy ones before they fill the memory."""
    _require_finite(values, X, name)
    if isinstance(values, RowVector):
        assert X is not None
        return _with_codes(values, over_rows(X, _distinct_in, values, check_fractions, merge=np.union1d), X)
    try:
        classes, codes = distinct(values)
    except TypeError:
        row = next((row for row, label in enumerate(values) if type(label) is not type(values[0])), 0)
        raise ValueError(
            f"{name} has a missing label, or mixes types: {values[0]!r} and, at row {row:,}, {values[row]!r}"
        ) from None
    codes = codes.astype(np.int32)
    return Labels(classes, codes if X is None else for_tasks(codes, X))


def _distinct_in(rows: slice, values: RowVector, check_fractions: Callable[[Array], Any] | None) -> Array:
    found = distinct(values[rows])[0]
    if check_fractions is not None and found.dtype.kind == "f" and (found % 1).any():
        check_fractions(found)
    return found


def _with_codes(values: RowVector, classes: Array, X: Matrix) -> Labels:
    is_number = values.dtype.kind in "biuf"
    if not (is_number and np.array_equal(classes, np.arange(len(classes)))):
        values = mapped(values, np.min_scalar_type(len(classes)), positions_among, classes)
    if not is_number or len(classes) > _MOST_SEARCHED:
        values = stored(values, X)
    return Labels(classes, mapped(values, np.int32, np.asarray))


def positions_among(values: Array, known: Array) -> Array:
    return np.searchsorted(known, values)


def _is_long(X: Matrix | RowOrder) -> bool:
    matrix = RowOrder.of(X).matrix
    return matrix is not None and is_long(matrix)


def _read_target(y: Any, X: Matrix | RowOrder, several: bool, lazy: bool) -> RowValues:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None")
    values = (row_vector if lazy else read_vector)(y, "y", X)
    if values.ndim == 1 or several:
        return values
    if values.shape[1] != 1:
        raise ValueError(f"y should be a 1d array, got an array of shape {values.shape} instead")
    message = "A column-vector y was passed when a 1d array was expected. It is read as shape (n_samples,)."
    warnings.warn(message, DataConversionWarning, stacklevel=2)
    return column_of(values, 0)


def _require_finite(values: RowValues, X: Matrix | None = None, name: str = "y") -> None:
    if values.dtype.kind != "f" or (isinstance(values, np.ndarray) and np.isfinite(values).all()):
        return
    row, count = first_row(X, _not_finite, values)
    if not count:
        return
    cells = np.ravel(values[row])
    if not np.isnan(cells[~np.isfinite(cells)][0]):
        raise ValueError(f"{name} contains infinity at row {row:,}")
    count = first_row(X, _nan_in, values)[1]
    raise ValueError(
        f"{name} contains NaN at row {row:,}, and in {count:,} of the {len(values):,} rows in all. "
        f"{LEAVE_OUT}"
    )


def _nan_in(rows: slice, values: RowValues) -> Array:
    return has_nan(values[rows])


def _not_finite(rows: slice, values: RowValues) -> Array:
    return ~np.isfinite(values[rows]).reshape(rows.stop - rows.start, -1).all(axis=1)
