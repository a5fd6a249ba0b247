"""Score each column against a target. Each function has a solver, which `SelectKBest` drives.

A column that is missing in every row is skipped. Any other NaN is an error.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma, fdtrc

from dml.base.inputs import as_matrix, as_seed, with_sample
from dml.base.parameters import check_choice, check_flag, check_number
from dml.base.steps import rows_in
from dml.base.targets import Labels, as_labels, as_numbers
from dml.engine.drive import drive
from dml.engine.matrix import Matrix
from dml.engine.rows.long_vectors import observations, over_rows
from dml.engine.sample import Groups, Sample, are_counts, weights_in
from dml.engine.solver import Request, Solver, ask
from dml.feature_selection._whole_columns import score_whole_columns
from dml.linear_model._shared.column_products import ColumnProducts
from dml.linear_model._shared.column_scores import centred_by_rows, centred_targets
from dml.numerics.arrays import FLOAT64, Array, Values, as_dense
from dml.numerics.distributions import discrete_information, neighbours_within
from dml.numerics.hashing import random_uniform
from dml.reductions.moments import ColumnMoments
from dml.storage.block import Block
from dml.storage.row_vectors import RowValues, RowVector
from dml.storage.workspace import Workspace


class Scores(NamedTuple):
    scores: Array
    p_values: Array | None
    # A mask of the columns that are NaN in every row, and so were skipped.
    missing: Array


def f_classif(X: Any, y: Any, *, sample_weight: Any = None) -> tuple[Array, Any]:
    """The ANOVA F statistic of each column, and its p-value. Both are NaN for a constant or all-missing one.

    One pass over any chunking, in memory proportional to the number of columns times the classes.
    """
    return _run(f_classif, X, y, sample_weight)[:2]


def f_regression(
    X: Any, y: Any, *, center: bool = True, force_finite: bool = True, sample_weight: Any = None
) -> tuple[Array, Any]:
    """The F statistic of regressing `y` on each column alone, and its p-value.

    One pass over any chunking, in memory proportional to the number of columns. With `force_finite`, a
    constant or all-missing column scores 0 and a perfect one the largest float.
    """
    return _run(f_regression, X, y, sample_weight, center=center, force_finite=force_finite)[:2]


def mutual_info_classif(
    X: Any,
    y: Any,
    *,
    discrete_features: Any = "auto",
    n_neighbors: int = 3,
    random_state: Any = None,
    sample_weight: Any = None,
) -> Array:
    """The mutual information of each column with the labels, in nats. It reads whole columns.

    `discrete_features` is a flag, a mask or column numbers; "auto" means all for sparse input and none for
    dense. Continuous columns use Ross's nearest-neighbour estimate, with ties broken by `random_state`.
    An all-missing column gives NaN.
    """
    options = {
        "discrete_features": discrete_features,
        "n_neighbors": n_neighbors,
        "random_state": random_state,
    }
    return _run(mutual_info_classif, X, y, sample_weight, **options)[0]


def _run(function: Callable[..., Any], X: Any, y: Any, sample_weight: Any, **options: Any) -> Scores:
    matrix, (read_targets, solve) = as_matrix(X), SOLVERS[function.__name__]
    y, sample = with_sample(y, sample_weight, matrix)
    given = read_targets(y, matrix), sample
    return drive(solve(matrix, *given, **options), matrix, label=function.__name__, job=(given, options))


def _anova(X: Matrix, y: Labels, sample: Sample) -> Solver[Scores]:
    found = yield [
        Request(X, ColumnMoments(sample * Groups(y.codes, (code,)), allow_missing=True))
        for code in range(len(y.classes))
    ]
    groups = [moments for moments in found if moments is not None]
    if len(groups) < 2:
        raise ValueError("f_classif needs at least 2 classes, but y has 1 class")
    for group in groups[1:]:
        groups[0].require_missing_alike(group)
    weights = np.array([group.weight for group in groups])
    means = np.array([group.shift - groups[0].shift + group.offset for group in groups])
    between = weights @ (means - weights @ means / weights.sum()) ** 2
    degrees_of_freedom = len(groups) - 1, _effective_rows(sample, X) - len(groups)
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = (
            between / sum(group.squares for group in groups) * degrees_of_freedom[1] / degrees_of_freedom[0]
        )
    return Scores(scores, fdtrc(*degrees_of_freedom, scores), groups[0].missing)


def _effective_rows(sample: Sample, X: Matrix) -> float:
    """Whole weights count as repeated rows. Others are relative, as in weighted least squares."""
    count, weight = observations(X, sample)
    return weight if count == weight or over_rows(X, _are_counts, sample, merge=min) else count


def _are_counts(rows: slice, sample: Sample) -> bool:
    return are_counts(weights_in(rows, sample))


def _regression(
    X: Matrix, y: RowValues, sample: Sample, center: bool = True, force_finite: bool = True
) -> Solver[Scores]:
    check_flag(center, "center")
    check_flag(force_finite, "force_finite")
    if isinstance(y, RowVector):
        target = centred_by_rows(X, y, sample, center)
    else:
        target = centred_targets(y, sample.weights(slice(0, len(y))), center)
    row_tiles = len(X.source.edges[0]) > 2
    found = yield from ask(X, ColumnProducts(target.values, sample, row_tiles, allow_missing=True))
    products, squares = found.about(center)
    degrees_of_freedom = _effective_rows(sample, X) - 1 - center
    with np.errstate(divide="ignore", invalid="ignore"):
        r_squared = np.minimum((products[0] / np.sqrt(squares) / np.sqrt(target.squares)) ** 2, 1.0)
        scores = np.where(squares > 0, r_squared / (1 - r_squared) * degrees_of_freedom, np.nan)
    p_values = fdtrc(1, degrees_of_freedom, scores)
    if force_finite:
        scores, p_values = np.nan_to_num(scores), np.nan_to_num(p_values, nan=1.0)
    return Scores(scores, p_values, found.moments.missing)


def _information(
    X: Matrix,
    y: Labels,
    sample: Sample,
    discrete_features: Any = "auto",
    n_neighbors: int = 3,
    random_state: Any = None,
) -> Solver[Scores]:
    check_number(n_neighbors, "n_neighbors", least=1, integer=True)
    if isinstance(discrete_features, str):
        check_choice(discrete_features, "discrete_features", ("auto",))
        discrete_features = X.form.density is not None
    discrete = np.zeros(X.shape[1], bool)
    discrete[discrete_features if np.size(discrete_features) else slice(0)] = True
    statistic = _Information(y.codes[rows_in(X, sample)], discrete, n_neighbors, as_seed(random_state))
    scores, missing = yield from score_whole_columns(X, statistic, 1, sample)
    return Scores(scores[:, 0], None, missing)


@dataclass(frozen=True, eq=False)
class _Information:
    codes: Array
    discrete: Array
    neighbours: int
    seed: int

    def __call__(self, values: Values, weights: Array | None, first_column: int) -> Array:
        values, scores = Block.of(values, 0, first_column, Workspace()).by_columns(), []
        for place in range(values.shape[1]):
            column = as_dense(values[:, place : place + 1])[:, 0]
            if self.discrete[first_column + place]:
                scores.append(discrete_information(column, self.codes, weights))
            else:
                scores.append(self._continuous(column, weights, first_column + place))
        return np.array(scores)

    def _continuous(self, column: Array, weights: Array | None, number: int) -> float:
        codes = self.codes
        if weights is not None:
            if not are_counts(weights):
                raise ValueError("The mutual information of continuous columns takes only whole row weights")
            column, codes = (part.repeat(weights.astype(np.intp)) for part in (column, codes))
        sizes = np.bincount(codes)
        # A class of one row has no neighbours.
        kept = sizes[codes] > 1
        if not kept.any():
            return 0.0
        column, codes = column[kept].astype(FLOAT64), codes[kept]
        column -= column.mean()
        noise = random_uniform(self.seed + (number << 32), np.arange(len(column)))
        column += 1e-10 * (column.std() or 1.0) * noise
        order, ranks = np.argsort(column), np.minimum(self.neighbours, sizes - 1)
        nearer = np.bincount(neighbours_within(column[order], codes[order], ranks))
        present, counts = sizes > 1, np.flatnonzero(nearer)
        total = sizes[present] @ (digamma(ranks[present]) - digamma(sizes[present]))
        total -= nearer[counts] @ digamma(counts)
        return max(digamma(len(column)) + total / len(column), 0.0)


# By the function's name, which scikit-learn's shares: how to read `y`, and the solver.
SOLVERS: dict[str, tuple[Callable[[Any, Matrix], Any], Callable[..., Solver[Scores]]]] = {
    "f_classif": (partial(as_labels, lazy=True), _anova),
    "f_regression": (partial(as_numbers, lazy=True), _regression),
    "mutual_info_classif": (as_labels, _information),
}
