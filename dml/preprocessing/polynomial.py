"""Polynomial and interaction terms."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dml.base.estimator import Fitted
from dml.base.parameters import check_flag, check_number
from dml.base.steps import SimpleTransformer, check_values_at_hand
from dml.engine.budget import Budget
from dml.engine.matrix import Matrix
from dml.engine.sample import Sample
from dml.engine.solver import Solver
from dml.numerics.arrays import Array
from dml.preprocessing._blocks.polynomial import Polynomial


class PolynomialFeatures(SimpleTransformer):
    """All products of columns up to a degree. Sparse input stays sparse.

    `fit` reads nothing. `transform` reads whole rows, and a few rows of its output must fit in memory.

    Parameters
    ----------
    degree : int or (min_degree, max_degree)
    interaction_only : bool
        Leave out terms in which a column is a factor twice.
    include_bias : bool
        Begin with a column of ones.

    Attributes
    ----------
    n_output_features_ : int
    powers_ : ndarray of shape (n_output_features_, n_features)
    """

    def __init__(self, degree: Any = 2, *, interaction_only: bool = False, include_bias: bool = True) -> None:
        self.degree = degree
        self.interaction_only = interaction_only
        self.include_bias = include_bias

    def _polynomial(self, columns: int) -> Polynomial:
        check_flag(self.interaction_only, "interaction_only")
        check_flag(self.include_bias, "include_bias")
        lowest, highest = self.degree if np.shape(self.degree) == (2,) else (0, self.degree)
        check_number(lowest, "min_degree", integer=True)
        check_number(highest, "degree", least=lowest, integer=True)
        return Polynomial(
            columns, max(int(lowest), 1), int(highest), bool(self.interaction_only), bool(self.include_bias)
        )

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        terms = self._polynomial(X.shape[1])
        if not terms.width:
            raise ValueError(f"degree={self.degree} with include_bias=False would give an empty output")
        needed = terms.held_bytes + int(4 * terms.width * terms.form(X.form).cell_bytes)
        Budget.of(X.source).require(needed, f"Making rows of {terms.width:,} polynomial terms")
        yield from check_values_at_hand(X, sample)
        self.n_output_features_ = terms.width
        return Fitted("shape")

    def _view(self, X: Matrix) -> Matrix:
        return X.then(self._polynomial(X.shape[1]), self._output_names(X))

    def _factors(self) -> Iterator[tuple[int, ...]]:
        terms = self._polynomial(self.n_features_in_)
        choose = combinations if terms.distinct else combinations_with_replacement
        for degree in [0] * terms.bias + list(range(terms.lowest, terms.highest + 1)):
            yield from choose(range(terms.columns), degree)

    @property
    def powers_(self) -> Array:
        check_is_fitted(self)
        rows = (np.array(factors, np.intp) for factors in self._factors())
        return np.array([np.bincount(row, minlength=self.n_features_in_) for row in rows])

    def _names_out(self, names: Array) -> Array:
        def name(factors: tuple[int, ...]) -> str:
            powers = Counter(factors).items()
            return " ".join(f"{names[j]}^{power}" if power > 1 else names[j] for j, power in powers) or "1"

        return np.array(list(map(name, self._factors())), dtype=object)
