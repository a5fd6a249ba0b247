"""The group lasso, with and without cross-validation."""

from numbers import Integral
from typing import Any

import numpy as np

from dml.base.parameters import check_number
from dml.linear_model._lasso.column_groups import ColumnGroups
from dml.linear_model.penalised import check_numbers
from dml.linear_model.sparse_penalty import OneSparsePenalty, SparseRegressor, ValidatedSparsePenalty
from dml.numerics.arrays import Array


class _Grouped(SparseRegressor):
    groups: Any
    weights: Any

    def _groups(self, width: int) -> ColumnGroups:
        labels = _labels(1 if self.groups is None else self.groups, width)
        sizes = np.bincount(labels)
        if self.weights is None:
            return ColumnGroups(labels, np.sqrt(sizes))
        weights = check_numbers(self.weights, "weights")
        if len(weights) != len(sizes) or not weights.all():
            raise ValueError(f"weights must have one value above zero for each of the {len(sizes):,} groups")
        return ColumnGroups(labels, weights)


def _labels(groups: Any, width: int) -> Array:
    """Each column's group, numbered from zero."""
    if isinstance(groups, str) or not np.iterable(groups):
        check_number(groups, "groups", least=1, integer=True)
        size = int(groups)
        if width % size:
            raise ValueError(f"groups={size} does not divide the columns of X: n_features={width}")
        return np.arange(width) // size
    groups = list(groups)
    if groups and np.ndim(groups[0]):
        return _labels_of_lists(groups, width)
    if len(groups) == width:
        return np.unique(groups, return_inverse=True)[1]
    if all(isinstance(size, Integral) and int(size) > 0 for size in groups) and sum(groups) == width:
        return np.repeat(np.arange(len(groups)), groups)
    raise ValueError(
        f"groups has {len(groups):,} entries, but X has n_features={width}: give a label for each column, "
        "sizes that add up to the number of columns, or lists of column numbers"
    )


def _labels_of_lists(groups: list[Any], width: int) -> Array:
    columns = np.concatenate([np.ravel(group) for group in groups])
    if columns.dtype.kind not in "iu" or columns.min() < 0 or columns.max() >= width:
        raise ValueError(f"groups must be lists, none empty, of column numbers from 0 to {width - 1:,}")
    counts = np.bincount(columns, minlength=width)
    for column in np.flatnonzero(counts != 1)[:1]:
        raise ValueError(f"Column {column:,} is in {counts[column]} groups; each must be in exactly one")
    return np.repeat(np.arange(len(groups)), [np.size(group) for group in groups])[np.argsort(columns)]


class GroupLasso(_Grouped, OneSparsePenalty):
    """Minimise `|y - X b|**2 / (2 n) + alpha * sum(weights[g] * |b[g]|)`, which drops whole groups.

    Passes, memory and attributes are those of `ElasticNet`.

    Parameters
    ----------
    groups : int, list or None
        The size of equal runs of columns; a label for each column; the size of each run; or a list of
        column numbers for each group. None puts each column in a group of its own.
    alpha : float
    weights : array of shape (n_groups,), or None
        Labels count in sorted order. None means the square roots of the groups' sizes.
    fit_intercept, max_iter, tol : as in `ElasticNet`
    """

    def __init__(
        self,
        groups: Any = None,
        alpha: float = 1.0,
        *,
        weights: Any = None,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
    ) -> None:
        self.groups = groups
        self.alpha = alpha
        self.weights = weights
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol


class GroupLassoCV(_Grouped, ValidatedSparsePenalty):
    """`GroupLasso` with the penalty that has the least held-out squared error.

    `groups` and `weights` are as in `GroupLasso`. The other parameters, the attributes and the costs are
    those of `ElasticNetCV`.
    """

    def __init__(
        self,
        groups: Any = None,
        *,
        weights: Any = None,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
    ) -> None:
        self.groups = groups
        self.weights = weights
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.cv = cv
