"""Embeddings of a Swiss roll and of a low-rank cloud."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from benchmarks.data import TALL
from benchmarks.definitions import Results, Workload
from benchmarks.families import family
from benchmarks.stores import Dataset, Store, load, spans

CHECKED_ROWS = 2_000


def _write_roll(dataset: Dataset, folder: Path) -> None:
    """Noise of sd 0.3, in as many columns as the shape has. The target is the position along the roll."""
    X = zarr.create_array(folder / "X.zarr", shape=dataset.shape, chunks=dataset.chunks, dtype="f4")
    y = zarr.create_array(folder / "y.zarr", shape=X.shape[:1], chunks=X.chunks[:1], dtype="f4")
    for rows in spans(0, X.shape[0], X.chunks[0]):
        rng, count = np.random.default_rng(rows.start), rows.stop - rows.start
        turn = rng.uniform(1.5 * np.pi, 4.5 * np.pi, count)
        values = rng.normal(0, 0.3 * (3 / X.shape[1]) ** 0.5, (count, X.shape[1]))
        values[:, :3] += np.column_stack(
            [turn * np.cos(turn), rng.uniform(0, 21, count), turn * np.sin(turn)]
        )
        X[rows], y[rows] = values, turn


def _roll(rows: int) -> Dataset:
    return Dataset("roll", (rows, 3), (100_000, None), _write_roll)


def _cloud(rows: int) -> Dataset:
    return replace(TALL, shape=(rows, 100))


def _estimator(package: str, kind: str, **parameters: Any) -> Any:
    return getattr(import_module(f"{package}.manifold"), kind)(**parameters)


def _embed(estimator: Any, X: Any, y: Any) -> Results:
    return {"points": np.asarray(estimator.fit_transform(X))[:CHECKED_ROWS]}


def _unrolling_error(store: Store, results: Results) -> float:
    """One less the rank correlation with the position along the roll."""
    from scipy.stats import spearmanr

    return 1 - abs(spearmanr(results["points"][:, 0], load(str(store.y))[:CHECKED_ROWS]).statistic)


def _stress(metric: str, store: Store, results: Results) -> float:
    """Of the first rows, relative to their distances. Two dimensions leave much; compare the sides."""
    from scipy.spatial.distance import pdist

    given = pdist(zarr.open_array(store.X, mode="r")[:CHECKED_ROWS], metric)
    return float(np.linalg.norm(pdist(results["points"]) - given) / np.linalg.norm(given))


def _workload(
    name: str, about: str, data: Dataset, tolerance: float, kind: str, **parameters: Any
) -> Workload:
    error = _unrolling_error if kind == "Isomap" else partial(_stress, parameters.get("metric", "euclidean"))
    ours, theirs = (partial(_estimator, package, kind, **parameters) for package in ("dml", "sklearn"))
    return Workload(f"embed-{name}", about, data, ours, _embed, error, tolerance, scikit_learn=theirs)


_exact = [
    _workload("classical", "Classical scaling of Euclidean features", _cloud(3_000), 0.7, "ClassicalMDS"),
    _workload("cityblock", "Exact classical scaling", _cloud(2_000), 0.7, "ClassicalMDS", metric="cityblock"),
    _workload("mds", "Exact SMACOF", _cloud(1_200), 0.4, "MDS", init="classical_mds", n_init=1),
    _workload("isomap", "Exact Isomap of a Swiss roll", _roll(4_000), 0.01, "Isomap"),
]
_large = [
    _workload("isomap-large", "Landmark Isomap of a Swiss roll", _roll(2_000_000), 0.01, "Isomap"),
    _workload("mds-large", "Landmark SMACOF", _cloud(100_000), 0.4, "MDS"),
]

# Ten times the rows would be another method, so the exact forms have no memory or growth benchmark.
BENCHMARKS = [
    *(
        each
        for workload in _exact
        for each in family(workload)
        if each.name.endswith((workload.name, "/small"))
    ),
    *(replace(workload, scikit_learn=None) for workload in _large),
]
