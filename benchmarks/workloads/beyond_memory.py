"""PCA, ridge CV, OMP and projection on a store that is larger than this machine's memory, even on disk.

The cross-product of `[X y 1]` is summed as the chunks are drawn, so the true answers need no pass.
"""

import math
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import zarr

from benchmarks.definitions import CORES, Benchmark, Results, Side
from benchmarks.meter import Meter
from benchmarks.stores import Dataset, Store, spans

COLUMNS, CHUNK_ROWS = 500, 20_000
RANK = TRUE_COLUMNS = 30
COMPONENTS, PROJECTED = 20, 32
TIMES_MEMORY = 1.1
ROWS = CHUNK_ROWS * math.ceil(TIMES_MEMORY * psutil.virtual_memory().total / (4 * COLUMNS * CHUNK_ROWS))


def _require_disk(folder: Path, rows: int) -> None:
    """The store goes in `folder` and the projection in the temporary folder, which may be on one disk."""
    store, scores = 4 * rows * (COLUMNS + 1), 4 * rows * PROJECTED
    for place, needed in [(folder, 1.1 * (store + scores)), (tempfile.gettempdir(), 1.1 * scores)]:
        if (free := shutil.disk_usage(place).free) < needed:
            raise SystemExit(
                f"beyond-memory needs {needed / 1e9:.1f} GB in {place}; {free / 1e9:.1f} are free"
            )


def _write(data: Dataset, folder: Path) -> None:
    """Factors with weights `i**-0.7`, column means, and uniform noise, which is the quickest to draw."""
    from threadpoolctl import threadpool_limits

    _require_disk(folder, data.shape[0])
    rng = np.random.default_rng(0)
    loadings = (rng.standard_normal((RANK, COLUMNS)) * np.arange(1, RANK + 1)[:, None] ** -0.7).astype("f4")
    means, coef = rng.standard_normal(COLUMNS, "f4"), np.zeros(COLUMNS, "f4")
    coef[rng.choice(COLUMNS, TRUE_COLUMNS, replace=False)] = rng.uniform(1, 2, TRUE_COLUMNS)
    options = {"dtype": "f4", "compressors": None, "config": {"write_empty_chunks": True}}
    X = zarr.create_array(folder / "X.zarr", shape=data.shape, chunks=data.chunks, **options)
    y = zarr.create_array(folder / "y.zarr", shape=data.shape[:1], chunks=data.chunks[:1], **options)

    def write_chunk(rows: slice) -> np.ndarray:
        rng, height = np.random.default_rng([1, rows.start]), rows.stop - rows.start
        # With the means left out, a float32 product of one chunk is good to about 1e-7.
        table = rng.random((height, COLUMNS + 2), "f4")
        table -= 0.5
        values = table[:, :COLUMNS]
        values += rng.standard_normal((height, RANK), "f4") @ loadings / 4
        table[:, -2], table[:, -1] = values @ coef + rng.standard_normal(height, "f4"), 1
        X[rows], y[rows] = values + means, table[:, -2]
        return table.T @ table

    total = np.zeros((COLUMNS + 2, COLUMNS + 2))
    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        for product in pool.map(write_chunk, spans(0, data.shape[0], CHUNK_ROWS)):
            total += product
    sums = total[-1, :-1]
    np.savez(folder / "truth.npz", scatter=total[:-1, :-1] - np.outer(sums, sums) / data.shape[0], coef=coef)


def _fit(build: Callable[[Any], Any], names: list[str], store: Store, meter: Meter) -> Results:
    model = build(import_module("dml"))
    with meter:
        model.fit(store.X, store.y)
    meter.passes = model.report_.passes
    return {name: getattr(model, name) for name in names}


def _project(store: Store, meter: Meter) -> Results:
    from scipy.sparse import csr_array

    from dml import write
    from dml.random_projection import SparseRandomProjection

    projection, output = SparseRandomProjection(PROJECTED, random_state=0), meter.scratch / "scores.zarr"
    with meter:
        write(projection.fit_transform(store.X), output)
    scores = zarr.open_array(output, mode="r")
    rows = np.linspace(0, scores.shape[0] - 1, 16).astype(int)
    return {"rows": rows, "scores": scores.oindex[rows], "map": csr_array(projection.components_).toarray()}


def _error(store: Store, results: Results) -> float:
    """Relative to each variance, or to the largest coefficient or score. OMP must find every true column."""
    X, truth = zarr.open_array(store.X, mode="r"), np.load(store.folder / "truth.npz")
    gram, cross = truth["scatter"][:-1, :-1], truth["scatter"][:-1, -1]
    if "explained_variance_" in results:
        variances = np.linalg.eigvalsh(gram)[::-1][:COMPONENTS] / (X.shape[0] - 1)
        return float(np.abs(results["explained_variance_"] / variances - 1).max())
    if "scores" in results:
        found, exact = results["scores"], X.oindex[results["rows"]] @ results["map"].T.astype("f8")
    else:
        kept = results.get("selected_", np.arange(COLUMNS))
        if not np.isin(np.flatnonzero(truth["coef"]), kept).all():
            return np.inf
        penalised = gram[np.ix_(kept, kept)] + results.get("alpha_", 0) * np.eye(len(kept))
        found, exact = results["coef_"][kept], np.linalg.solve(penalised, cross[kept])
    return float(np.abs(found - exact).max() / np.abs(exact).max())


_RUNS = {
    "pca": partial(_fit, lambda dml: dml.decomposition.PCA(COMPONENTS), ["explained_variance_"]),
    "ridge-cv": partial(_fit, lambda dml: dml.linear_model.RidgeCV(), ["coef_", "alpha_"]),
    "omp": partial(_fit, lambda dml: dml.linear_model.OrthogonalMatchingPursuit(), ["coef_", "selected_"]),
    "projection": _project,
}

BENCHMARKS = [
    Benchmark(
        "beyond-memory",
        f"Default settings on an uncompressed store of {TIMES_MEMORY} times the memory, deleted afterwards",
        [Side(name, run, is_dml=True) for name, run in _RUNS.items()],
        Dataset("beyond-memory", (ROWS, COLUMNS), (CHUNK_ROWS, None), _write, compressed=False),
        _error,
        1e-4,
        once=True,
    )
]
