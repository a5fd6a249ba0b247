"""Textbook linear models on whole arrays, accurate whatever the columns' units. Nothing here uses dml."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.special import logsumexp, softmax


class Table(NamedTuple):
    """The rows that have a weight: centred, and multiplied by the roots of their weights."""

    X: np.ndarray
    y: np.ndarray
    # The means of the columns, then of the target.
    origin: np.ndarray
    weight: float

    @staticmethod
    def of(X, y, weights=None):
        weights = np.ones(len(y)) if weights is None else weights
        values, weights = np.column_stack([X, y]).astype(np.longdouble)[weights > 0], weights[weights > 0]
        origin = weights @ values / weights.sum(dtype=np.longdouble)
        values = (values - origin) * np.sqrt(weights)[:, None]
        return Table(values[:, :-1], values[:, -1], origin, weights.sum())

    @property
    def lengths(self):
        return np.linalg.norm(self.X.astype(float), axis=0)

    def distance(self, coef, exact):
        """As `error_estimate` measures it: on unit-length columns, relative to `exact` and the target."""
        size = np.hypot(np.linalg.norm(exact * self.lengths), np.linalg.norm(self.y))
        return float(np.linalg.norm((coef - exact) * self.lengths) / size)

    def predict(self, coef, X):
        return ((X - self.origin[:-1]) @ coef + self.origin[-1]).astype(float)

    def rss(self, coef):
        return float(np.square(self.y - self.X @ coef).sum())


def penalised(table, l1=0.0, l2=0.0, used=None, start=None, group=1):
    """The minimum over the columns `used` of `|y - X b|**2 / 2 + l1 * sum(|b[g]|) + l2 * |b|**2 / 2`.

    Groups `g` are runs of `group` columns. An L1 penalty needs a `start` near the minimum.
    """
    coef = np.zeros(table.X.shape[1])
    used = np.arange(len(coef)) if used is None else np.asarray(used, int)
    X, same = table.X[:, used], used[:, None] // group == used // group
    now = np.zeros(len(used)) if start is None else start[used].astype(float)
    for _ in range(8 if group > 1 else 3):
        sizes = np.sqrt(same @ now**2) if l1 else np.ones(len(used))
        across = np.sqrt(l1 / sizes) * (np.eye(len(used)) - same * np.outer(now / sizes, now / sizes))
        factor = np.linalg.qr(np.vstack([X.astype(float), l2**0.5 * np.eye(len(used)), across]), mode="r")
        slopes = (table.y - X @ now) @ X - (l2 + l1 / sizes) * now
        now = now + scipy.linalg.cho_solve((factor, False), slopes.astype(float))
    coef[used] = now
    return coef


def sparse_minimum(table, l1, l2, start, group=1):
    """`penalised` on the groups that `start` uses, proved by the optimality conditions to be the minimum."""
    used = start.reshape(-1, group).any(axis=1)
    coef = penalised(table, l1, l2, np.flatnonzero(used.repeat(group)), start, group)
    slopes = ((table.y - table.X @ coef) @ table.X).reshape(-1, group)
    assert (np.linalg.norm(slopes[~used], axis=1) <= 1.001 * l1).all()
    assert ((coef * start).reshape(-1, group).sum(axis=1)[used] > 0).all()
    return coef


def least_norm(X, y):
    """The shortest coefficients that, with an intercept, fit every row of wide data."""
    steps = (X[1:].astype(float) - X[0]).T
    # With sorted rows and pivoted columns, QR keeps the digits of short columns of X.
    order = np.argsort(-np.abs(steps).max(axis=1))
    basis, triangle, pivots = scipy.linalg.qr(steps[order], mode="economic", pivoting=True)
    return (basis @ scipy.linalg.solve_triangular(triangle, (y[1:] - y[0])[pivots], trans="T"))[
        order.argsort()
    ]


def logistic_objective(X, labels, weights, l1, l2, coef, intercept):
    """Its value at the given model, and its least value: by Newton's method, one orthant at a time."""
    weights = np.ones(len(X)) if weights is None else weights
    centre = np.median(X.astype(float), axis=0)
    X, start = np.c_[X - centre, np.ones(len(X))], np.c_[coef, intercept + coef @ centre]
    priced, scores = np.arange(X.shape[1]) < len(centre), len(start)
    l1, l2 = l1 * priced, l2 * priced

    def all_scores(point):
        return np.pad(X @ point.T, ((0, 0), (int(scores == 1), 0)))

    def objective(point):
        margins = all_scores(point)
        margins -= margins[np.arange(len(X)), labels, None]
        return weights @ logsumexp(margins, axis=1) + (l1 * np.abs(point) + l2 * point**2 / 2).sum()

    point = start
    for _ in range(100):
        chances = softmax(all_scores(point), axis=1)
        errors, chances = (chances - np.eye(chances.shape[1])[labels])[:, -scores:], chances[:, -scores:]
        slopes = (weights * errors.T) @ X + l2 * point
        signs = np.where(point != 0, np.sign(point), -np.sign(slopes) * (np.abs(slopes) > l1))
        slopes, used = slopes + l1 * signs, signs.ravel() != 0
        curvature = weights * chances.T[:, None] * (np.eye(scores)[..., None] - chances.T)
        hessian = np.block([[(X.T * each) @ X for each in row] for row in curvature])
        hessian = (hessian + np.diag(np.tile(l2, scores)))[np.ix_(used, used)]
        roots, step = np.sqrt(np.diag(hessian)), np.zeros(point.size)
        unit = hessian / roots / roots[:, None] + 1e-13 * np.eye(len(roots))
        step[used] = -np.linalg.solve(unit, slopes.ravel()[used] / roots) / roots
        # Long steps are tried too, since a far row holds the curvature until it is fitted.
        tries = (point + size * step.reshape(point.shape) for size in (1e-4, 1e-2, 0.25, 1, 4, 16))
        best = min((each * ((each * signs > 0) | (l1 == 0)) for each in tries), key=objective)
        if objective(best) >= (1 - 1e-15) * objective(point):
            # No slope is left that a step along one coefficient could use.
            assert ((slopes.ravel()[used] / roots) ** 2 <= 1e-10 * objective(point)).all()
            return objective(start), objective(point)
        point = best
    raise AssertionError("The reference did not converge")
