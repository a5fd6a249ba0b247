"""Cut a table of nodes down to its final tree, in an order that does not depend on how it grew."""

import heapq
from typing import Any

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import exact_kernel
from dml.tree._kernels.nodes import CHILD, GAIN, KEY, LEAF


@exact_kernel
def keep_best(nodes: Array, max_leaves: int) -> Array:
    """Keep the splits that growing best first makes before it has `max_leaves`. Marks the nodes that stay."""
    kept = np.zeros(len(nodes), np.bool_)
    kept[0] = True
    candidates: list[Any] = [(-nodes[0, GAIN], nodes[0, KEY], np.int64(0))]
    leaves = 1
    while len(candidates):
        node = heapq.heappop(candidates)[2]
        if nodes[node, CHILD] != LEAF and leaves < max_leaves:
            leaves += 1
            for child in range(int(nodes[node, CHILD]), int(nodes[node, CHILD]) + 2):
                kept[child] = True
                heapq.heappush(candidates, (-nodes[child, GAIN], nodes[child, KEY], child))
        else:
            nodes[node, CHILD] = LEAF
    return kept


@exact_kernel
def final_order(nodes: Array, price: float) -> tuple[Array, Array]:
    """The nodes that stay, depth first with siblings together, and the new place of each one's left child.

    Cost-complexity pruning charges `price` for each leaf, and cuts off subtrees that gain no more than that.
    """
    profit = np.zeros(len(nodes))
    for node in range(len(nodes) - 1, -1, -1):
        child = int(nodes[node, CHILD])
        if child != LEAF:
            profit[node] = max(nodes[node, GAIN] - price + profit[child] + profit[child + 1], 0.0)
    order, children = np.zeros(len(nodes), np.int64), np.zeros(len(nodes), np.int64)
    waiting = np.zeros(len(nodes), np.int64)
    count, depth = 1, 1
    while depth:
        depth -= 1
        place = waiting[depth]
        child = int(nodes[order[place], CHILD])
        children[place] = LEAF
        if child != LEAF and (price == 0 or profit[order[place]] > 0):
            children[place], order[count], order[count + 1] = count, child, child + 1
            waiting[depth], waiting[depth + 1] = count + 1, count
            count, depth = count + 2, depth + 2
    return order[:count], children[:count]
