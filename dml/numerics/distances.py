"""Squared Euclidean distances between dense or sparse rows, right however far they lie from the origin."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from dml.numerics.arrays import FLOAT32, FLOAT64, Array, Values, as_dense, exact_dtype
from dml.numerics.jit import kernel

# `|a|**2 + |b|**2 - 2 a.b` has lost too many digits if it is below this share of `|a|**2 + |b|**2`.
_CANCELLED = {FLOAT32: 2.0**-6, FLOAT64: 2.0**-20}
# Squared lengths whose products neither overflow nor underflow in float32.
FLOAT32_RANGE = (1e-25, 1e35)
_NONE_OR_ALL = np.array([0.0, 1.0])


class FlatRows(NamedTuple):
    """Rows as kernels take them: CSR arrays or, if `starts` is empty, dense rows end to end."""

    values: Array
    starts: Array
    columns: Array
    width: int


def flat_pair(first: Values, second: Values) -> tuple[FlatRows, FlatRows]:
    """Both in one type that holds their values, and both sparse if either is."""
    dtype = np.result_type(exact_dtype(first.dtype), exact_dtype(second.dtype))
    sparse = scipy.sparse.issparse(first) or scipy.sparse.issparse(second)
    return _flat(first, dtype, sparse), _flat(second, dtype, sparse)


def _flat(rows: Values, dtype: np.dtype, sparse: bool) -> FlatRows:
    parts: list[Values] = [rows, [], []]
    if sparse:
        rows = scipy.sparse.csr_array(rows, dtype=dtype)
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        parts = [rows.data, rows.indptr, rows.indices]
    kinds: list[DTypeLike] = [dtype, np.int64, np.int64]
    values, starts, columns = (
        np.require(*pair, ["C", "A"]).reshape(-1) for pair in zip(parts, kinds, strict=True)
    )
    # numba compiles again for each mix of writeable and read-only arrays, so all these views are read-only.
    values.flags.writeable = starts.flags.writeable = columns.flags.writeable = False
    return FlatRows(values, starts, columns, rows.shape[1])


@kernel
def pair_distance(first: FlatRows, i: int, second: FlatRows, j: int) -> float:
    """The squared distance of row `i` of `first` to row `j` of `second`, from differences in float64."""
    if len(first.starts):
        return sparse_distance(first, i, second, j)
    return dense_distance(first.values, i, second.values, j, first.width)


@kernel
def dense_distance(first: Array, i: int, second: Array, j: int, width: int) -> float:
    """`pair_distance` of dense rows. It is small enough to be inlined, which matters for few columns."""
    left, right, total = np.uint64(i * width), np.uint64(j * width), 0.0
    for column in range(np.uint64(width)):
        total += (np.float64(first[left + column]) - second[right + column]) ** 2
    return total


@kernel
def sparse_distance(first: FlatRows, i: int, second: FlatRows, j: int) -> float:
    total = 0.0
    a, a_end = np.uint64(first.starts[i]), np.uint64(first.starts[i + 1])
    b, b_end = np.uint64(second.starts[j]), np.uint64(second.starts[j + 1])
    while a < a_end and b < b_end:
        # Sign bits, because comparisons would become branches that cannot be predicted.
        gap = first.columns[a] - second.columns[b]
        mine, theirs = np.uint64(gap - 1) >> np.uint64(63), np.uint64(-gap - 1) >> np.uint64(63)
        total += (first.values[a] * _NONE_OR_ALL[mine] - second.values[b] * _NONE_OR_ALL[theirs]) ** 2
        a, b = a + mine, b + theirs
    for entry in range(a, a_end):
        total += np.float64(first.values[entry]) ** 2
    for entry in range(b, b_end):
        total += np.float64(second.values[entry]) ** 2
    return total


def squared_lengths(rows: Values) -> Array:
    """The sum of squares of each row, in float64."""
    if scipy.sparse.issparse(rows):
        rows = scipy.sparse.csr_array(rows, dtype=FLOAT64)
        return rows.multiply(rows).sum(axis=1)
    return np.einsum("ij,ij->i", rows, rows, dtype=FLOAT64)


def inner_products(rows: Values, reference: Values) -> Array:
    """A new C-ordered array, `rows @ reference.T`; in float64 if both are sparse."""
    if not (scipy.sparse.issparse(rows) and scipy.sparse.issparse(reference)):
        return np.ascontiguousarray(rows @ reference.T)
    # SciPy would build the product as a sparse matrix, which takes several times as long.
    left, by_column = flat_pair(rows, reference.T)
    out = np.empty((rows.shape[0], reference.shape[0]))
    sparse_products(left, 0, by_column, np.zeros(out.shape[1]), out)
    return out


@kernel
def sparse_products(rows: FlatRows, top: int, by_column: FlatRows, added: Array, out: Array) -> None:
    """`out = rows[top : top + len(out)] @ by_column + added`."""
    for i in range(len(out)):
        line = out[i]
        for j in range(len(line)):
            line[j] = added[j]
        for entry in range(rows.starts[top + i], rows.starts[top + i + 1]):
            column, value = rows.columns[entry], np.float64(rows.values[entry])
            for other in range(np.uint64(by_column.starts[column]), np.uint64(by_column.starts[column + 1])):
                line[np.uint64(by_column.columns[other])] += value * by_column.values[other]


def as_operand(rows: Values, sparse: bool) -> Values:
    """A float64 copy that scikit-learn's pairwise functions take. It stays sparse only if it may."""
    rows = rows.astype(FLOAT64)
    if not (sparse and scipy.sparse.issparse(rows)):
        return as_dense(rows)
    rows = rows.tocsr()
    # This constructor narrows the indices to int32, as Manhattan distances need.
    return scipy.sparse.csr_matrix((rows.data, rows.indices, rows.indptr), rows.shape)


def squared_distances(rows: Values, reference: Values, dtype: DTypeLike = FLOAT64) -> Array:
    """A new (len(rows), len(reference)) array of `dtype`, from finite rows. Either side may be sparse.

    It costs one product, about the mean of `reference`; pairs that cancel in it are taken from their
    differences. So each entry has about ten digits (five in float32), and equal rows give exactly zero.
    """
    flat, dtype = flat_pair(rows, reference), np.dtype(dtype)
    if len(flat[0].starts):
        left, right = rows.astype(FLOAT64), reference.astype(FLOAT64)
    else:
        centre = reference.mean(axis=0, dtype=FLOAT64).astype(np.result_type(flat[0].values, dtype))
        left, right = rows - centre, reference - centre
    lengths = squared_lengths(left), squared_lengths(right)
    longest = max(side.max(initial=0.0) for side in lengths)
    if len(flat[0].starts) == 0:
        kind = dtype if FLOAT32_RANGE[0] < longest < FLOAT32_RANGE[1] else FLOAT64
        left, right = left.astype(kind, copy=False), right.astype(kind, copy=False)
    products = inner_products(left, right)
    _from_products(products, *lengths, _CANCELLED[products.dtype], *flat)
    return products.astype(dtype, copy=False)


@kernel
def _from_products(
    products: Array, lengths: Array, others: Array, cancelled: float, rows: FlatRows, reference: FlatRows
) -> None:
    for i in range(len(lengths)):
        line, length, doubtful = products[i], lengths[i], 0
        for j in range(len(others)):
            distance = length + others[j] - 2.0 * line[j]
            trusted = distance > cancelled * (length + others[j])
            line[j] = distance if trusted else -1.0
            doubtful += not trusted
        for j in range(len(others) if doubtful else 0):
            if line[j] < 0:
                line[j] = pair_distance(rows, i, reference, j)
