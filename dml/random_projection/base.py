"""What the random projections share: their size, their seed, and drawing again."""

import warnings
from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.exceptions import DataDimensionalityWarning
from sklearn.random_projection import johnson_lindenstrauss_min_dim
from sklearn.utils.validation import check_is_fitted

from dml.base.estimator import Fitted, output
from dml.base.inputs import as_seed
from dml.base.parameters import check_flag, check_number
from dml.base.steps import SimpleTransformer, check_values_at_hand, one_pass, rows_in
from dml.base.transformer import numbered_names
from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.engine.view import Transform
from dml.numerics.arrays import FLOAT64, Array, as_dense, result_dtype
from dml.numerics.hashing import random_bits
from dml.random_projection._sampled_pairs import RowPairs, compare_distances
from dml.reductions.chosen_rows import ChosenRows
from dml.transforms.product import Product

MOST_DRAWS = 20


class RandomProjection(SimpleTransformer):
    _kind: str

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        eps: float = 0.1,
        verify: bool = False,
        compute_inverse_components: bool = False,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.eps = eps
        self.verify = verify
        self.compute_inverse_components = compute_inverse_components
        self.random_state = random_state

    @abstractmethod
    def _map(self, X: Matrix, dtype: np.dtype) -> Transform:
        """The product with the matrix of `seed_`, for rows like those of `X`."""

    @abstractmethod
    def _matrix(self) -> Any:
        """The whole matrix in float64, of shape (n_components, n_features)."""

    def _draw(self, X: Matrix, rows: int) -> None:
        """Set whatever else follows from `seed_` and `n_components_`."""

    def _fit_bytes(self, X: Matrix, width: int) -> int:
        return 40 * width * X.shape[1] if self.compute_inverse_components else 0

    def _width(self, X: Matrix, rows: int) -> int:
        """Check the parameters, and give the number of components."""
        check_flag(self.verify, "verify")
        check_flag(self.compute_inverse_components, "compute_inverse_components")
        check_number(self.eps, "eps", most=1, strict=True)
        if self.n_components == "auto":
            width = int(johnson_lindenstrauss_min_dim(rows, eps=self.eps))
            if not 0 < width <= X.shape[1]:
                raise ValueError(
                    f"eps={self.eps:g} and n_samples={rows} lead to {width:,} components, but X has "
                    f"n_features={X.shape[1]}; raise eps or give n_components"
                )
        else:
            check_number(self.n_components, "n_components", least=1, integer=True)
            width = int(self.n_components)
        what = f"Holding and factorising the projection's {width:,} x {X.shape[1]:,} matrix"
        if needed := self._fit_bytes(X, width):
            Budget.of(X.source).require(needed, what)
        return width

    def _plan(self, X: Matrix, y: Any) -> Plan:
        memory = self._fit_bytes(X, self._width(X, X.shape[0]))
        if not self.verify:
            return Plan(self._kind, 0, memory)
        plan = one_pass(self._kind, X, ChosenRows(rows=RowPairs.draw(X, range(X.shape[0])).rows))
        return Plan(plan.solver, plan.passes, plan.memory + memory)

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        rows = rows_in(X, sample)
        self.n_components_, self._columns = self._width(X, len(rows)), X.shape[1]
        yield from check_values_at_hand(X, sample)
        self.seed_, self._dtype = as_seed(self.random_state), result_dtype(X.dtype)
        self._draw(X, len(rows))
        if self.n_components_ > X.shape[1]:
            message = f"n_components={self.n_components_} is more than the {X.shape[1]} columns of X"
            warnings.warn(message, DataDimensionalityWarning, stacklevel=2)
        for name in ("distortion_", "n_draws_", "inverse_components_"):
            self.__dict__.pop(name, None)
        if self.verify:
            yield from self._draw_until_eps_holds(X, rows)
        if self.compute_inverse_components:
            self.inverse_components_ = self._inverse()
        return Fitted(self._kind, self.distortion_.max if self.verify else None)

    def _draw_until_eps_holds(self, X: Matrix, rows: Array | range) -> Solver[None]:
        pairs = RowPairs.draw(X, rows)
        block = yield from pairs.gather(X)
        before, least = pairs.squared_distances(block.values), np.inf
        for draws, next_seed in enumerate(random_bits(self.seed_, np.arange(MOST_DRAWS)).tolist(), 1):
            found = compare_distances(
                before, pairs.squared_distances(self._map(X, FLOAT64).apply(block).values)
            )
            if found.max <= self.eps:
                self.distortion_, self.n_draws_ = found, draws
                return
            least, self.seed_ = min(least, found.max), next_seed >> 33
            self._draw(X, len(rows))
        raise ValueError(
            f"None of {MOST_DRAWS} draws with {self.n_components_:,} components kept eps={self.eps:g} on the "
            f"sampled pairs; the best had a distortion of {least:.3g}. Raise n_components or eps"
        )

    def _view(self, X: Matrix) -> Matrix:
        return X.then(self._map(X, result_dtype(X.dtype)), self._output_names(X))

    def _names_out(self, names: Array) -> Array:
        return numbered_names(type(self).__name__.lower(), self.n_components_)

    @property
    def components_(self) -> Any:
        """The matrix, of shape (n_components, n_features). It is made in memory at each access."""
        check_is_fitted(self)
        return self._matrix().astype(self._dtype)

    def _inverse(self) -> Array:
        return np.linalg.pinv(as_dense(self._matrix())).astype(self._dtype)

    def inverse_transform(self, X: Any) -> Any:
        """The shortest rows that project to `X`, lazily like `transform`. The matrix must fit in memory."""
        check_is_fitted(self)
        scores, inverse = self._open_output(X, self.n_components_), getattr(self, "inverse_components_", None)
        if inverse is None:
            Budget.of(scores.source).require(
                40 * self.n_components_ * self._columns, "Inverting the projection"
            )
            inverse = self._inverse()
        return output(
            scores.then(Product(inverse.T.astype(result_dtype(scores.dtype)))),
            columns=self._input_column_names,
        )
