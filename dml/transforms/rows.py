"""Keep some of the rows."""

from dml.engine.matrix import Matrix
from dml.engine.passes.to_dask import to_dask
from dml.numerics.arrays import Array
from dml.storage.dask_array import DaskSource
from dml.storage.wrappers import SelectedRows


def select_rows(X: Matrix, rows: Array) -> Matrix:
    """A lazy `X[rows]` with its names, for ascending `rows`. Chunks that hold none of them are not read."""
    # Transforms may depend on the rows' numbers, so they come first.
    source = DaskSource(to_dask(X.view), X.view) if X.transforms else X.source
    return Matrix(
        SelectedRows(source, rows),
        feature_names=X.lazy_feature_names,
        row_names=X.lazy_row_names.taken(rows),
    )
