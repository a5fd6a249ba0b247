"""Block coordinate descent on a Gram, with Anderson extrapolation.

It minimises `b'Gb / 2 - b'c + sum(l1[g] * |b[g]|) + l2 * |b|**2 / 2`. Group `g` is the columns from
`starts[g]` to `starts[g + 1]`, and its block of `G` is diagonal. Groups of one give the lasso.
"""

import math

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel

# The number of iterates that an extrapolation combines.
_HISTORY = 6


@kernel
def _violation(
    correlation: Array, noise: Array, coef: Array, start: int, stop: int, l1: float, l2: float, positive: bool
) -> float:
    """How far one group is from its optimality condition, beyond each column's own `noise`.

    `correlation` is `c - G b`.
    """
    length = total = 0.0
    for j in range(start, stop):
        length += coef[j] * coef[j]
    shrinkage = l2 + l1 / math.sqrt(length) if length > 0 else 0.0
    for j in range(start, stop):
        total += max(abs(correlation[j] - shrinkage * coef[j]) - noise[j], 0.0) ** 2
    if length > 0:
        return math.sqrt(total)
    return (correlation[start] - noise[start] if positive else math.sqrt(total)) - l1


@kernel
def _update(
    gram: Array, correlation: Array, coef: Array, start: int, stop: int, l1: float, l2: float, positive: bool
) -> None:
    """Minimise over one group exactly."""
    size = 0.0
    for j in range(start, stop):
        size += (correlation[j] + gram[j, j] * coef[j]) ** 2
    dropped = math.sqrt(size) <= l1 or (
        positive and correlation[start] + gram[start, start] * coef[start] < 0
    )
    length = 0.0
    if not dropped and stop - start > 1:
        # Newton's method on the group's new length. The reciprocal norm is concave, so it never overshoots.
        for _ in range(50):
            value = derivative = 0.0
            for j in range(start, stop):
                scale = (gram[j, j] + l2) * length + l1
                term = ((correlation[j] + gram[j, j] * coef[j]) / scale) ** 2
                value += term
                derivative += term * (gram[j, j] + l2) / scale
            step = value * (math.sqrt(value) - 1) / derivative
            length += step
            if not step > 1e-15 * length:
                break
    for j in range(start, stop):
        target, curvature, new = correlation[j] + gram[j, j] * coef[j], gram[j, j] + l2, 0.0
        if not dropped and gram[j, j] > 0:
            if stop - start > 1:
                new = target * length / (curvature * length + l1)
            else:
                new = math.copysign(abs(target) - l1, target) / curvature
        change, coef[j] = new - coef[j], new
        if change != 0:
            for i in range(len(correlation)):
                correlation[i] -= change * gram[j, i]


@kernel
def _extrapolate(
    coefs: Array, correlations: Array, starts: Array, l1: Array, l2: float, positive: bool
) -> bool:
    """Write the Anderson extrapolation of the iterates into row 0. Say if it beats the last iterate."""
    count, size = _HISTORY - 1, coefs.shape[1]
    system = np.zeros((count, count + 1))
    for a in range(count):
        for b in range(count):
            total = 0.0
            for j in range(size):
                # This is the inner product of two steps under `G`, so the columns' units do not matter.
                total -= (coefs[a + 1, j] - coefs[a, j]) * (correlations[b + 1, j] - correlations[b, j])
            system[a, b] = total
        system[a, a] *= 1 + 1e-10
        system[a, count] = 1.0
    for a in range(count):
        for b in range(count):
            ratio = system[b, a] / system[a, a] if b != a else 0.0
            for c in range(count + 1):
                system[b, c] -= ratio * system[a, c]
    total = 0.0
    for a in range(count):
        total += system[a, count] / system[a, a]
    for j in range(size):
        coefs[0, j] = correlations[0, j] = 0.0
    for a in range(count):
        share = system[a, count] / system[a, a] / total
        for j in range(size):
            coefs[0, j] += share * coefs[a + 1, j]
            correlations[0, j] += share * correlations[a + 1, j]
    rise = 0.0
    for g in range(len(l1)):
        new = old = 0.0
        for j in range(starts[g], starts[g + 1]):
            if positive and coefs[0, j] < 0:
                return False
            new += coefs[0, j] ** 2
            old += coefs[count, j] ** 2
            rise -= (coefs[0, j] - coefs[count, j]) * (correlations[0, j] + correlations[count, j]) / 2
        rise += l1[g] * (math.sqrt(new) - math.sqrt(old)) + l2 * (new - old) / 2
    return rise < 0


