"""Textbook variable selection in plain NumPy, and data on which it is hard."""

import numpy as np
import pandas as pd


def least_squares(X, y, columns, centre=True):
    """The coefficients on those columns, and the residual."""
    A, b = X[:, list(columns)].astype(float), y - centre * y.mean()
    A = A - centre * A.mean(axis=0)
    lengths = np.linalg.norm(A, axis=0)
    lengths[lengths == 0] = 1
    coef = np.linalg.lstsq(A / lengths, b)[0] / lengths
    return coef, b - A @ coef


def unit_columns(X, centre=True):
    X = X.astype(float)
    X = (X - X.mean(axis=0)) * (np.ptp(X, axis=0) > 0) if centre else X
    lengths = np.linalg.norm(X, axis=0)
    return X / np.where(lengths > 0, lengths, 1)


def _first_best(scores):
    return int(np.argmax(scores >= scores.max() * (1 - 1e-11)))


def greedy_order(X, y, count, forward=False, centre=True):
    """Orthogonal matching pursuit or forward selection, refitting from scratch at each step."""
    unit, order = unit_columns(X, centre), []
    for _ in range(count):
        scores = np.abs(least_squares(X, y, order, centre)[1] @ unit)
        if forward:
            basis = np.linalg.qr(unit[:, order]).Q
            left = np.linalg.norm(unit - basis @ (basis.T @ unit), axis=0)
            scores /= np.where(left > 1e-6, left, np.inf)
        order.append(_first_best(scores))
    return order


def matching_pursuit(X, y, count, steps):
    """The distinct columns in order of entry, and the residual."""
    unit, residual, order = unit_columns(X), y - y.mean(), []
    for _ in range(steps):
        column = _first_best(np.abs(residual @ unit))
        if column not in order:
            if len(order) == count:
                break
            order.append(column)
        residual = residual - unit[:, column] * (unit[:, column] @ residual)
    return order, residual


def sparse_problem(rows, columns, support=5, seed=0, noise=0.3):
    """Gaussian columns, of which `support` random ones make `y`."""
    rng = np.random.default_rng(seed)
    X, true = rng.normal(size=(rows, columns)), rng.choice(columns, support, replace=False)
    coef = rng.uniform(1, 2, support) * rng.choice([-1, 1], support)
    return X, X[:, true] @ coef + noise * rng.normal(size=rows) + 3, true


def hard_problem(rows, columns, seed):
    """Copies, near-copies, sums and constants, and columns that matter only once another has entered."""
    X, y, true = sparse_problem(rows, columns, 4, seed)
    rng = np.random.default_rng([seed, 1])
    free = iter(rng.permutation(np.setdiff1d(np.arange(columns), true)))
    for column in true[:2]:
        hidden = next(free)
        X[:, column] += X[:, hidden]
        X[:, next(free)] = X[:, column]
        for distance in (1e-1, 1e-2, 1e-3):
            X[:, next(free)] = X[:, column] + distance * rng.normal(size=rows)
    X[:, next(free)], X[:, next(free)] = 0.0, 0.1
    X[:, next(free)] = -4 * X[:, true[2]]
    return X * 2.0 ** rng.integers(-7, 8, columns), y


def hitters(folder):
    frame = pd.read_csv(folder / "hitters/Hitters.csv").dropna()
    return pd.get_dummies(
        frame.drop(columns="Salary"), drop_first=True, prefix_sep="", dtype=float
    ), frame.Salary
