"""The base of transformers that keep some columns."""

from abc import abstractmethod
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dml.base.estimator import output
from dml.base.steps import WeightedTransformer, check_values_at_hand
from dml.engine.drive import drive
from dml.engine.matrix import Matrix
from dml.engine.sample import ALL_ROWS
from dml.numerics.arrays import Array
from dml.transforms.columns import ScatterColumns, select_columns


class Selector(WeightedTransformer):
    """`transform` reads only the chunks that hold selected columns, and keeps names, type and sparsity."""

    @abstractmethod
    def _mask(self) -> Array: ...

    def get_support(self, indices: bool = False) -> Array:
        """A mask of the selected columns, or with `indices` their numbers."""
        check_is_fitted(self)
        return np.flatnonzero(self._mask()) if indices else self._mask()

    def _open_like_fit(self, X: Any) -> Matrix:
        matrix = super()._open_like_fit(X)
        has_missing = len(getattr(self, "missing_columns_", ())) > 0
        if not has_missing and not self.__sklearn_tags__().input_tags.allow_nan:
            drive(check_values_at_hand(matrix, ALL_ROWS), matrix)
        return matrix

    def _view(self, X: Matrix) -> Matrix:
        columns = self.get_support(indices=True)
        if not len(columns):
            raise ValueError(f"{type(self).__name__} selected no features; make the selection less strict")
        return select_columns(X, columns)

    def _names_out(self, names: Array) -> Array:
        return names[self._mask()]

    def inverse_transform(self, X: Any) -> Any:
        """Put zeros in place of the columns that were left out, lazily like `transform`."""
        columns = self.get_support(indices=True)
        view = self._open_output(X, len(columns)).then(ScatterColumns(columns, len(self._mask())))
        return output(view, columns=self._input_column_names)
