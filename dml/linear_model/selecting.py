"""The base of regressors that choose a few columns, and their rules for how many."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from dml.base.parameters import check_choice, check_flag, check_number
from dml.base.transformer import Transformer
from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import observations
from dml.engine.sample import Sample
from dml.engine.solver import Solver, together
from dml.linear_model._greedy.evidence import step_counts
from dml.linear_model._greedy.path import Criterion, GreedyPath, Stop
from dml.linear_model._greedy.problem import Selection
from dml.linear_model.base import LinearRegressor
from dml.numerics.arrays import Array
from dml.storage.row_vectors import column_of
from dml.transforms.checked_columns import CheckedColumns
from dml.transforms.columns import select_columns

CRITERIA = "auto", "aic", "bic", "ebic"


def sparse_size(count: float, width: int) -> int:
    """About the most columns that `count` observations can single out among `width`."""
    return max(int(count / math.log(max(width, 3))), 1)


class SelectingRegressor(LinearRegressor, Transformer):
    """It predicts from the selected columns, and `transform` gives them."""

    fit_intercept: bool
    selected_: Any
    selected_names_: Any

    def _stop(self, X: Matrix, sample: Sample, size: Any, name: str, criterion: str) -> Stop:
        """For the parameter `name`, whose value is `size`."""
        check_flag(self.fit_intercept, "fit_intercept")
        check_choice(criterion, "criterion", CRITERIA)
        width = X.shape[1]
        if size is not None:
            check_number(size, name, least=1, integer=True)
            if size > width:
                raise ValueError(f"{name}={size} cannot be more than the columns of X: n_features={width}")
            if criterion == "auto":
                return Stop(size, size)
        count, weight = observations(X, sample)
        # Near a saturated model the likelihood grows without bound, whatever the data.
        most = min(size or width, max(count - self.fit_intercept - 1, 0))
        if criterion == "auto" and count > width:
            criterion, most = "bic", min(most, max(count // 2, 10))
        elif criterion in ("auto", "ebic"):
            criterion, most = "ebic", most if size or count > width else min(most, sparse_size(count, width))
        return Stop(most, most, criterion=Criterion(criterion, count, weight, width, self.fit_intercept))

    def _set_paths(
        self, paths: Sequence[GreedyPath], stop: Stop, X: Matrix, y: Array, sample: Sample
    ) -> Solver[None]:
        """From one path for each target, of which `stop` chooses the start."""
        rule, targets = stop.criterion, [y] if y.ndim == 1 else [column_of(y, k) for k in range(y.shape[1])]
        found = yield from together(
            step_counts(X, target, sample, rule, [path]) for target, path in zip(targets, paths, strict=True)
        )
        tried = [(path, counts[0] if counts else None) for path, counts in zip(paths, found, strict=True)]
        kept = [path.first(stop.chosen(path, counts)) for path, counts in tried]
        coefficients = [path.coefficients() for path in kept]
        coef, origin = np.zeros((X.shape[1], len(kept))), np.zeros(X.shape[1] + len(kept))
        for target, (path, values) in enumerate(zip(kept, coefficients, strict=True)):
            coef[path.columns, target], origin[path.columns] = values[:, -1], path.means
            origin[X.shape[1] + target] = path.target_mean
        self._set_coefficients(coef, origin, X, y)

        def each(values: list[Any]) -> Any:
            return values[0] if y.ndim == 1 else values

        self.selected_ = each([path.columns for path in kept])
        self.selected_names_ = each([column_names(X, path.columns) for path in kept])
        self.coef_path_, self.residual_path_ = each(coefficients), each([path.rss for path in kept])
        self.n_iter_ = each([len(path) for path in kept])
        self.criterion_ = None if rule is None else rule.name
        self.criterion_path_ = (
            None
            if rule is None
            else each([rule.values(path.rss, path.sizes, counts) for path, counts in tried])
        )

    def _warn_if_short(self, stop: Stop, found: int) -> None:
        if stop.criterion is None and not stop.rss and found < stop.size:
            warnings.warn(
                f"{type(self).__name__} selected {found} of the {stop.size} columns asked for: y is fitted "
                "exactly, or the other columns add nothing to these",
                RuntimeWarning,
                stacklevel=2,
            )

    def _columns_out(self) -> Array:
        if isinstance(self.selected_, np.ndarray):
            return self.selected_
        return np.array(list(dict.fromkeys(np.concatenate(self.selected_).tolist())), np.intp)

    def _view(self, X: Matrix) -> Matrix:
        columns = self._columns_out()
        # As in `predict`, stored columns that the model does not use are not read.
        return select_columns(X.then(CheckedColumns(None if X.source.in_memory else columns)), columns)

    def _names_out(self, names: Array) -> Array:
        return names[self._columns_out()]


def column_names(X: Matrix, columns: Array) -> Array:
    """The names of those columns: x0, x1 and so on if `X` has none."""
    if X.feature_names is not None:
        return X.feature_names[columns]
    return np.array([f"x{column}" for column in columns], dtype=object)


def reported(selections: Sequence[Selection]) -> tuple[str, float | None]:
    """The solver and the error of them all."""
    errors = [selection.error for selection in selections if selection.error is not None]
    return max(selection.solver for selection in selections), max(errors, default=None)
