"""B-spline bases of the columns."""

from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dml.base.estimator import Fitted
from dml.base.parameters import check_choice, check_flag, check_number
from dml.base.steps import WeightedTransformer, check_values_at_hand, one_pass
from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.engine.reduction import Reduction
from dml.engine.report import Plan
from dml.engine.rows.long_vectors import sample_totals
from dml.engine.sample import ALL_ROWS, Sample
from dml.engine.solver import Solver, ask
from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.distributions import quantiles
from dml.preprocessing._blocks.spline import Splines
from dml.preprocessing._blocks.splines import EXTRAPOLATIONS, extended_knots
from dml.reductions.observed import ObservedMoments
from dml.reductions.whole_columns import EachColumn, WholeColumns


class SplineTransformer(WeightedTransformer):
    """Replace each column with its `n_knots + degree - 1` B-splines (`n_knots - 1` if periodic).

    Uniform knots take one pass over any chunking. Quantile knots are exact, and read whole columns.

    Parameters
    ----------
    n_knots : int
        Ignored if `knots` is an array.
    degree : int
    knots : "uniform", "quantile" or array of shape (n_knots, n_features)
    extrapolation : {"constant", "error", "linear", "continue", "periodic"}
    include_bias : bool
        If False, each column's last spline is left out.
    handle_missing : {"error", "zeros"}
    sparse_output : bool

    Attributes
    ----------
    knots_ : ndarray of shape (n_features, n_knots + 2 * degree)
    bsplines_ : list of scipy.interpolate.BSpline
    n_features_out_ : int
    """

    def __init__(
        self,
        n_knots: int = 5,
        degree: int = 3,
        *,
        knots: Any = "uniform",
        extrapolation: str = "constant",
        include_bias: bool = True,
        handle_missing: str = "error",
        sparse_output: bool = False,
    ) -> None:
        self.n_knots = n_knots
        self.degree = degree
        self.knots = knots
        self.extrapolation = extrapolation
        self.include_bias = include_bias
        self.handle_missing = handle_missing
        self.sparse_output = sparse_output

    def _reduction(self, X: Matrix, sample: Sample) -> Reduction | None:
        """Check the parameters, and give what the knots are found from."""
        check_number(self.n_knots, "n_knots", least=2, integer=True)
        check_number(self.degree, "degree", integer=True)
        check_choice(self.extrapolation, "extrapolation", EXTRAPOLATIONS)
        check_choice(self.handle_missing, "handle_missing", ("error", "zeros"))
        check_flag(self.include_bias, "include_bias")
        check_flag(self.sparse_output, "sparse_output")
        count = self.n_knots if isinstance(self.knots, str) else len(self.knots)
        knots = count + 2 * self.degree
        # The knots and their copies, and a few rows of the output.
        Budget.of(X.source).require(
            64 * knots * X.shape[1], f"Placing {knots:,} knots in each of {X.shape[1]:,} columns"
        )
        if self.extrapolation == "periodic" and count <= self.degree:
            raise ValueError(f"Periodic splines require degree < n_knots, not {self.degree} and {count}")
        if not isinstance(self.knots, str):
            return None
        check_choice(self.knots, "knots", ("uniform", "quantile"))
        if self.knots == "uniform":
            return ObservedMoments(sample, self.handle_missing == "zeros")
        statistic = EachColumn(quantiles, (np.linspace(0, 1, count),))
        return WholeColumns(statistic, count, sample, self.handle_missing == "zeros")

    def _plan(self, X: Matrix, y: Any) -> Plan:
        reduction = self._reduction(X, ALL_ROWS)
        return super()._plan(X, y) if reduction is None else one_pass(self.knots, X, reduction)

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        reduction = self._reduction(X, sample)
        if reduction is None:
            base = self._given_knots(X)
            if self.handle_missing == "error":
                yield from check_values_at_hand(X, sample)
        elif sample_totals(X, [sample])[0][0] < 2:
            raise ValueError("Knots cannot be placed from 1 sample")
        elif self.knots == "quantile":
            base = np.nan_to_num((yield from ask(X, reduction))).T
        else:
            seen = yield from ask(X, reduction)
            low, high = np.where(seen.weight > 0, (seen.low, seen.high), 0.0)
            base = np.linspace(low, high, self.n_knots)
        self.knots_ = extended_knots(base, self.degree, self.extrapolation == "periodic")
        self.n_features_out_ = X.shape[1] * self._splines().kept
        if not self.n_features_out_:
            raise ValueError("With one spline for each column, include_bias=False would give an empty output")
        return Fitted("shape" if reduction is None else self.knots)

    def _given_knots(self, X: Matrix) -> Array:
        base = np.asarray(self.knots, FLOAT64)
        if base.shape[1:] != X.shape[1:] or len(base) < 2:
            raise ValueError(f"knots has shape {base.shape}, but needs 2 or more rows of {X.shape[1]} values")
        if not (np.isfinite(base).all() and (np.diff(base, axis=0) > 0).all()):
            raise ValueError("knots must be finite, and sorted without duplicates")
        return base

    def _splines(self) -> Splines:
        options = self.include_bias, self.handle_missing == "zeros", self.sparse_output
        return Splines(self.knots_, int(self.degree), self.extrapolation, *options)

    def _view(self, X: Matrix) -> Matrix:
        return X.then(self._splines(), self._output_names(X))

    def _names_out(self, names: Array) -> Array:
        numbers = range(self._splines().kept)
        return np.array([f"{name}_sp_{number}" for name in names for number in numbers], dtype=object)

    @property
    def bsplines_(self) -> list[Any]:
        from scipy.interpolate import BSpline

        check_is_fitted(self)
        count = self._splines().count
        weights = np.eye(count)[np.arange(self.knots_.shape[1] - self.degree - 1) % count]
        beyond = "periodic" if self.extrapolation == "periodic" else self.extrapolation == "continue"
        return [BSpline.construct_fast(knots, weights, self.degree, beyond) for knots in self.knots_]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.handle_missing == "zeros"
        return tags
