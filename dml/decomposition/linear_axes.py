"""What PCA and TruncatedSVD share."""

from abc import abstractmethod
from typing import Any

import numpy as np

from dml.base.estimator import output
from dml.base.inputs import as_seed
from dml.base.parameters import check_choice, check_number
from dml.base.transformer import Transformer, numbered_names
from dml.decomposition._svd.principal_axes import SOLVERS, AxesProblem
from dml.decomposition._svd.target import SpectrumTarget
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import ALL_ROWS, Sample
from dml.numerics.arrays import Array


class LinearAxes(Transformer):
    tol: float
    random_state: Any
    components_: Array

    @abstractmethod
    def _problem(self, X: Matrix, sample: Sample) -> AxesProblem: ...

    @abstractmethod
    def _inverse_view(self, scores: Matrix) -> Matrix: ...

    def _target(self, X: Matrix, count: Any, share: float | None, solver: tuple[str, Any]) -> SpectrumTarget:
        check_choice(solver[1], solver[0], SOLVERS)
        check_number(self.tol, "tol", most=1)
        check_number(count, "n_components", least=1, integer=True)
        if count > min(X.shape):
            raise ValueError(
                f"n_components={count} must be at most min(n_samples, n_features)={min(X.shape)}: "
                f"X has n_samples={X.shape[0]} and n_features={X.shape[1]}"
            )
        # scikit-learn's tol=0 means "as accurate as the arithmetic allows".
        return SpectrumTarget(int(count), max(self.tol, 1e-12), share, as_seed(self.random_state))

    def _plan(self, X: Matrix, y: Any) -> Plan:
        return self._problem(X, ALL_ROWS).plan()

    def _names_out(self, names: Array) -> Array:
        return numbered_names(type(self).__name__.lower(), len(self.components_))

    def inverse_transform(self, X: Any) -> Any:
        """Map scores of shape (n_samples, n_components) back to the original columns, like `transform`."""
        scores = self._open_output(X, len(self.components_))
        return output(self._inverse_view(scores), columns=self._input_column_names)


def narrowed(values: Array, dtype: np.dtype) -> Array:
    """`values` in `dtype`, unless they lie outside its range, as squares of float32 data can."""
    largest = np.abs(values).max(initial=0)
    return values.astype(dtype) if largest == 0 or 1e-25 < largest < 1e37 else values
