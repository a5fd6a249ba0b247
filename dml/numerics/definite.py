"""Positive definite systems, and how much they magnify errors."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from dml.numerics.arrays import Array

_POWER_STEPS, _POWER_WIDTH = 3, 4
_FEW_VALUES = 4096


def cholesky(gram: Array, penalty: Array | float = 0.0) -> Array | None:
    """The upper factor of `gram` with `penalty` added to its diagonal, or None if that is not definite."""
    shifted = np.array(gram.T, order="F")
    shifted.flat[:: len(gram) + 1] += penalty
    factor, failed = scipy.linalg.lapack.dpotrf(shifted, overwrite_a=True)
    return None if failed else factor


def solve_factored(factor: Array, right: Array) -> Array:
    """Solve `factor.T @ factor @ x = right`."""
    if right.ndim == 1 or right.size > _FEW_VALUES:
        return scipy.linalg.lapack.dpotrs(factor, right)[0]
    # The blocked routine starts SciPy's threads, which wait milliseconds for the cores that NumPy's hold.
    solve, factor = scipy.linalg.blas.dtrsv, np.asfortranarray(factor)
    solved = np.empty(right.shape)
    for column in range(right.shape[1]):
        solved[:, column] = solve(factor, solve(factor, right[:, column], trans=True))
    return solved


def magnification(solve: Callable[[Array], Array], raw_squares: Array) -> float:
    """An estimate of the largest eigenvalue of `sqrt(D) @ inverse @ sqrt(D)`, where `D = diag(raw_squares)`.

    `solve` applies the inverse to columns. For a Gram, this is its condition with unit-length columns.
    """
    roots = np.sqrt(raw_squares)[:, None]
    vectors = np.random.default_rng(0).standard_normal((len(raw_squares), _POWER_WIDTH))
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(_POWER_STEPS):
            lengths = np.linalg.norm(vectors, axis=0)
            vectors = roots * solve(roots * (vectors / np.where(lengths > 0, lengths, 1.0)))
        return float(np.nan_to_num(np.linalg.norm(vectors, axis=0).max(), nan=np.inf, posinf=np.inf))
