"""Nearest neighbours. The error is the share of the first queries' true neighbours that were missed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import zarr

from benchmarks.data import FOREST, SPARSE, write_low_rank, write_noise
from benchmarks.definitions import BLAS_THREADS, CORES, Benchmark, Results, Side, Workload
from benchmarks.meter import Meter
from benchmarks.stores import Dataset, Store, load, spans

K, CHECKED = 10, 100
GRID = {"n_neighbors": [1, 5, 15, 45], "weights": ["uniform", "distance"]}
_THREADS = BLAS_THREADS[:1]


def _estimator(package: str, name: str = "NearestNeighbors", k: int = K, **options: Any) -> Any:
    options |= {"n_jobs": CORES} if package == "sklearn" else {}
    return getattr(import_module(f"{package}.neighbors"), name)(n_neighbors=k, **options)


class _Faiss:
    def __init__(self, k: int) -> None:
        self._build, self._k = import_module("faiss").IndexFlatL2, k

    def fit(self, X: np.ndarray) -> "_Faiss":
        self._index = self._build(X.shape[1])
        self._index.add(X)
        return self

    def kneighbors(self, queries: np.ndarray, return_distance: bool) -> np.ndarray:
        return self._index.search(queries, self._k)[1]


def _first_rows(X: Any, count: int) -> Any:
    if not isinstance(X, str):
        return X[:count]
    node = zarr.open(X, mode="r")
    return node[:count] if isinstance(node, zarr.Array) else load(X)[:count]


def _search(queries: int, estimator: Any, X: Any, y: Any) -> Results:
    """The queries are the first rows."""
    found = estimator.fit(X).kneighbors(_first_rows(X, queries), return_distance=False)
    return {"found": np.asarray(found)[:CHECKED]}


def _with_faiss(k: int, job: Callable[..., Results], store: Store, meter: Meter) -> Results:
    index = _Faiss(k)
    with meter:
        return job(index, load(store.X), None)


def _missed(k: int, store: Store, results: Results) -> float:
    def truth() -> np.ndarray:
        from sklearn.metrics import euclidean_distances

        X = load(store.X)
        queries = X[:CHECKED].astype("f8")
        parts = [euclidean_distances(queries, X[rows].astype("f8")) for rows in spans(0, X.shape[0], 20_000)]
        return np.array([np.argpartition(np.hstack(lines), k)[:k] for lines in zip(*parts, strict=True)])

    nearest = store.cached(f"nearest-{CHECKED}-{k}", truth)
    return float(1 - (nearest[:, :, None] == results["found"][:, None, :]).any(axis=2).mean())


def _workload(name: str, about: str, data: Dataset, queries: int, faiss: bool = True, k: int = K) -> Workload:
    job = partial(_search, queries)
    return Workload(
        f"neighbors-{name}",
        f"The {k:,} nearest rows for {queries:,} queries: {about}",
        data,
        partial(_estimator, "dml", k=k),
        job,
        partial(_missed, k),
        0.0,
        scikit_learn=partial(_estimator, "sklearn", k=k),
        peers=[Side("faiss", partial(_with_faiss, k, job), _THREADS)] if faiss else [],
    )


def _choose_k(package: str, store: Store, meter: Meter) -> Results:
    assert store.y is not None
    model = _estimator(package, "KNeighborsClassifier")
    search = import_module(f"{package}.model_selection").GridSearchCV(model, GRID)
    opener = str if package == "dml" else load
    with meter:
        search.fit(opener(store.X), opener(store.y))
    return {"score": np.asarray(search.best_score_)}


_structured = Dataset("low-rank", (200_000, 256), (10_000, None), write_low_rank)
_noise = Dataset("noise", (200_000, 128), (20_000, None), write_noise)
_space = replace(_noise, shape=(1_000_000, 3), chunk_lengths=(250_000, None))

BENCHMARKS = [
    _workload("structured", "256 columns with a decaying spectrum", _structured, 5_000),
    _workload("noise", "128 independent columns, where no axes lead", _noise, 10_000),
    _workload("many", "128 independent columns", _noise, 4_000, k=1_000),
    # A flat index would take minutes.
    _workload("3d", "3 columns, where scikit-learn uses a k-d tree", _space, 500_000, faiss=False),
    _workload("sparse", "2,000 sparse columns", replace(SPARSE, shape=(40_000, 2_000)), 1_000, faiss=False),
    Benchmark(
        "neighbors-cv",
        "Choose among 4 values of k and 2 weightings by 5 folds; the error is the best one's",
        [
            Side("dml", partial(_choose_k, "dml"), is_dml=True),
            Side("scikit-learn", partial(_choose_k, "sklearn"), _THREADS),
        ],
        replace(FOREST, shape=(20_000, 50)),
        lambda store, results: 1 - float(results["score"]),
        0.45,
    ),
]
