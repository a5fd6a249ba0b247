"""Isomap's geodesic distances: shortest paths along a neighbour graph.

    d(s, t) = the least total length of the edges of a path from s to t

Each of the `m` nodes has edges to its neighbours. The sources `s` are all of them in an exact fit, and
otherwise the anchors. `shortest_paths` searches by Bellman-Ford with a queue, reusing the paths of finished
sources. That needs many of them, so `fill_paths`, for a few in a large graph, is Dijkstra's.
A new row `x` gets `min_j (|x - j| + d(j, s))` over its neighbours `j`.
It reads no data, and holds the edges and `O(m * n_sources)` lengths.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components, dijkstra, minimum_spanning_tree

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel

# Their lengths fill a cache line of each node's row.
_SOURCES_AT_ONCE = 8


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


def bridges(parts: Array, distances_from: Callable[[Array], Array], paired: Array, step: int) -> Edges:
    """The shortest edges of a minimum spanning tree of the parts, and between any two that are `paired`."""
    sizes = np.bincount(parts)
    ends, lengths = np.zeros((2, len(sizes), len(sizes)), int), np.zeros((len(sizes), len(sizes)))
    firsts, everyone = np.cumsum(sizes) - sizes, np.arange(len(parts))
    # The largest part's links are all found from the other side.
    for part in np.argsort(sizes)[:-1]:
        members, least, nearest = np.flatnonzero(parts == part), np.full(len(parts), np.inf), everyone * 0
        for top in range(0, len(members), step):
            distances = distances_from(members[top : top + step])
            best = distances.argmin(axis=0)
            closer = distances[best, everyone] < least
            least[closer], nearest[closer] = distances[best, everyone][closer], members[top + best[closer]]
        heads = np.lexsort((least, parts))[firsts]
        ends[:, part] = ends[:, :, part] = nearest[heads], heads
        lengths[part] = lengths[:, part] = least[heads]
    tree = minimum_spanning_tree(
        scipy.sparse.csr_array(np.triu(np.maximum(lengths, np.finfo(float).tiny), 1))
    )
    kept = np.nonzero((tree.toarray() > 0) | np.triu(np.outer(paired, paired), 1))
    return Edges(ends[0][kept], ends[1][kept], lengths[kept])


def undirected(edges: Edges, size: int) -> scipy.sparse.csr_array:
    """Each edge once in each direction. Those of length zero are stored."""
    tails, heads, lengths = edges.joined(Edges(edges.heads, edges.tails, edges.lengths))
    once = np.unique(tails.astype(np.int64) * size + heads, return_index=True)[1]
    starts = np.searchsorted(tails[once], np.arange(size + 1))
    index = np.int32 if len(once) < 2**31 else np.int64
    parts = lengths[once].astype(float), heads[once].astype(index), starts.astype(index)
    return scipy.sparse.csr_array(parts, (size, size))


def fill_paths(graph: scipy.sparse.csr_array, sources: Array, paths: Array) -> None:
    """Write the path lengths from each source into a column of `paths`."""
    for first in range(0, len(sources), _SOURCES_AT_ONCE):
        some = slice(first, first + _SOURCES_AT_ONCE)
        paths[:, some] = dijkstra(graph, indices=sources[some]).T


def shortest_paths(edges: Edges, size: int, sources: Array) -> Array:
    """Path lengths of shape (len(sources), size) in an undirected graph."""
    linked, paths = undirected(edges, size), np.full((len(sources), size), np.inf)
    starts = linked.indptr.astype(np.int64)
    graph = starts, linked.indices.astype(np.int64), linked.data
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
