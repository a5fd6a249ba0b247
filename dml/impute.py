"""Fill in missing values."""

import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import Bunch, Tags

from dml.base.estimator import Fitted
from dml.base.parameters import check_choice, check_flag
from dml.base.steps import SimpleTransformer, one_pass
from dml.engine.matrix import Matrix
from dml.engine.reduction import Reduction
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, Sample, are_counts
from dml.engine.solver import Solver, ask
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.numerics.distributions import Column, median, most_frequent
from dml.reductions.observed import ObservedMoments
from dml.reductions.whole_columns import EachColumn, WholeColumns
from dml.transforms.columns import select_columns
from dml.transforms.missing import FillAndFlag, FillMissing, MarkMissing

__all__ = ["SimpleImputer"]


class SimpleImputer(SimpleTransformer):
    """Replace missing numbers with a statistic of their column. Sparse input stays sparse.

    "mean" and "constant" take one pass over any chunking, in memory proportional to the number of columns.
    The other strategies are exact, and read whole columns.

    Parameters
    ----------
    missing_values : number
        None and `pandas.NA` mean NaN.
    strategy : {"mean", "median", "most_frequent", "constant"} or callable
        A callable takes a column's observed values.
    fill_value : number, optional
        For "constant"; 0 by default.
    add_indicator : bool
        Append an indicator for each column that had missing values in `fit`. It needs whole rows.
    keep_empty_features : bool
        Keep columns with no observed value, filled with 0 or `fill_value`. Otherwise they are left out.

    Attributes
    ----------
    statistics_ : ndarray of shape (n_features,)
        NaN for the columns that are left out.
    indicator_ : None, or a record whose `features_` are the columns that have an indicator
    """

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        strategy: Any = "mean",
        fill_value: float | None = None,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
    ) -> None:
        self.missing_values = missing_values
        self.strategy = strategy
        self.fill_value = fill_value
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features

    @property
    def _marker(self) -> Any:
        """The number that stands for a missing value, unless that is NaN."""
        is_number = isinstance(self.missing_values, Real) and not np.isnan(float(self.missing_values))
        return self.missing_values if is_number else None

    def _marked(self, X: Matrix) -> Matrix:
        if self._marker == 0 and X.form.density is not None:
            raise ValueError("missing_values=0 would make a sparse matrix dense; pass a dense array instead")
        return X if self._marker is None else X.then(MarkMissing(self._marker))

    def _reduction(self, sample: Sample) -> Reduction:
        check_flag(self.add_indicator, "add_indicator")
        check_flag(self.keep_empty_features, "keep_empty_features")
        if not callable(self.strategy):
            check_choice(self.strategy, "strategy", ("mean", "median", "most_frequent", "constant"))
        if isinstance(self.missing_values, str | bytes):
            raise TypeError(f"missing_values must be a number, not {self.missing_values!r}")
        if self.strategy == "constant" and not isinstance(self.fill_value, Real | None):
            raise TypeError(f"fill_value must be a number, not {self.fill_value!r}")
        if self.strategy in ("mean", "constant"):
            return ObservedMoments(sample)
        statistic = EachColumn(_summary, (self.strategy,))
        return WholeColumns(statistic, 2, sample, allow_missing=True)

    def _solver_name(self) -> str:
        return "moments" if self.strategy in ("mean", "constant") else "whole columns"

    def _plan(self, X: Matrix, y: Any) -> Plan:
        reduction = self._reduction(ALL_ROWS)
        return one_pass(self._solver_name(), self._marked(X), reduction)

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        reduction = self._reduction(sample)
        found = yield from ask(self._marked(X), reduction)
        values, has_missing = found.T if isinstance(found, np.ndarray) else (found.mean, found.missing_weight)
        empty, constant = np.isnan(values), 0.0
        if self.strategy == "constant":
            constant = float(self.fill_value or 0)
            values = np.full(len(values), constant)
        self.statistics_ = np.where(empty, constant if self.keep_empty_features else np.nan, values)
        self.indicator_ = Bunch(features_=np.flatnonzero(has_missing)) if self.add_indicator else None
        if not len(self._kept()):
            raise ValueError("No column has an observed value; set keep_empty_features=True to keep them")
        if empty.any() and not self.keep_empty_features:
            names = np.flatnonzero(empty) if X.feature_names is None else X.feature_names[empty]
            message = (
                f"Skipping features without any observed values: {len(names):,}, first {names[:5].tolist()}"
            )
            warnings.warn(message, UserWarning, stacklevel=2)
        return Fitted(self._solver_name())

    def _kept(self) -> Array:
        return np.flatnonzero(~np.isnan(self.statistics_) | self.keep_empty_features)

    def _filling(self, dtype: np.dtype) -> FillMissing:
        """Integers stay integers if the strategy picks a value that they can hold."""
        if self.strategy in ("most_frequent", "constant") and dtype.kind in "iu":
            with np.errstate(invalid="ignore"):
                whole = self.statistics_.astype(dtype)
            if (whole == self.statistics_)[self._kept()].all():
                return FillMissing(whole)
        return FillMissing(self.statistics_.astype(result_dtype(dtype), copy=False))

    def _view(self, X: Matrix) -> Matrix:
        marked, filling = self._marked(X), self._filling(X.dtype)
        if self.indicator_ is None:
            return select_columns(marked.then(filling).with_facts(X.facts), self._kept())
        return marked.then(
            FillAndFlag(filling, self._kept(), self.indicator_.features_), self._output_names(X)
        )

    def _names_out(self, names: Array) -> Array:
        flagged = [] if self.indicator_ is None else names[self.indicator_.features_]
        return np.array([*names[self._kept()], *(f"missingindicator_{name}" for name in flagged)], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._marker is None
        return tags


def _summary(column: Column, strategy: str | Callable[[Array], float]) -> Array:
    """The statistic, NaN if nothing is observed, and whether anything is missing."""
    missing = np.isnan(column.values)
    if missing.all():
        value = np.nan
    elif callable(strategy):
        repeats = np.ones(1) if column.weights is None else column.weights[~missing]
        if not are_counts(repeats):
            raise ValueError("A callable strategy takes no fractional row weights")
        value = strategy(column.values[~missing].repeat(repeats.astype(np.intp)))
    else:
        value = median(column) if strategy == "median" else most_frequent(column)
    return np.array([value, missing.any()], FLOAT64)
