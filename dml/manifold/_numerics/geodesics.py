"""Isomap's geodesic distances: shortest paths along a neighbour graph.

    d(s, t) = the least total length of the edges of a path from s to t

The nodes are the `m` landmarks, and each has edges to its neighbours. The sources `s` are all of them in an
exact fit, and otherwise the anchors. Each source is searched by Bellman-Ford with a queue, reusing the paths
of the sources that are finished. A new row `x` gets `min_j (|x - j| + d(j, s))` over its neighbours `j`.
It reads no data, and holds the edges and `O(m * n_sources)` lengths.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel


class Edges(NamedTuple):
    """Not a sparse matrix, which would lose the edges of length zero between equal rows."""

    tails: Array
    heads: Array
    lengths: Array

    def joined(self, other: "Edges") -> "Edges":
        return Edges(*map(np.concatenate, zip(self, other, strict=True)))


def graph_parts(edges: Edges, size: int) -> Array:
    """The number of each node's connected component."""
    graph = scipy.sparse.csr_array((np.ones(len(edges.tails), bool), edges[:2]), (size, size))
    return connected_components(graph, directed=False)[1]


def bridges(parts: Array, distances_from: Callable[[Array], Array], every_pair: bool) -> Edges:
    """The shortest edge between every pair of parts, or only those of a minimum spanning tree."""
    sizes = np.bincount(parts)
    firsts, found = np.cumsum(sizes) - sizes, []
    for part in range(len(sizes)):
        members = np.flatnonzero(parts == part)
        distances = distances_from(members)
        least = distances.min(axis=0)
        heads = np.lexsort((least, parts))[firsts]
        found.append((members[distances[:, heads].argmin(axis=0)], heads, least[heads]))
    tails, heads, lengths = map(np.array, zip(*found, strict=True))
    gaps = scipy.sparse.csr_array(np.triu(np.maximum(lengths, np.finfo(float).tiny), 1))
    kept = (gaps if every_pair else minimum_spanning_tree(gaps)).nonzero()
    return Edges(tails[kept], heads[kept], lengths[kept])


def shortest_paths(edges: Edges, size: int, sources: Array) -> Array:
    """Path lengths of shape (len(sources), size) in an undirected graph."""
    tails, heads, lengths = edges.joined(Edges(edges.heads, edges.tails, edges.lengths))
    once = np.unique(tails.astype(np.int64) * size + heads, return_index=True)[1]
    starts = np.searchsorted(tails[once], np.arange(size + 1))
    paths = np.full((len(sources), size), np.inf)
    graph = starts, heads[once].astype(np.int64), lengths[once].astype(float)
    finished, queue, queued = np.full(size, -1), np.empty(size, np.int64), np.full(size, -1.0)
    # Hubs first, since most paths cross one; and scattered, in case the rows are sorted.
    for row in np.lexsort((np.random.default_rng(0).random(len(sources)), -np.diff(starts)[sources])):
        _search(*graph, int(sources[row]), paths[row], paths, finished, queue, queued)
        finished[sources[row]] = row
    return paths


@kernel
def _search(
    starts: Array,
    heads: Array,
    lengths: Array,
    source: int,
    best: Array,
    paths: Array,
    finished: Array,
    queue: Array,
    queued: Array,
) -> None:
    """Bellman-Ford with a queue, which stops at finished sources and takes their whole rows of `paths`.

    After some sources it visits only a few nodes. `queued` is a node's length when last queued, or -1.
    """
    best[source], queued[source], queue[0] = 0.0, 0.0, source
    front, waiting, size = 0, 1, len(best)
    while waiting:
        node = queue[front]
        front, waiting = (front + 1) % size, waiting - 1
        so_far, queued[node] = queued[node], -1.0
        if best[node] < so_far:
            continue  # A finished row reached it sooner, and so covers every path through it.
        if finished[node] >= 0:
            onward = paths[finished[node]]
            for other in range(size):
                best[other] = min(best[other], so_far + onward[other])
            continue
        for edge in range(starts[node], starts[node + 1]):
            other, length = heads[edge], so_far + lengths[edge]
            if length < best[other]:
                if queued[other] < 0:
                    queue[(front + waiting) % size] = other
                    waiting += 1
                best[other] = queued[other] = length


def extend_paths(edges: Edges, count: int, paths: Array) -> Array:
    """Path lengths from `count` new nodes, the tails of `edges`, given a row of `paths` for each head."""
    extended = np.full((count, paths.shape[1]), np.inf)
    kinds = np.int64, np.int64, float, float
    _extend(
        *(np.require(*pair, ["C", "A", "W"]) for pair in zip((*edges, paths), kinds, strict=True)), extended
    )
    return extended


@kernel
def _extend(tails: Array, heads: Array, lengths: Array, paths: Array, extended: Array) -> None:
    for edge in range(len(tails)):
        best, onward, length = extended[tails[edge]], paths[heads[edge]], lengths[edge]
        for other in range(len(best)):
            best[other] = min(best[other], length + onward[other])
