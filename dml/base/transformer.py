"""The base of estimators whose result is a lazy view of their input."""

from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dml.base.columns import matched_columns
from dml.base.estimator import Estimator, output
from dml.base.inputs import as_matrix
from dml.engine.budget import Budget
from dml.engine.drive import in_memory
from dml.engine.matrix import Matrix
from dml.numerics.arrays import Array


class Transformer(TransformerMixin, Estimator):
    """A subclass gives `_view` and `_names_out`."""

    @abstractmethod
    def _view(self, X: Matrix) -> Matrix: ...

    @abstractmethod
    def _names_out(self, names: Array) -> Array:
        """The names of the output's columns, given the input's."""

    def transform(self, X: Any) -> Any:
        """Transform `X` of shape (n_samples, n_features).

        In-memory input gives an in-memory result. Other input gives a lazy Dask array, which costs one pass
        when it is computed.
        """
        return self._transformed(self._open_like_fit(X))

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """`fit`, then `transform`, opening `X` once."""
        matrix = self._open(X)
        return self.fit(matrix, y, **fit_params)._transformed(matrix)

    def _transformed(self, X: Matrix) -> Any:
        """Like `output`, unless `set_output` asks for a data frame, which cannot be lazy."""
        view = self._view(X)
        chosen = getattr(self, "_sklearn_output_config", {})
        container = chosen.get("transform", get_config()["transform_output"])
        if container == "default" or view.source.in_memory or not view.shape[1]:
            return output(view, columns=partial(self._output_column_names, X))
        Budget.here().require(
            2 * view.form.nbytes,
            f'Unlike the lazy result of set_output(transform="default"), a {container} frame of '
            f"{view.shape[0]:,} x {view.shape[1]:,}",
        )
        return in_memory(view)

    def _output_column_names(self, X: Matrix) -> Array:
        names = getattr(self, "feature_names_in_", None) if X.feature_names is None else X.feature_names
        return self._names_out(numbered_names("x", X.shape[1]) if names is None else names)

    def _input_column_names(self) -> Array | None:
        """For `output`, in `inverse_transform`."""
        return getattr(self, "feature_names_in_", None)

    def _open_output(self, X: Any, width: int) -> Matrix:
        """Open the argument of `inverse_transform`. If it has the output's names, they order it."""
        check_is_fitted(self)
        matrix, name = as_matrix(X), type(self).__name__
        if matrix.feature_names is not None:
            names = self.get_feature_names_out()
            # Other names, such as the user's own for components, say nothing of the order.
            matrix = (
                matrix
                if set(names).isdisjoint(matrix.feature_names)
                else matched_columns(matrix, names, name)
            )
        if matrix.shape[1] != width:
            raise ValueError(f"X has {matrix.shape[1]} columns, but {name} gives {width}")
        return matrix

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the columns that `transform` gives."""
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        if input_features is not None:
            given = np.asarray(input_features, dtype=object)
            if names is not None and not np.array_equal(given, names):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(given) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to number of features ({self.n_features_in_}), "
                    f"got {len(given)}"
                )
            names = given
        return self._names_out(numbered_names("x", self.n_features_in_) if names is None else names)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def numbered_names(prefix: str, count: int) -> Array:
    return np.array([f"{prefix}{number}" for number in range(count)], dtype=object)
