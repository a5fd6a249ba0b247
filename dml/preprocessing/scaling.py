"""Give columns unit variance, or rows unit length."""

from typing import Any

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dml.base.estimator import Fitted, output
from dml.base.parameters import check_choice, check_flag
from dml.base.steps import StatelessTransformer, WeightedTransformer, check_values_at_hand, one_pass
from dml.engine.matrix import Matrix
from dml.engine.report import Plan
from dml.engine.sample import Sample
from dml.engine.solver import Solver, ask
from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.row_norms import NORMS
from dml.reductions.observed import ObservedMoments
from dml.transforms.rescale import NormaliseRows, ScaleColumns


class StandardScaler(WeightedTransformer):
    """Subtract each column's mean, and divide by its standard deviation. NaN is left out, and stays.

    `fit` takes one pass over any chunking, in memory proportional to the number of columns.

    Parameters
    ----------
    with_mean : bool
        Must be False for sparse input, which then stays sparse.
    with_std : bool

    Attributes
    ----------
    mean_, var_, scale_ : ndarray of shape (n_features,), or None where not needed
        `scale_` is 1 for a constant column.
    n_samples_seen_ : number, or ndarray of shape (n_features,) if columns differ in their missing values
    """

    def __init__(self, *, with_mean: bool = True, with_std: bool = True) -> None:
        self.with_mean = with_mean
        self.with_std = with_std

    def _check(self, X: Matrix) -> None:
        check_flag(self.with_mean, "with_mean")
        check_flag(self.with_std, "with_std")
        if self.with_mean and X.form.density is not None:
            raise ValueError(
                "Cannot center sparse matrices: pass with_mean=False. PCA and the linear models centre "
                "sparse input themselves, without making it dense"
            )

    def _plan(self, X: Matrix, y: Any) -> Plan:
        self._check(X)
        return one_pass("moments", X, ObservedMoments())

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        self._check(X)
        seen = yield from ask(X, ObservedMoments(sample))
        counts = seen.weight if (seen.weight % 1).any() else seen.weight.astype(np.int64)
        self.n_samples_seen_ = counts[0] if np.allclose(counts, counts[0], rtol=1e-13, atol=0) else counts
        self.mean_ = seen.mean if self.with_mean or self.with_std else None
        self.var_ = self.scale_ = None
        if self.with_std:
            # A spread within the rounding of the values is noise, which scaling would only magnify.
            constant = np.sqrt(seen.variance) <= 4 * np.finfo(FLOAT64).eps * np.abs(seen.mean)
            self.var_, self.scale_ = seen.variance, np.where(constant, 1.0, np.sqrt(seen.variance))
        return Fitted("moments")

    def _centre(self, X: Matrix) -> Array | None:
        self._check(X)
        return self.mean_ if self.with_mean else None

    def _view(self, X: Matrix) -> Matrix:
        return X.then(ScaleColumns(self._centre(X), self.scale_))

    def inverse_transform(self, X: Any) -> Any:
        """Undo `transform`, lazily like it."""
        check_is_fitted(self)
        scaled = self._open_output(X, self.n_features_in_)
        centre, scale = self._centre(scaled), np.ones(scaled.shape[1]) if self.scale_ is None else self.scale_
        view = scaled.then(ScaleColumns(None if centre is None else -centre / scale, 1 / scale))
        return output(view, columns=self._input_column_names)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = True, not self.with_mean
        return tags


class Normalizer(StatelessTransformer):
    """Divide each row by its norm. Sparse input stays sparse, and rows of zeros stay as they are.

    `fit` reads nothing. `transform` reads whole rows.

    Parameters
    ----------
    norm : {"l2", "l1", "max"}
    """

    def __init__(self, norm: str = "l2") -> None:
        self.norm = norm

    def _solve(self, X: Matrix, y: Any, sample: Sample, **options: Any) -> Solver[Fitted]:
        check_choice(self.norm, "norm", NORMS)
        yield from check_values_at_hand(X, sample)
        return Fitted("shape")

    def _view(self, X: Matrix) -> Matrix:
        check_choice(self.norm, "norm", NORMS)
        return X.then(NormaliseRows(self.norm))
