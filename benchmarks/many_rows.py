"""Peak memory against the number of rows: `python -m benchmarks.many_rows --rows 10e6 40e6`.

X is rows x 4 int8, and its target is on disk too. Each job runs in a process of its own. The data takes
about 4 bytes a row in `--folder`, and a job up to 30 more in its scratch space there.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dask
import numpy as np
import zarr

import dml
from benchmarks.meter import peak_rss
from benchmarks.report import table

CHUNK_ROWS = 500_000
# Unlike round numbers, these give nearly every distinct row a score of its own.
COEF = np.array([0.0314159, -0.0271828, 0.0141421, 0.0057721])


def write_data(folder: Path, rows: int, chunk_rows: int = CHUNK_ROWS) -> tuple[Path, Path]:
    """Uniform values, and labels drawn from a logistic model with `COEF` and no intercept."""
    paths, every_chunk = (folder / f"X-{rows}.zarr", folder / f"y-{rows}.zarr"), {"write_empty_chunks": True}
    X = zarr.create_array(paths[0], shape=(rows, 4), chunks=(chunk_rows, 4), dtype="i1", config=every_chunk)
    y = zarr.create_array(paths[1], shape=rows, chunks=(chunk_rows,), dtype="i1", config=every_chunk)
    generator = np.random.default_rng(0)
    for start in range(0, rows, chunk_rows):
        values = generator.integers(-50, 51, (min(chunk_rows, rows - start), 4), np.int8)
        X[start : start + chunk_rows] = values
        y[start : start + chunk_rows] = values @ COEF > generator.logistic(size=len(values))
    return paths


def ridge_cv(X: Path, y: Path) -> float:
    """The held-out R²."""
    return dml.linear_model.RidgeCV().fit(X, y).best_score_


def logistic(X: Path, y: Path) -> float:
    """The largest error of a coefficient."""
    return np.abs(dml.linear_model.LogisticRegression().fit(X, y).coef_[0] - COEF).max()


def roc_auc(X: Path, y: Path) -> float:
    """Of the true model's lazy scores."""
    model = dml.linear_model.LinearRegression(fit_intercept=False).fit(np.eye(4), COEF)
    return dml.metrics.roc_auc_score(y, model.predict(X))


def forest(X: Path, y: Path, trees: int = 10) -> float:
    """The out-of-bag accuracy at depth 8."""
    model = dml.ensemble.RandomForestClassifier(trees, max_depth=8, oob_score=True, random_state=0)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* rows are in every member's bag")
        return model.fit(X, y).oob_score_


def adaboost(X: Path, y: Path, trees: int = 10) -> float:
    """The accuracy on the training rows."""
    return dml.ensemble.AdaBoostClassifier(n_estimators=trees, random_state=0).fit(X, y).score(X, y)


JOBS: dict[str, Callable[[Path, Path], float]] = {job.__name__: job for job in (ridge_cv, logistic, roc_auc)}
# They take far longer for each row, so they run only if `--jobs` names them.
TREE_JOBS: dict[str, Callable[..., float]] = {job.__name__: job for job in (forest, adaboost)}


def _measured(name: str, X: Path, y: Path, limit: str) -> list[str]:
    start = time.perf_counter()
    with dask.config.set({"dml.memory-limit": limit, "dml.scratch": str(X.parent)}):
        result = (JOBS | TREE_JOBS)[name](X, y)
    return [f"{peak_rss(os.getpid()) / 1e6:,.0f}", f"{time.perf_counter() - start:.1f}", f"{result:.6f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, nargs="+", default=[1e9])
    parser.add_argument("--limit", default="500MB")
    parser.add_argument("--jobs", nargs="+", choices=JOBS | TREE_JOBS, default=list(JOBS))
    parser.add_argument("--folder", help="for the data, which is removed afterwards")
    arguments, lines = parser.parse_args(), []
    for rows in map(int, arguments.rows):
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            paths = write_data(Path(folder), rows)
            for name in arguments.jobs:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    lines.append(
                        [f"{rows:,}", name, *pool.submit(_measured, name, *paths, arguments.limit).result()]
                    )
    print(table(["Rows", "Job", "Peak RSS (MB)", "Time (s)", "Result"], lines))


if __name__ == "__main__":
    main()
