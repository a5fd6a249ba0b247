"""The base of every estimator, and `dml.plan`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dml.base.columns import matched_to, without_other_columns
from dml.base.inputs import as_matrix, with_sample
from dml.engine.drive import drive, in_memory, plan_rounds
from dml.engine.kept.policy import with_kept_copy
from dml.engine.matrix import Matrix
from dml.engine.passes.results import Origin, note_names, note_rows
from dml.engine.report import Meter, Plan
from dml.engine.sample import Sample
from dml.engine.solver import Request, Solver
from dml.numerics.arrays import Array
from dml.reductions.finite import RequireFinite
from dml.storage.naming.names import LazyNames, as_names


class Fitted(NamedTuple):
    """What a fit adds to its report."""

    solver: str
    error_estimate: float | None = None


class Estimator(BaseEstimator, ABC):
    """A subclass gives `_solve` and `_plan`. Driving `_fitting` fits it, alone or in lockstep."""

    # Whether `_solve` takes a long `y` as a `RowVector`. Otherwise `_targets` loads it.
    _lazy_targets = False

    @abstractmethod
    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        """Check the parameters, ask for reductions, and set the fitted attributes."""

    @abstractmethod
    def _plan(self, X: Matrix, y: Any) -> Plan: ...

    def _open(self, X: Any) -> Matrix:
        """`X` as `_solve` and the views take it."""
        return as_matrix(X)

    def _targets(self, y: Any, X: Matrix) -> Any:
        """`y` as `_solve` takes it."""
        return None

    def _fitting(self, X: Matrix, y: Any, sample: Sample, meter: Meter, **options: Any) -> Solver[Self]:
        fitted = yield from self._solve(X, y, sample, **options)
        self.n_features_in_ = X.shape[1]
        for name, known in ("feature_names_in_", X.feature_names), ("alleles_in_", X.facts.alleles()):
            self.__dict__.pop(name, None)
            if known is not None:
                setattr(self, name, known)
        self.report_ = meter.report(*fitted)
        return self

    def _fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Self:
        meter, matrix = Meter(), self._open(X)
        with self._unchanged_on_failure():
            y, sample = with_sample(y, sample_weight, matrix)
            targets = self._targets(y, matrix)
            fitting = self._fitting(matrix, targets, sample, meter, **options)
            job = self, targets, sample, options
            return drive(fitting, matrix, meter, type(self).__name__, job, partial(plan_aside, self, matrix))

    @contextmanager
    def _unchanged_on_failure(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _open_like_fit(self, X: Any) -> Matrix:
        """Open new data, as a view of the columns that `fit` saw: by name if both have names."""
        check_is_fitted(self)
        matrix, name = self._open(without_other_columns(X, self)), type(self).__name__
        matrix = matched_to(matrix, self)
        if matrix.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {matrix.shape[1]} features, but {name} is expecting {self.n_features_in_} "
                "features as input."
            )
        return matrix

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def output(
    view: Matrix, then: Callable[[Any], Any] | None = None, columns: Callable[[], Any] | None = None
) -> Any:
    """In memory for in-memory input, and otherwise a lazy Dask array from which `dml.open` gets the names.

    `then` reshapes or converts the array, and must keep its rows. `columns()` names the result's columns;
    it is used only if the input had names, so that what is nameless is also written without any.
    """
    if not view.shape[1]:
        return (np if view.source.in_memory else da).empty(view.shape, dtype=view.dtype)
    if view.source.in_memory:
        return note_rows(in_memory(view) if then is None else then(in_memory(view)), view.lazy_row_names)
    if columns is not None:
        view = view.with_names(feature_names=partial(_if_named, view, columns))
    array = view.to_dask()
    if then is None or (result := then(array)) is array:
        return array
    names = view.lazy_feature_names if result.shape == view.shape else None
    note_names(result, view.lazy_row_names, names, origin=Origin(view.view, then))
    return result


def with_rows_of(X: Matrix, result: Any, feature_names: LazyNames | None = None) -> Any:
    """`result`, which has a row for each of those of `X`, and now has their names."""
    if not isinstance(result, da.Array):
        return note_rows(result, X.lazy_row_names)
    note_names(result, X.lazy_row_names, feature_names)
    return result


def _if_named(view: Matrix, columns: Callable[[], Any]) -> Array | None:
    names = columns() if view.lazy_row_names.exist or view.source_names() is not None else None
    return None if names is None or len(names) != view.shape[1] else as_names(names)


def flat(values: Any) -> Any:
    """One column as a vector; more as they are."""
    return values[:, 0] if values.shape[1] == 1 else values


def flat_as(dtype: np.dtype) -> Callable[[Any], Any]:
    return lambda values: flat(values).astype(dtype)


def plan_aside(estimator: Estimator, X: Matrix) -> Plan:
    """For a fit that is about to start: it reads no `y`, and uses up no generator among the parameters."""
    return clone(estimator)._plan(X, None)


def plan(estimator: Any, X: Any, y: Any = None) -> Plan:
    """What `estimator.fit(X, y)` is expected to cost, found without a pass over `X`.

    Returns the `solver`, the `passes` for well-conditioned data, the working `memory` of each process in
    bytes, and the `tasks` of the main pass. Raises `MemoryError`, with the size needed, if the workers or
    the client cannot keep to `dml.memory-limit`.
    """
    if not isinstance(estimator, Estimator):
        raise TypeError(f"dml.plan takes one of dml's estimators, not a {type(estimator).__name__}")
    matrix = estimator._open(X)
    found = with_kept_copy(estimator._plan(matrix, y), matrix.source)
    tasks = found.tasks
    if found.passes and not tasks:
        # An estimator that does not say is taken to have small states and little arithmetic.
        tasks = plan_rounds("", Request(matrix, RequireFinite())).tasks
    return Plan(found.solver, int(found.passes), int(found.memory), tasks)
