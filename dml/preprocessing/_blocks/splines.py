"""B-spline bases, by de Boor's recurrence."""

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel

EXTRAPOLATIONS = ("error", "constant", "linear", "continue", "periodic")
_LINEAR, _CONTINUE, _PERIODIC = 2, 3, 4


def extended_knots(base: Array, degree: int, periodic: bool) -> Array:
    """From shape (n_knots, n_columns) to (n_columns, n_knots + 2 * degree)."""
    if periodic:
        period = base[-1] - base[0]
        before, after = base[len(base) - 1 - degree : -1] - period, base[1 : degree + 1] + period
    else:
        steps = np.arange(1, degree + 1)[:, None]
        before, after = base[0] - steps[::-1] * (base[1] - base[0]), base[-1] + steps * (base[-1] - base[-2])
    return np.ascontiguousarray(np.concatenate([before, base, after]).T)


@kernel
def spline_values(
    values: Array, knots: Array, degree: int, extrapolation: int, count: int, out: Array
) -> None:
    """Add to `out[i, j]` the splines of column `j` at `values[i, j]`, up to the length of its last axis.

    There are `count` splines, after periodic ones wrap. NaN, and columns with no range, add nothing.
    """
    basis, last = np.empty(degree + 1), knots.shape[1] - degree - 1
    for i in range(len(values)):
        for j in range(values.shape[1]):
            x, low, high = np.float64(values[i, j]), knots[j, degree], knots[j, last]
            if x != x or not low < high:
                continue
            if extrapolation == _PERIODIC:
                x = low + (x - low) % (high - low)
            inside = x if extrapolation == _CONTINUE else min(max(x, low), high)
            # Moving the last step's argument this far follows the tangent at the end of the range.
            beyond = inside + degree * (x - inside) if extrapolation == _LINEAR else inside
            span = degree
            for knot in range(degree + 1, last):
                span += (knots[j, knot] <= inside) | (knots[j, knot] == low)
                span -= knots[j, knot] == high and high <= inside
            basis[0] = 1.0
            for order in range(1, degree + 1):
                at, carried = beyond if order == degree else inside, 0.0
                for n in range(order):
                    left, right = knots[j, span + n + 1 - order], knots[j, span + n + 1]
                    share = basis[n] / (right - left)
                    basis[n], carried = carried + share * (right - at), share * (at - left)
                basis[order] = carried
            for n in range(degree + 1):
                place = span - degree + n
                place -= count if place >= count else 0
                if place < out.shape[2]:
                    out[i, j, place] += basis[n]
