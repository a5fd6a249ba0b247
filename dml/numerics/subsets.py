"""Backward elimination and the exact best subsets, from a factor F of `[X y]`, whose last column is `y`."""

import numpy as np
import scipy.linalg

from dml.numerics.arrays import Array
from dml.numerics.column_scores import DEPENDENT, TIE
from dml.numerics.greedy_path import NEGLIGIBLE, Path, Rule, Step
from dml.numerics.greedy_walks import ColumnWalk
from dml.numerics.jit import kernel

# About half a minute. Noise in 40 columns needs a small part of it.
_MOST_NODES = 30_000_000


def _triangle(factor: Array, columns: Array) -> Array:
    """The square triangular factor of those columns and `y`."""
    triangle = np.zeros((len(columns) + 1,) * 2)
    found = np.linalg.qr(factor[:, np.append(columns, -1)], mode="r")
    triangle[: len(found)] = found
    return triangle


def path_through(factor: Array, columns: Array, origin: Array) -> Path:
    """The fits as independent `columns` enter in turn. `origin` holds the means of `[X y]`."""
    triangle = _triangle(factor, columns)
    gains = triangle[:, -1]
    rss = np.cumsum(gains[::-1] ** 2)[::-1]
    steps = [
        Step(column, origin[column], triangle[: t + 1, t], gains[t], rss[t + 1])
        for t, column in enumerate(columns.tolist())
    ]
    return Path(Rule.FORWARD, origin[-1], rss[0], steps)


def _independent_columns(factor: Array) -> Array:
    """Each column that is not a combination of earlier ones."""
    squares = np.einsum("ij,ij->j", factor, factor)[:-1]
    columns = np.flatnonzero(squares)
    if (np.diag(_triangle(factor, columns))[:-1] ** 2 > DEPENDENT * squares[columns]).all():
        return columns
    walk = ColumnWalk(Rule.ORTHOGONAL, factor[:, -1])
    walk.offer(np.arange(len(squares)), factor[:, :-1].T)
    return np.array([j for j in columns.tolist() if walk.enter(j, even_if_useless=True)], np.intp)


def backward_order(factor: Array) -> Array:
    """The independent columns, from the last to be eliminated to the first. Of equals, the lowest stays."""
    columns = _independent_columns(factor)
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
        mirror = live[leaving] / lengths[leaving]
        mirror[last] += np.copysign(1.0, mirror[last])
        mirror *= np.sqrt(2) / np.linalg.norm(mirror)
        live[leaving], columns[[leaving, last]] = live[last], columns[[last, leaving]]
        live -= np.outer(live @ mirror, mirror)
        gains[:count] -= (gains[:count] @ mirror) * mirror
    return columns


def best_subsets(factor: Array, largest: int) -> tuple[list[Array], Array]:
    """The subset of least residual for each size from 0, and those residual sums of squares.

    The sizes end at `largest`, at the rank, or at the first exact fit. Of equal subsets, the lowest wins.
    """
    lengths = np.linalg.norm(factor, axis=0)
    # With the most useful columns first, the subtrees that lack them are cut at once.
    useful = backward_order(factor)
    order = np.append(useful, np.setdiff1d(np.flatnonzero(lengths[:-1]), useful))
    largest = min(largest, len(useful)) if lengths[-1] > 0 else 0
    rss, masks = np.append(1.0, np.full(largest, np.inf)), np.zeros(largest + 1, np.int64)
    if largest:
        triangles = np.zeros((len(order) + 1,) * 3)
        bits = np.zeros(triangles.shape[:2], np.int64)
        triangles[0] = _triangle(factor / np.where(lengths > 0, lengths, 1.0), order)
        bits[0, :-1] = 1 << order.astype(np.int64)
        largest = _search(triangles, bits, np.zeros((2, len(bits)), np.int64), rss, masks, _MOST_NODES)
    if largest < 0:
        raise ValueError(
            f"The best subsets are not settled after {_MOST_NODES:,} branches, because too many fit almost "
            "equally well; lower n_features_to_select, or use StepwiseRegression"
        )
    columns = np.arange(factor.shape[1] - 1)
    subsets = [columns[(mask >> columns) & 1 == 1] for mask in masks[: largest + 1]]
    return subsets, rss[: largest + 1] * lengths[-1] ** 2


@kernel
def _search(triangles: Array, bits: Array, places: Array, rss: Array, masks: Array, nodes: int) -> int:
    """Branch and bound on a tree of dropped columns. Returns the last size, or -1 if `nodes` ran out.

    A node holds the factor of some columns, of which the first `fixed` stay in all its descendants. Its
    leading columns give one subset of each size, and no descendant fits better than all its columns do.
    """
    width, largest = len(triangles) - 1, len(rss) - 1
    fixed, next_drop = places[0], places[1]
    depth, arrived = 0, True
    while depth >= 0:
        count, node = width - depth, triangles[depth]
        if arrived:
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
            promising |= bound <= rss[size]
        if not promising:
            continue
        nodes -= 1
        if nodes < 0:
            return -1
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
    return largest
