"""Orthogonal matching pursuit on the wide matrix, and its cross-validation on the wide and the tall one."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from benchmarks.data import TALL, WIDE
from benchmarks.definitions import DASK_THREADS, Benchmark, Command, Results, Side, Workload
from benchmarks.families import family
from benchmarks.peers import pursuit as peers
from benchmarks.stores import Store, spans

K, MANY = 50, 150
TOLERANCE = 1e-4


def _pursuit(k: int) -> Any:
    from dml.linear_model import OrthogonalMatchingPursuit

    return OrthogonalMatchingPursuit(n_nonzero_coefs=k)


def _pursuit_cv(k: int) -> Any:
    from dml.linear_model import OrthogonalMatchingPursuitCV

    return OrthogonalMatchingPursuitCV(max_iter=k, cv=5)


def _fit(model: Any, X: Any, y: Any) -> Results:
    return {"coef": model.fit(X, y).coef_}


def _coefficient_error(store: Store, results: Results) -> float:
    """The distance from float64 least squares on the columns chosen, relative to the largest coefficient.

    It is infinite if a column that truly makes `y` was left out.
    """
    chosen, X = np.flatnonzero(results["coef"]), zarr.open_array(store.X, mode="r")
    true = np.flatnonzero(np.load(Path(store.X).with_name("coef.npy")))
    if not np.isin(true, chosen).all():
        return np.inf
    y, gram = np.asarray(zarr.open_array(store.y, mode="r")), 0.0
    for rows in spans(0, X.shape[0], X.chunks[0]):
        block = np.column_stack([X.oindex[rows, chosen], np.ones(len(y[rows])), y[rows]])
        gram += block.T @ block
    truth = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])[:-1]
    return float(np.abs(results["coef"][chosen] - truth).max() / np.abs(truth).max())


def _save_model(model: Any, store: Store, output: Path) -> None:
    import dml

    dml.save(model.fit(store.X, store.y), output / "model.zarr")


def _saved_coefficients(output: Path) -> Results:
    import dml

    return {"coef": dml.load(output / "model.zarr").coef_}


def _command(*options: str) -> Command:
    return Command(
        lambda store, output: ["select", store.X, store.y, "-k", str(K), *options, "-o", str(output)],
        _save_model,
        _saved_coefficients,
    )


def _with_peers_only(workload: Workload, **changes: Any) -> Benchmark:
    return family(replace(workload, peers=(), **changes))[0]


_wide = Workload(
    "omp-wide",
    f"OMP on a wide matrix, k={K}",
    WIDE,
    partial(_pursuit, K),
    _fit,
    _coefficient_error,
    TOLERANCE,
    scikit_learn=partial(peers.scikit_learn, K),
    peers=[Side("dask-scan-per-step", partial(peers.dask_scan_per_step, K), DASK_THREADS[:1])],
    command=_command(),
)
_cv = replace(
    _wide,
    name="omp-cv",
    about=f"OMP with 5 folds on a tall matrix, up to k={K}",
    data=TALL,
    estimator=partial(_pursuit_cv, K),
    scikit_learn=partial(peers.scikit_learn_cv, K),
    peers=(),
    command=_command("--cv", "5"),
)

BENCHMARKS = [
    _wide,
    _with_peers_only(
        _wide,
        name="omp-wide-many",
        about=f"OMP on a wide matrix with k={MANY}, three times the true support",
        estimator=partial(_pursuit, MANY),
        scikit_learn=partial(peers.scikit_learn, MANY),
    ),
    _cv,
    _with_peers_only(
        _cv, name="omp-cv-wide", about=f"OMP with 5 folds on a wide matrix, up to k={K}", data=WIDE
    ),
]
