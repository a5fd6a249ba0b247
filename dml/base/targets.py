"""`y` as numbers or as labels, in memory and in the order of the rows of X."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import check_classification_targets

from dml.base.alignment import LEAVE_OUT, RowOrder, read_vector
from dml.engine.matrix import Matrix
from dml.numerics.arrays import FLOAT64, Array

__all__ = ["Labels", "as_labels", "as_numbers", "labels_of", "read_vector"]


@dataclass(frozen=True, eq=False)
class Labels:
    """The sorted distinct labels, and each row's position among them."""

    classes: Array
    codes: Array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.classes[self.codes], dtype)


def as_numbers(y: Any, X: Matrix | RowOrder, *, several: bool = False) -> Array:
    """Finite float64 targets of shape (n_samples,) or, if `several`, also (n_samples, n_targets)."""
    values = _read_target(y, X, several)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must be real")
    try:
        values = values.astype(FLOAT64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must hold numbers: {error}") from None
    _require_finite(values)
    return values


def as_labels(y: Any, X: Matrix | RowOrder) -> Labels:
    if isinstance(y, Labels):
        return y
    return labels_of(_read_target(y, X, several=False))


def labels_of(values: Array) -> Labels:
    if values.dtype.kind == "f":
        _require_finite(values)
    try:
        classes, codes = np.unique(values, return_inverse=True)
    except TypeError:
        row = next((row for row, label in enumerate(values) if type(label) is not type(values[0])), 0)
        raise ValueError(
            f"y has a missing label, or mixes types: {values[0]!r} and, at row {row:,}, {values[row]!r}"
        ) from None
    # Twice over, or scikit-learn warns that nearly every label is unique.
    check_classification_targets(np.tile(classes, 2))
    return Labels(classes, codes.astype(np.int32))


def _read_target(y: Any, X: Matrix | RowOrder, several: bool) -> Array:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None")
    values = read_vector(y, "y", X)
    if values.ndim == 1 or several:
        return values
    if values.shape[1] != 1:
        raise ValueError(f"y should be a 1d array, got an array of shape {values.shape} instead")
    message = "A column-vector y was passed when a 1d array was expected. It is read as shape (n_samples,)."
    warnings.warn(message, DataConversionWarning, stacklevel=2)
    return values[:, 0]


def _require_finite(values: Array) -> None:
    if not np.isfinite(values).all():
        place = tuple(np.argwhere(~np.isfinite(values))[0])
        if not np.isnan(values[place]):
            raise ValueError(f"y contains infinity at row {place[0]:,}")
        count = np.isnan(values).reshape(len(values), -1).any(axis=1).sum()
        raise ValueError(
            f"y contains NaN at row {place[0]:,}, and in {count:,} of the {len(values):,} rows in all. "
            f"{LEAVE_OUT}"
        )
