"""Backward elimination and the exact best subsets.

    minimise |y - X[:, S] b|**2 over b and over the sets S of k columns, for each k

Both work in memory on a factor F with `F'F = [X y]'[X y]`, whose last column is the target `y`. It takes one
pass in float64, or two if a QR factorisation is needed (see `tall.factored`).

`backward_order` serves `StepwiseRegression(direction="backward")`. It drops the least useful column at each
step, in `O(p**3)` time in all for p columns. `best_subsets` serves `BestSubsetRegression`. It is branch and
bound on the dropping-columns tree (Gatu and Kontoghiorghes, 2006), which takes `O(p**3)` memory, and time
exponential in p at worst.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from dml.linear_model._greedy.dependence import Dependence
from dml.linear_model._greedy.path import NEGLIGIBLE, GreedyPath, GreedyStep, Rule, Stop
from dml.linear_model._greedy.selectors import QRSelector
from dml.linear_model._shared.column_scores import DEPENDENT, TIE
from dml.linear_model._shared.stored_precision import RESOLVED
from dml.numerics.arrays import Array
from dml.numerics.jit import kernel

# The search returns to Python this often, so that Ctrl-C works.
_NODES_PER_BATCH = 2**20
# After the first limit, a few seconds, only the size that will be chosen is searched further. The second
# limit is enough for the whole tree of 30 columns.
_BATCHES_FOR_EVERY_SIZE, _MOST_BATCHES = 8, 2**29 // _NODES_PER_BATCH + 1


def _triangle(factor: Array, columns: Array) -> Array:
    """The square triangular factor of those columns and `y`."""
    triangle = np.zeros((len(columns) + 1,) * 2)
    found = np.linalg.qr(factor[:, np.append(columns, -1)], mode="r")
    triangle[: len(found)] = found
    return triangle


def path_through(factor: Array, columns: Array, origin: Array) -> GreedyPath:
    """The fits as independent `columns` enter in turn. `origin` holds the means of `[X y]`."""
    triangle = _triangle(factor, columns)
    gains = triangle[:, -1]
    rss = np.cumsum(gains[::-1] ** 2)[::-1]
    steps = [
        GreedyStep(column, origin[column], triangle[: t + 1, t], gains[t], rss[t + 1])
        for t, column in enumerate(columns.tolist())
    ]
    return GreedyPath(Rule.FORWARD, origin[-1], rss[0], steps)


def _independent_columns(factor: Array, dependence: Dependence) -> Array:
    """Each column that is not a combination of earlier ones."""
    squares = np.einsum("ij,ij->j", factor, factor)[:-1]
    columns = np.flatnonzero(squares)
    if (np.diag(_triangle(factor, columns))[:-1] ** 2 > RESOLVED**2 * squares[columns]).all():
        return columns
    selector = QRSelector(Rule.ORTHOGONAL, factor[:, -1], dependence)
    selector.set_candidates(np.arange(len(squares)), factor[:, :-1].T)
    for column in columns.tolist():
        selector.enter(column, even_if_useless=True)
    return selector.path.columns


def _made_exact(unit: Array, independent: Array, dependent: Array) -> Array:
    """Unit-length columns, with each `dependent` one replaced by the combination that it is a rounding of."""
    unit, basis = unit.copy(), unit[:, independent]
    inverse = np.linalg.pinv(basis)
    for column in dependent:
        values = unit[:, column]
        left = np.linalg.norm(values - basis @ (inverse @ values))
        # Columns that only fit some of the rounding stay out, or each subset would need them to see the tie.
        parts = basis[:, np.abs(inverse @ values) > left * np.linalg.norm(inverse, axis=1)]
        exact = parts @ np.linalg.lstsq(parts, values)[0]
        unit[:, column] = exact if np.linalg.norm(values - exact) <= 2 * left else basis @ (inverse @ values)
    return unit


def backward_order(factor: Array, dependence: Dependence) -> Array:
    """The independent columns, from the last to be eliminated to the first. Of equals, the lowest stays."""
    columns = _independent_columns(factor, dependence)
    if not len(columns):
        return columns
    triangle = _triangle(factor, columns)
    gains, upper = triangle[:-1, -1].copy(), triangle[:-1, :-1]
    negligible = NEGLIGIBLE * np.linalg.norm(triangle[:, -1])
    # The coefficients are `inverse @ gains`. Each elimination reflects both, to split off one direction.
    inverse = np.ascontiguousarray(scipy.linalg.lapack.dtrtri(upper / np.linalg.norm(upper, axis=0))[0])
    for count in range(len(columns), 1, -1):
        live = inverse[:count, :count]
        lengths = np.sqrt(np.einsum("ij,ij->i", live, live))
        losses = np.abs(live @ gains[:count]) / lengths
        equal = np.flatnonzero(losses <= max(losses.min() * (1 + TIE), negligible))
        leaving, last = equal[np.argmax(columns[equal])], count - 1
        reflector = live[leaving] / lengths[leaving]
        reflector[last] += np.copysign(1.0, reflector[last])
        reflector *= np.sqrt(2) / np.linalg.norm(reflector)
        live[leaving], columns[[leaving, last]] = live[last], columns[[last, leaving]]
        live -= np.outer(live @ reflector, reflector)
        gains[:count] -= (gains[:count] @ reflector) * reflector
    return columns


class Subsets(NamedTuple):
    """A subset of each size from 0, and their residual sums of squares. `chosen` is always exact."""

    columns: list[Array]
    rss: Array
    chosen: int
    # Whether the other sizes' subsets are their best too.
    all_exact: bool


def best_subsets(factor: Array, dependence: Dependence, stop: Stop) -> Subsets:
    """The sizes end at `stop.size`, the rank, or the first exact fit. Of equal subsets, the lowest wins."""
    lengths = np.linalg.norm(factor, axis=0)
    # With the most useful columns first, the subtrees that lack them are cut at once.
    useful = backward_order(factor, dependence)
    dependent = np.setdiff1d(np.flatnonzero(lengths[:-1]), useful)
    order, unit = np.append(useful, dependent), factor / np.where(lengths > 0, lengths, 1.0)
    largest = min(stop.size, len(useful)) if lengths[-1] > 0 else 0
    rss, masks = np.append(1.0, np.full(largest, np.inf)), np.zeros(largest + 1, np.int64)
    triangles = np.zeros((len(order) + 1,) * 3)
    bits, places = np.zeros(triangles.shape[:2], np.int64), np.zeros((2, len(triangles)), np.int64)
    triangles[0] = _triangle(_made_exact(unit, useful, dependent) if len(dependent) else unit, order)
    bits[0, :-1] = 1 << order.astype(np.int64)
    ceilings, depth, batches = np.full(largest + 1, np.inf), 0 if largest else -1, 0
    while depth >= 0:
        if batches == _MOST_BATCHES:
            raise ValueError(
                f"The best subset is not settled after {batches * _NODES_PER_BATCH:,} branches, because "
                "too many fit almost equally well; select fewer columns, or use StepwiseRegression"
            )
        if batches >= _BATCHES_FOR_EVERY_SIZE:
            ceilings = _worth_finding(rss[: largest + 1], stop)
        depth, largest = _search(
            triangles, bits, places, rss, masks, ceilings, depth, largest, _NODES_PER_BATCH
        )
        batches += 1
    columns, rss = np.arange(factor.shape[1] - 1), rss[: largest + 1] * lengths[-1] ** 2
    subsets = [columns[(mask >> columns) & 1 == 1] for mask in masks[: largest + 1]]
    chosen = largest if stop.criterion is None else np.argmin(stop.criterion.values(rss, np.arange(len(rss))))
    return Subsets(subsets, rss, int(chosen), batches <= _BATCHES_FOR_EVERY_SIZE)


def _worth_finding(rss: Array, stop: Stop) -> Array:
    """For each size, the residual above which a subset cannot be the one chosen."""
    if stop.criterion is None:
        return np.append(np.full(len(rss) - 1, -np.inf), np.inf)
    values = stop.criterion.values(rss, np.arange(len(rss)))
    return rss * np.exp((values.min() - values) / stop.criterion.count)


@kernel
def _search(
    triangles: Array,
    bits: Array,
    places: Array,
    rss: Array,
    masks: Array,
    ceilings: Array,
    depth: int,
    largest: int,
    nodes: int,
) -> tuple[int, int]:
    """Branch and bound on a tree of dropped columns, for so many nodes. Returns where to go on from.

    A node holds the factor of some columns, of which the first `fixed` stay in all its descendants. Its
    leading columns give one subset of each size, and no descendant fits better than all its columns do.
    """
    width, fixed, next_drop, arrived = len(triangles) - 1, places[0], places[1], True
    while depth >= 0:
        count, node = width - depth, triangles[depth]
        if arrived:
            if nodes == 0:
                break
            nodes -= 1
            arrived, independent, mask = False, 0, 0
            while independent < min(count, largest) and node[independent, independent] ** 2 > DEPENDENT:
                mask |= bits[depth, independent]
                independent += 1
            left = 0.0
            for size in range(count, fixed[depth], -1):
                left += node[size, count] ** 2
                if size <= independent:
                    differing, slack = mask ^ masks[size], TIE * left + NEGLIGIBLE**2
                    if left < rss[size] - slack or (
                        left <= rss[size] + slack and mask & differing & -differing
                    ):
                        rss[size], masks[size] = left, mask
                        largest = min(size, largest) if left <= NEGLIGIBLE**2 else largest
                    mask ^= bits[depth, size - 1]
            next_drop[depth] = min(count - 2, independent, largest - 1)
        drop = next_drop[depth]
        if drop < fixed[depth]:
            depth -= 1
            continue
        next_drop[depth] -= 1
        bound, promising = node[count, count] ** 2 * (1 - TIE) - NEGLIGIBLE**2, False
        for size in range(drop + 1, min(count - 1, largest) + 1):
            promising |= bound <= min(rss[size], ceilings[size])
        if not promising:
            continue
        child = triangles[depth + 1]
        for row in range(count):
            bits[depth + 1, row] = bits[depth, row + (row >= drop)]
            child[row, row] = node[row, row]
        for column in range(drop, count):
            child[drop, column] = node[drop, column + 1]
        # Givens rotations restore the triangle. Rows above `drop` are needed for their diagonal only.
        for row in range(drop, count):
            above, below = child[row, row], node[row + 1, row + 1]
            length = np.sqrt(above * above + below * below)
            cosine, sine = (above / length, below / length) if length > 0 else (1.0, 0.0)
            child[row, row] = length
            for column in range(row + 1, count):
                above, below = child[row, column], node[row + 1, column + 1]
                child[row, column] = cosine * above + sine * below
                child[row + 1, column] = cosine * below - sine * above
        depth, arrived = depth + 1, True
        fixed[depth] = drop
    return depth, largest
