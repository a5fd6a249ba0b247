"""Find columns whose spread comes from a few far values, such as a 9,999,999 that marks a missing one.

Those rows hold nearly all of the column's curvature until they are fitted, and then none of it. So the column
is standardised by its other values, and `newton` is told to measure the curvature as it goes. A few rows show
what is typical; the moments, which are of all rows, show what is not.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse

from dml.engine.log import log_taken
from dml.engine.view import Form
from dml.linear_model._logistic.problem import Problem, TrainingData
from dml.linear_model._shared.coordinates import StandardisedColumns, standard_columns
from dml.linear_model._shared.route_log import LOGISTIC
from dml.numerics.arrays import FLOAT64, Array, Values, as_dense
from dml.reductions.moments import ColumnMoments, Moments
from dml.storage.block import Block
from dml.storage.workspace import Workspace

# A column has far values if its standard deviation is this many times its typical spread. Below that, they
# cannot bring the Newton decrement near any tolerance.
_FAR = 30
# The rows that are looked at hold about this many values, within this share of the memory limit.
_PROBED_CELLS, _PROBED_SHARE, _FEWEST_ROWS = 30_000, 1 / 100, 32
_FEWEST_STEPS = 12
_SLAB_CELLS = 100_000


def probe_rows(form: Form, memory_limit: int) -> Array:
    """Rows drawn from all over the matrix. Weights play no part, so that folds draw alike."""
    length, cells = form.shape[0], max(form.shape[1] * (form.density or 1), 1)
    count = min(max(_PROBED_CELLS / cells, _FEWEST_ROWS), _PROBED_SHARE * memory_limit / (8 * cells))
    return np.sort(np.random.default_rng(0).choice(length, min(max(int(count), 4), length), replace=False))


def typical_columns(
    problem: Problem, moments: Moments, probe: Values, weights: Array
) -> tuple[Problem, StandardisedColumns]:
    """A fit's coordinates, from a `probe` of rows with `weights`; and the problem, told of far values."""
    sparse = scipy.sparse.issparse(probe)
    # Neighbouring rows may be alike, so they are paired at random.
    order = np.random.default_rng(0).permutation(np.flatnonzero(weights))
    probe = (probe.tocsr() if sparse else probe)[order].astype(FLOAT64)
    spreads = _typical_spreads(probe)
    far = np.flatnonzero(moments.squares > _FAR**2 * moments.weight * spreads**2)
    if len(far):
        log_taken(LOGISTIC, "measured curvature", f"{len(far):,} column(s) have far values")
        shift, offset, squares = moments.shift.copy(), moments.offset.copy(), moments.squares.copy()
        columns = probe[:, far].tocsc() if sparse else probe[:, far]
        shift[far] = [_typical_value(as_dense(columns[:, [j]])[:, 0]) for j in range(len(far))]
        offset[far], squares[far] = 0.0, moments.weight * spreads[far] ** 2
        moments = replace(moments, shift=shift, offset=offset, squares=squares)
    return replace(problem, far_values=bool(len(far))), standard_columns(moments, problem.intercept, sparse)


def typical_columns_of(problem: Problem, values: Array) -> tuple[Problem, StandardisedColumns]:
    """`typical_columns` for dense values in memory, in which every row has a weight."""
    moments, state = ColumnMoments(), None
    for slab in np.array_split(values, min(1 + values.size // _SLAB_CELLS, len(values))):
        state = moments.fold(state, Block.of(slab, 0, 0, Workspace()))
    assert state is not None
    rows = probe_rows(TrainingData(values).form, problem.memory_limit)
    return typical_columns(
        problem, moments.finish(moments.seal(state)), values[rows], problem.weights()[rows]
    )


def _typical_spreads(probe: Values) -> Array:
    """About the standard deviation that each column would have without its far values.

    It is the geometric mean of the differences between rows that differ, scaled by how many do. A column
    that never differs is taken to be a rare flag.
    """
    steps, width = abs(probe[1:] - probe[:-1]), probe.shape[1]
    if scipy.sparse.issparse(steps):
        columns, sizes = steps.indices[steps.data > 0], steps.data[steps.data > 0]
        counts, logs = np.bincount(columns, minlength=width), np.bincount(columns, np.log(sizes), width)
    else:
        counts, logs = np.count_nonzero(steps, axis=0), np.log(steps, out=steps, where=steps > 0).sum(axis=0)
    pooled, counts = logs.sum() / max(counts.sum(), 1), np.maximum(counts, 1)
    # Among thousands of sparse columns, some show only a few values that are small by chance.
    sizes = np.maximum(logs / counts, np.where(counts < _FEWEST_STEPS, pooled, -np.inf))
    return np.exp(sizes) * np.sqrt(counts / max(steps.shape[0], 1))


def _typical_value(values: Array) -> float:
    """The median, or where that is a marker, a value from where distinct ones lie close together."""
    distinct = np.unique(values)
    if len(distinct) < 3:
        return float(np.median(values)) if len(values) else 0.0
    median, middle = np.median(values), np.median(distinct)
    return float(
        median if abs(median - middle) <= _FAR * len(distinct) * np.median(np.diff(distinct)) else middle
    )
