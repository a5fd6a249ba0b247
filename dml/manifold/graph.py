"""Isomap's neighbour graph, joined into one part."""

import warnings

import numpy as np

from dml.engine.budget import Budget
from dml.manifold._numerics.geodesics import Edges, bridges, graph_parts
from dml.manifold.metric import NeighborEdges
from dml.numerics.arrays import Array

# Joining the parts takes time and memory for each pair of them.
_MOST_PARTS = 500
# An edge, with the copies that are made to sort and symmetrise the graph.
EDGE_BYTES = 160
# Rows whose distances to all the others are held at once.
PIECE_ROWS = 64
# Few neighbours often leave up to this share of the rows on small islands, which says nothing of the data.
_STRAY = 0.01


def joined_graph(neighbors: NeighborEdges, every_pair: bool) -> tuple[Edges, int]:
    """The edges among the reference rows, and how many parts they had.

    The parts are joined along a minimum spanning tree. With `every_pair`, so is each pair of large parts, as
    in scikit-learn; a link between two small islands could cut across a fold of the manifold.
    """
    metric, values = neighbors.metric, neighbors.reference
    size, pieces, total = values.shape[0], [], 0
    step = size if neighbors.searches else PIECE_ROWS
    for top in range(0, size, step):
        piece = neighbors.edges(values[top : top + step] if step < size else values)
        pieces.append(piece._replace(tails=piece.tails + top))
        total += len(piece.tails)
        expected = total * size // min(top + step, size)
        if EDGE_BYTES * total > Budget.here().limit:
            Budget.here().require(EDGE_BYTES * expected, f"A graph of {expected:,} neighbours")
    edges = Edges(*map(np.concatenate, zip(*pieces, strict=True)))
    del pieces
    parts = graph_parts(edges, size)
    sizes = np.bincount(parts)
    if len(sizes) == 1:
        return edges, 1
    found = (
        f"The neighbour graph is disconnected: it has {len(sizes):,} parts, of which the largest holds "
        f"{sizes.max():,} of {size:,} rows"
    )
    advice = f"Raise {'n_neighbors' if neighbors.radius is None else 'radius'}"
    if len(sizes) > _MOST_PARTS:
        raise ValueError(f"{found}. {advice}")
    if sizes.max() < (1 - _STRAY) * size:
        warnings.warn(
            f"{found}. They were joined by their shortest links. {advice} to avoid that.", stacklevel=2
        )

    def distances_from(rows: Array) -> Array:
        return metric.distances(values[rows], values)

    paired = every_pair & (sizes >= _STRAY * size)
    return edges.joined(bridges(parts, distances_from, paired, PIECE_ROWS)), len(sizes)
