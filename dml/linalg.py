"""Factorisations and covariances of matrices larger than memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from dml.base.estimator import output
from dml.base.inputs import as_matrix, as_sample, as_seed
from dml.base.parameters import check_number
from dml.decomposition._svd.principal_axes import AxesProblem
from dml.decomposition._svd.target import SpectrumTarget
from dml.engine.drive import drive
from dml.engine.matrix import Matrix
from dml.engine.sample import ALL_ROWS
from dml.engine.solver import Solver
from dml.engine.view import Transform
from dml.numerics.arrays import FLOAT64, Array, result_dtype
from dml.numerics.hashing import random_uniform
from dml.numerics.spectra import component_signs
from dml.reductions.standardising import Standardising
from dml.solvers.precision import CrossProduct, Precision, precisions_to_try
from dml.solvers.sides import FeatureSide
from dml.storage.block import Block
from dml.transforms.offset import Offset
from dml.transforms.product import Product

__all__ = ["covariance", "svd", "tsqr"]

_UNCENTRED = Standardising(centre=False)
# Up to this condition number, X @ inv(R) is orthonormal to about 1e-14.
_WELL_CONDITIONED = 100
# Singular values below this share of the largest count as zero.
_NULL = 50 * np.finfo(FLOAT64).eps


def covariance(X: Any, *, sample_weight: Any = None) -> Array:
    """The sample covariance of the columns, of shape (n_features, n_features).

    One pass, in `O(n_features**2)` memory, with no cancellation at large means. A weight of 2 counts a
    row twice.
    """
    matrix = as_matrix(X)
    side = FeatureSide(matrix, as_sample(sample_weight, matrix))
    product = drive(
        _cross_product(side, precisions_to_try(side)[0]), matrix, label="covariance", job=side.sample
    )
    if product.moments.rows < 2:
        raise ValueError("A covariance needs at least 2 rows, but X has 1 sample")
    return (product.values / product.moments.degrees_of_freedom).astype(result_dtype(matrix.dtype))


def tsqr(X: Any) -> tuple[Any, Array]:
    """`Q, R` with `X = Q @ R`, for `X` of shape (n_samples, n_features) with n_samples >= n_features.

    `R` is upper triangular with a non-negative diagonal. `Q` has the shape of `X` and orthonormal columns,
    even if `X` is rank-deficient; it is lazy unless `X` is in memory. One pass, or two if `X` is
    ill-conditioned, in `O(n_features**2)` memory.
    """
    matrix = as_matrix(X)
    if matrix.shape[0] < matrix.shape[1]:
        raise ValueError(f"tsqr needs at least as many rows as columns, but X has shape {matrix.shape}")
    basis, coordinates = drive(_orthonormal_basis(matrix), matrix, label="tsqr", job=())
    rotation, triangle = np.linalg.qr(coordinates)
    signs = np.where(np.diag(triangle) < 0, -1.0, 1.0)
    dtype = result_dtype(matrix.dtype)
    return output(basis.times(rotation * signs, dtype)), (signs[:, None] * triangle).astype(dtype)


def svd(
    X: Any, k: int | None = None, *, tol: float = 1e-4, random_state: Any = 0
) -> tuple[Any, Array, Array]:
    """`U, s, Vt` of shapes (n_samples, k), (k,) and (k, n_features): `k` leading triplets, or all.

    `U` is lazy unless `X` is in memory. All the triplets of a tall matrix cost what `tsqr` does. Otherwise
    the cost is that of `TruncatedSVD` with this `tol`, and one or two more passes to make `U` orthonormal.
    """
    matrix = as_matrix(X)
    count = min(matrix.shape) if k is None else k
    check_number(count, "k", least=1, most=min(matrix.shape), integer=True)
    check_number(tol, "tol", most=1, strict=True)
    target = SpectrumTarget(count, tol, seed=as_seed(random_state))
    basis, coordinates = drive(_svd_basis(matrix, target), matrix, label="svd", job=(count, tol))
    left, values, right = np.linalg.svd(coordinates, full_matrices=False)
    signs = component_signs(right)
    dtype = result_dtype(matrix.dtype)
    return (
        output(basis.times(left * signs, dtype)),
        values.astype(dtype),
        (signs[:, None] * right).astype(dtype),
    )


@dataclass(frozen=True, eq=False)
class _Basis:
    """The orthonormal columns `matrix @ right`."""

    matrix: Matrix
    right: Array

    def times(self, rotation: Array, dtype: np.dtype) -> Matrix:
        product = self.matrix.then(Product(self.right @ rotation))
        return product if dtype == FLOAT64 else product.then(Offset(np.zeros(product.shape[1]), dtype))


@dataclass(frozen=True)
class _RandomTail(Transform):
    """Fill the columns from `start` on with noise, to stand in for directions that the data lacks."""

    start: int
    rows: int

    def apply(self, block: Block) -> Block:
        values = block.dense().copy()
        for column in range(max(self.start, block.column_start), block.columns.stop):
            noise = random_uniform(column, np.arange(block.row_start, block.rows.stop)) - 0.5
            values[:, column - block.column_start] = noise * np.sqrt(12 / self.rows)
        return block.holding(values)


def _cross_product(side: FeatureSide, precision: Precision) -> Solver[CrossProduct]:
    (summed,) = yield [precision.request(side)]
    return CrossProduct.of(side, summed, precision)


def _triangle(matrix: Matrix) -> Solver[Array]:
    product = yield from _cross_product(FeatureSide(matrix, ALL_ROWS, _UNCENTRED), Precision.TSQR)
    return product.values


def _orthonormal_basis(matrix: Matrix) -> Solver[tuple[_Basis, Array]]:
    """A lazy orthonormal basis, and the square array of the matrix's coordinates in it.

    Keeping each block's own Q would take memory in proportion to the data. Instead the matrix is
    multiplied by the inverse of its factor, which leaves it well-conditioned, and factored again.
    """
    triangle = yield from _triangle(matrix)
    norms = np.linalg.norm(triangle, axis=0)
    norms[norms == 0] = 1.0
    _, values, right = np.linalg.svd(triangle / norms)
    rank = int(np.count_nonzero(values > _NULL * values[0]))
    inverse = np.zeros_like(right)
    inverse[:, :rank] = right[:rank].T / values[:rank] / norms[:, None]
    coordinates = (values * (np.arange(len(values)) < rank))[:, None] * right * norms
    if rank == len(values) and values[0] <= _WELL_CONDITIONED * values[-1]:
        return _Basis(matrix, inverse), coordinates
    rough = matrix.then(Product(inverse)).then(_RandomTail(rank, matrix.shape[0]))
    correction = yield from _triangle(rough)
    return _Basis(
        rough, scipy.linalg.solve_triangular(correction, np.eye(len(values)))
    ), correction @ coordinates


def _svd_basis(matrix: Matrix, target: SpectrumTarget) -> Solver[tuple[_Basis, Array]]:
    if target.count == matrix.shape[1]:
        return (yield from _orthonormal_basis(matrix))
    axes = yield from AxesProblem(matrix, ALL_ROWS, _UNCENTRED, target, "auto").solve()
    components = axes.components.astype(FLOAT64)
    basis, coordinates = yield from _orthonormal_basis(matrix.then(Product(components.T)))
    return basis, coordinates @ components
