"""Measure what a projection does to distances."""

from typing import Any

from dml.base.inputs import as_matrix, as_seed
from dml.base.parameters import check_number
from dml.engine.drive import drive
from dml.engine.solver import together
from dml.numerics.arrays import FLOAT64
from dml.random_projection._sampled_pairs import PAIRS, Distortion, RowPairs, compare_distances
from dml.random_projection.base import RandomProjection


def distortion(X: Any, projection: Any, *, n_pairs: int = PAIRS, random_state: Any = 0) -> Distortion:
    """How much squared distances change, on sampled pairs of rows.

    Takes one pass over each matrix. The sampled rows are held in memory; if `dml.memory-limit` allows only
    a few, there may be fewer pairs than asked for.

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
    projection : fitted random projection, or matrix of shape (n_samples, n_components)
    n_pairs : int
    random_state : int, RandomState, Generator or None

    Returns
    -------
    A record with the `max` and `mean` of `|after / before - 1|`, over `n_pairs` pairs of unequal rows.
    """
    check_number(n_pairs, "n_pairs", least=1, integer=True)
    if isinstance(X, RandomProjection):
        raise TypeError("The data comes first: call distortion(X, projection)")
    is_model = isinstance(projection, RandomProjection)
    matrices = [projection._open_like_fit(X)] if is_model else [as_matrix(X), as_matrix(projection)]
    matrix = matrices[0]
    if matrices[-1].shape[0] != matrix.shape[0]:
        raise ValueError(f"X has {matrix.shape[0]:,} rows, but its projection has {matrices[-1].shape[0]:,}")
    pairs = RowPairs.draw(matrix, range(matrix.shape[0]), n_pairs, as_seed(random_state))
    blocks = drive(together(map(pairs.gather, matrices)), matrix, label="distortion")
    if is_model:
        blocks.append(projection._map(matrix, FLOAT64).apply(blocks[0]))
    return compare_distances(*(pairs.squared_distances(block.values) for block in blocks))