@kernel
def _sweep(
    gram: Array,
    correlation: Array,
    coef: Array,
    starts: Array,
    l1: Array,
    l2: float,
    positive: bool,
    tol: float,
    noise: Array,
    most: int,
) -> int:
    """Sweep until no group's violation is above `tol * l1 / 2`, at most `most` times; return the count."""
    coefs, correlations = np.zeros((_HISTORY, len(coef))), np.zeros((_HISTORY, len(coef)))
    for done in range(most):
        settled = True
        for g in range(len(l1)):
            violation = _violation(correlation, noise, coef, starts[g], starts[g + 1], l1[g], l2, positive)
            if violation > 0:
                settled = settled and 2 * violation <= tol * l1[g]
                _update(gram, correlation, coef, starts[g], starts[g + 1], l1[g], l2, positive)
        if settled:
            return done + 1
        row = done % _HISTORY
        for j in range(len(coef)):
            coefs[row, j], correlations[row, j] = coef[j], correlation[j]
        # A plain sweep always comes last, because only it leaves exact zeros.
        if (
            row == _HISTORY - 1
            and done + 1 < most
            and _extrapolate(coefs, correlations, starts, l1, l2, positive)
        ):
            for j in range(len(coef)):
                coef[j], correlation[j] = coefs[0, j], correlations[0, j]
    return most


@kernel
def descend(
    gram: Array,
    cross: Array,
    target_length: float,
    coef: Array,
    starts: Array,
    l1: Array,
    l2: float,
    positive: bool,
    tol: float,
    most: int,
) -> tuple[int, bool]:
    """Improve `coef` in place until each group's violation is within `tol * l1` of zero, or of rounding.

    `gram` may have more rows and columns than `coef` has entries. Returns the sweeps made, and success.
    """
    size, groups, done = len(coef), len(l1), 0
    correlation, noise, active = np.zeros(size), np.zeros(size), np.zeros(groups, np.int64)
    while True:
        magnitude = target_length
        for j in range(size):
            correlation[j] = cross[j]
        for j in range(size):
            if coef[j] != 0:
                magnitude += abs(coef[j]) * math.sqrt(gram[j, j])
                for i in range(size):
                    correlation[i] -= coef[j] * gram[j, i]
        count, width, optimal = 0, 0, True
        for g in range(groups):
            squares, used = 0.0, False
            for j in range(starts[g], starts[g + 1]):
                squares += max(gram[j, j], 0.0)
                noise[j] = 1e-14 * math.sqrt(max(gram[j, j], 0.0)) * magnitude
                used = used or coef[j] != 0
            violation = _violation(correlation, noise, coef, starts[g], starts[g + 1], l1[g], l2, positive)
            optimal = optimal and (violation <= tol * l1[g] or squares == 0)
            if used or violation > 0:
                active[count] = g
                count += 1
                width += starts[g + 1] - starts[g]
        if optimal or done >= most:
            return done, optimal
        # Sweeps aim lower, so that their result passes the test above.
        for j in range(size):
            noise[j] /= 2
        if 2 * width > size:
            done += _sweep(gram, correlation, coef, starts, l1, l2, positive, tol, noise, most - done)
            continue
        # A few groups are swept on a copy of their own block, which stays in cache.
        columns, own_starts = np.zeros(width, np.int64), np.zeros(count + 1, np.int64)
        own_l1, own_noise = np.zeros(count), np.zeros(width)
        for a in range(count):
            g = active[a]
            own_l1[a] = l1[g]
            own_starts[a + 1] = own_starts[a] + starts[g + 1] - starts[g]
            for j in range(own_starts[a], own_starts[a + 1]):
                columns[j] = starts[g] + j - own_starts[a]
        block, own_correlation, own_coef = np.zeros((width, width)), np.zeros(width), np.zeros(width)
        for a in range(width):
            own_correlation[a], own_coef[a] = correlation[columns[a]], coef[columns[a]]
            own_noise[a] = noise[columns[a]]
            for b in range(width):
                block[a, b] = gram[columns[a], columns[b]]
        done += _sweep(
            block, own_correlation, own_coef, own_starts, own_l1, l2, positive, tol, own_noise, most - done
        )
        for a in range(width):
            coef[columns[a]] = own_coef[a]
