"""A k-d tree (Bentley, 1975) whose search breaks ties by row number, which SciPy's does not.

Each node splits its rows at the median of their widest column, down to leaves of at most 16 rows, and keeps
their bounding box `[low, high]`. No row in the box is nearer to a query `q`, in squared distance, than

    sum_j max(low_j - q_j, q_j - high_j, 0)²

The search visits the nearer child first, and skips a node whose bound exceeds the k-th distance so far.
`nearest.py` chooses it for many dense rows of low dimension. It holds a float64 copy of them, and the boxes.
"""

import numpy as np

from dml.neighbors._search.shortlists import Shortlists, admit, enqueue
from dml.numerics.arrays import FLOAT64, Array
from dml.numerics.distances import FlatRows, dense_distance, flat_pair
from dml.numerics.jit import kernel

_LEAF_ROWS = 16
# Queries are put in order in groups of this many, so that those that follow each other visit the same leaves.
_QUERIES_TOGETHER = 128


class KDTree:
    """Node `i` has the children `2i` and `2i + 1`, and the box around its rows. The root is node 1."""

    def __init__(self, rows: Array, numbers: Array, leaf_rows: int = _LEAF_ROWS) -> None:
        self.rows, self.numbers = np.array(rows, FLOAT64, order="C"), np.array(numbers, np.int64)
        leaves = 1 << (max(len(rows) - 1, 0) // leaf_rows).bit_length()
        self.edges = np.arange(leaves + 1) * len(rows) // leaves
        self.boxes = np.empty((2 * leaves, 2, rows.shape[1]))
        _build(self.rows, self.numbers, self.edges, self.boxes)

    def improve(self, best: Shortlists, queries: Array) -> None:
        ordered = KDTree(queries, np.arange(len(queries)), _QUERIES_TOGETHER)
        flat = flat_pair(ordered.rows, self.rows)
        _search(ordered.numbers, *flat, self.numbers, self.edges, self.boxes, best, best.batch())


@kernel
def _build(rows: Array, numbers: Array, edges: Array, boxes: Array) -> None:
    leaves = span = len(edges) - 1
    for node in range(1, 2 * leaves):
        if node * span >= 2 * leaves:
            span //= 2
        leaf = node * span - leaves
        low, high, axis, widest = edges[leaf], edges[leaf + span] - 1, 0, 0.0
        for column in range(rows.shape[1]):
            least, most = np.inf, -np.inf
            for i in range(np.uint64(low), np.uint64(high + 1)):
                least, most = min(least, rows[i, column]), max(most, rows[i, column])
            boxes[node, 0, column], boxes[node, 1, column] = least, most
            if most - least > widest:
                axis, widest = column, most - least
        # Hoare's selection, until the middle row parts the smaller values from the larger.
        middle = edges[leaf + span // 2]
        while span > 1 and low < high:
            pivot, i, j = rows[middle, axis], low, high
            while i <= j:
                while rows[i, axis] < pivot:
                    i += 1
                while rows[j, axis] > pivot:
                    j -= 1
                if i <= j:
                    for column in range(rows.shape[1]):
                        rows[i, column], rows[j, column] = rows[j, column], rows[i, column]
                    numbers[i], numbers[j] = numbers[j], numbers[i]
                    i, j = i + 1, j - 1
            low, high = i if j < middle else low, j if middle < i else high


@kernel
def _search(
    asked: Array,
    queries: FlatRows,
    rows: FlatRows,
    numbers: Array,
    edges: Array,
    boxes: Array,
    best: Shortlists,
    batch: Shortlists,
) -> None:
    leaves, width, last = len(edges) - 1, np.uint64(queries.width), best.squares.shape[1] - 1
    nodes, gaps = np.empty(64, np.int64), np.empty(64)
    for query in range(len(asked)):
        limit, queued = best.squares[asked[query], last], 0
        nodes[0], gaps[0], waiting = 1, 0.0, 1
        while waiting:
            waiting -= 1
            node = nodes[waiting]
            # The margin keeps a tie from being lost to the order of a sum.
            if gaps[waiting] * (1 - 1e-13) > limit:
                continue
            if node >= leaves:
                for i in range(edges[node - leaves], edges[node - leaves + 1]):
                    square = dense_distance(queries.values, query, rows.values, i, rows.width)
                    if square <= limit:
                        enqueue(batch, queued, square, numbers[i])
                        queued += 1
                        if queued == len(batch.squares):
                            admit(best, asked[query], batch, queued)
                            limit, queued = best.squares[asked[query], last], 0
                continue
            left, right, a, b = np.uint64(2 * node), np.uint64(2 * node + 1), 0.0, 0.0
            for column in range(width):
                value = queries.values[np.uint64(query) * width + column]
                a += max(boxes[left, 0, column] - value, value - boxes[left, 1, column], 0.0) ** 2
                b += max(boxes[right, 0, column] - value, value - boxes[right, 1, column], 0.0) ** 2
            nodes[waiting], nodes[waiting + 1] = 2 * node + (a <= b), 2 * node + (a > b)
            gaps[waiting], gaps[waiting + 1] = max(a, b), min(a, b)
            waiting += 2
        admit(best, asked[query], batch, queued)
