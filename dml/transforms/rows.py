"""Keep some of the rows."""

from dml.engine.matrix import Matrix
from dml.io.opening import open as open_matrix
from dml.numerics.arrays import Array
from dml.storage.wrappers import SelectedRows


def select_rows(X: Matrix, rows: Array) -> Matrix:
    """A lazy `X[rows]` with its names, for ascending `rows`. Chunks that hold none of them are not read."""
    # Transforms may depend on the rows' numbers, so they come first.
    source = open_matrix(X.to_dask()).source if X.transforms else X.source
    return Matrix(
        SelectedRows(source, rows),
        feature_names=lambda: X.feature_names,
        row_names=lambda: None if X.row_names is None else X.row_names[rows],
    )
