"""Every column against one or many targets."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dml.base.inputs import as_matrix, with_sample
from dml.base.parameters import check_number
from dml.base.targets import as_numbers
from dml.engine.budget import Budget, MemoryLimitError
from dml.engine.drive import drive, estimate
from dml.engine.log import log_rejected
from dml.engine.matrix import Matrix
from dml.engine.report import Meter, Report
from dml.engine.sample import Sample
from dml.engine.solver import Request, Solver
from dml.feature_selection._correlations import Strongest, StrongestCorrelations, correlations, strongest
from dml.linear_model._shared.column_products import ColumnProducts
from dml.linear_model._shared.column_scores import centred_targets
from dml.numerics.arrays import Array, result_dtype


@dataclass(frozen=True, eq=False)
class Correlations:
    """What `correlation_scan` returns. `count` is the number of columns, or at most `top`.

    Attributes
    ----------
    correlations : ndarray of shape (count,) or (count, n_targets)
        Signed Pearson correlations: in the order of the columns, or with `top` the strongest first.
    columns : int ndarray
        Of shape (count,); with `top`, of the shape of `correlations`.
    names : str ndarray of the shape of `columns`, or None if `X` has no names
    report : dml.Report
    """

    correlations: Array
    columns: Array
    names: Array | None
    report: Report


def correlation_scan(X: Any, Y: Any, top: int | None = None, *, sample_weight: Any = None) -> Correlations:
    """Correlate each column of `X` with `Y`, of shape (n_samples,) or (n_samples, n_targets), in one pass.

    With `top`, keep for each target only that many columns, of the largest absolute correlation; ties go to
    the lowest index. A constant column or target correlates at zero. A column that is missing in every row
    gives NaN, and is never among the `top`. Memory is `O(n_features * n_targets)`; with `top`, and where
    column panels fit, `O(top * n_targets)`. `Y` is held in memory.
    """
    meter, matrix = Meter(), as_matrix(X)
    if top is not None:
        check_number(top, "top", least=1, integer=True)
    Y, sample = with_sample(Y, sample_weight, matrix)
    y = as_numbers(Y, matrix, several=True)
    targets, _, squares = centred_targets(y, sample.weights(slice(0, len(y))))
    targets /= np.sqrt(np.where(squares > 0, squares, np.inf))[:, None]
    values, columns = drive(
        _scan(matrix, targets, sample, top), matrix, meter, "correlation_scan", (y, sample, top)
    )
    if top is not None:
        present = ~np.isnan(values[0])
        values, columns = values[:, present], columns[:, present]
    values, columns = values.T.astype(result_dtype(matrix.dtype)), columns.T
    if y.ndim == 1:
        values, columns = values.ravel(), columns.ravel()
    names = None if matrix.feature_names is None else matrix.feature_names[columns]
    return Correlations(values, columns, names, meter.report("scan"))


def _scan(X: Matrix, targets: Array, sample: Sample, top: int | None) -> Solver[Strongest]:
    columns, held = np.arange(X.shape[1]), 2 * targets.nbytes
    row_tiles = len(X.source.in_panels(int(X.shape[1] > X.shape[0])).edges[0]) > 2
    everything = Request(X, ColumnProducts(targets, sample, row_tiles, allow_missing=True), held_bytes=held)
    if top is not None and not (row_tiles and _fits(everything)):
        (best,) = yield [
            Request(X, StrongestCorrelations(targets, min(top, len(columns)), sample), held_bytes=held)
        ]
        return best
    (products,) = yield [everything]
    values = correlations(products)
    return (values, columns) if top is None else strongest(values, columns, top)


def _fits(request: Request) -> bool:
    try:
        estimate(request, Budget.of(request.matrix.source))
    except MemoryLimitError as error:
        log_rejected("correlation_scan", "holding every correlation", error)
        return False
    return True
