"""The synthetic matrices. Each is seeded, and written a tile at a time so that memory stays bounded."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import zarr

from benchmarks.stores import Dataset, spans, tiles

TILE_BYTES = 256_000_000
RANK = 100
GROUP_COLUMNS = 20
# Each random quantity has its own stream of numbers.
NOISE, SCORES, LOADINGS, MEANS, GROUPS, TARGET, PROFILES = range(7)

Values = Callable[[slice, slice], np.ndarray]


def noise(rows: slice, columns: slice) -> np.ndarray:
    shape = (rows.stop - rows.start, columns.stop - columns.start)
    return np.random.default_rng([NOISE, rows.start, columns.start]).standard_normal(shape, dtype="f4")


def _factor(stream: int, span: slice, width: int) -> np.ndarray:
    """Rows `span` of an endless Gaussian matrix, the same whichever tile asks."""
    step = 1000
    skipped = span.start % step
    pieces = [
        np.random.default_rng([stream, first]).standard_normal((step, width), dtype="f4")
        for first in range(span.start - skipped, span.stop, step)
    ]
    return np.concatenate(pieces)[skipped : skipped + span.stop - span.start]


def _within(part: slice, whole: slice) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)


def low_rank_values(rows: slice, columns: slice) -> np.ndarray:
    """Rank 100 with weights i**-0.7, plus noise of sd 0.5 and column means of sd 1."""
    weights = np.arange(1, RANK + 1, dtype="f4") ** -0.7
    values = noise(rows, columns)
    values *= 0.5
    for across in spans(columns.start, columns.stop, 10_000):
        loadings, means = _factor(LOADINGS, across, RANK) * weights, _factor(MEANS, across, 1).T
        for down in spans(rows.start, rows.stop, 10_000):
            signal = _factor(SCORES, down, RANK) @ loadings.T + means
            values[_within(down, rows), _within(across, columns)] += signal
    return values


def _grouped_values(rows: slice, columns: slice) -> np.ndarray:
    """Unit-variance columns in groups of 20, correlated at 0.5 within a group."""
    values = noise(rows, columns)
    groups = np.arange(columns.start, columns.stop) // GROUP_COLUMNS
    for group in np.unique(groups):
        shared = np.random.default_rng([GROUPS, rows.start, group]).standard_normal((len(values), 1), "f4")
        values[:, slice(*np.searchsorted(groups, [group, group + 1]))] += shared
    values *= 0.5**0.5
    return values


def write_target(path: Path, values: np.ndarray, rows: int) -> None:
    """With its chunks of zeros, which dml would otherwise take for lost."""
    zarr.create_array(path, data=values, chunks=(rows,), overwrite=True, config={"write_empty_chunks": True})


def _write_dense(dataset: Dataset, folder: Path, values: Values) -> zarr.Array:
    X = zarr.create_array(
        folder / "X.zarr",
        shape=dataset.shape,
        chunks=dataset.chunks,
        dtype="f4",
        compressors="auto" if dataset.compressed else None,
    )
    height, width = dataset.chunks
    width = min(dataset.shape[1], width * max(1, TILE_BYTES // (4 * height * width)))
    height *= max(1, TILE_BYTES // (4 * height * width))
    for rows, columns in tiles(dataset.shape, (height, width)):
        X[rows, columns] = values(rows, columns)
    return X


def _write_regression(dataset: Dataset, folder: Path, values: Values, true_columns: int) -> None:
    """Also y: true columns with coefficients of size 1 to 2 (in coef.npy), plus noise of sd 1."""
    n, p = dataset.shape
    rng = np.random.default_rng(TARGET)
    support = rng.choice(p, min(true_columns, p), replace=False)
    coef = np.zeros(p, "f4")
    coef[support] = rng.uniform(1, 2, len(support)) * rng.choice([-1, 1], len(support))
    y = rng.standard_normal(n, dtype="f4")

    def values_adding_to_y(rows: slice, columns: slice) -> np.ndarray:
        tile = values(rows, columns)
        y[rows] += tile @ coef[columns]
        return tile

    _write_dense(dataset, folder, values_adding_to_y)
    write_target(folder / "y.zarr", y, dataset.chunks[0])
    np.save(folder / "coef.npy", coef)


def forest_signal(X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A noisy nonlinear rule on the first 20 columns."""
    a, b, c, d = np.split(np.asarray(X[:, :20]), 4, axis=1)
    rule = (np.sin(2 * a) + b * (c > 0) + np.abs(d) - np.sqrt(2 / np.pi)) @ 0.7 ** np.arange(5)
    return rule + 0.5 * rng.standard_normal(len(rule))


def write_forest(
    dataset: Dataset, folder: Path, target: Callable[[np.ndarray], np.ndarray] | None = None
) -> None:
    """Gaussian columns, and y as a `target` of `forest_signal`: by default two classes, from its sign."""
    X, rng = _write_dense(dataset, folder, noise), np.random.default_rng(TARGET)
    signal = np.concatenate([forest_signal(X[rows, :20], rng) for rows in spans(0, X.shape[0], X.chunks[0])])
    y = target(signal) if target else (signal > 0).astype("i1")
    write_target(folder / "y.zarr", y, X.chunks[0])


def _write_sparse(dataset: Dataset, folder: Path) -> None:
    """log1p of Poisson counts from 30 profiles, about 8% filled, as CSR in AnnData's layout."""
    n, p = dataset.shape
    profiles = np.random.default_rng(PROFILES).gamma(0.3, 0.332, (30, p))
    attributes = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": [n, p]}
    group = zarr.create_group(folder / "X.zarr", attributes=attributes)
    data = group.create_array("data", shape=(0,), chunks=(1_000_000,), dtype="f4")
    indices = group.create_array("indices", shape=(0,), chunks=(1_000_000,), dtype="i4")
    indptr = np.zeros(n + 1, "i8")
    for rows in spans(0, n, dataset.chunks[0]):
        rng = np.random.default_rng([NOISE, rows.start])
        counts = rng.poisson(profiles[rng.integers(len(profiles), size=rows.stop - rows.start)])
        row_numbers, column_numbers = counts.nonzero()
        data.append(np.log1p(counts[row_numbers, column_numbers]).astype("f4"))
        indices.append(column_numbers.astype("i4"))
        indptr[1:][rows] = np.count_nonzero(counts, axis=1)
    group.create_array("indptr", data=indptr.cumsum(), chunks=(1_000_000,))


def write_noise(dataset: Dataset, folder: Path) -> None:
    _write_dense(dataset, folder, noise)


def write_low_rank(dataset: Dataset, folder: Path) -> None:
    _write_dense(dataset, folder, low_rank_values)


_write_tall = partial(_write_regression, values=low_rank_values, true_columns=30)
_write_wide = partial(_write_regression, values=_grouped_values, true_columns=50)

TALL = Dataset("tall", (400_000, 1_000), (10_000, 1_000), _write_tall)
SQUARE = Dataset("square", (20_000, 20_000), (2_000, 5_000), write_low_rank)
SPARSE = Dataset("sparse", (400_000, 2_000), (10_000, None), _write_sparse)
WIDE = Dataset("wide", (2_000, 200_000), (2_000, 5_000), _write_wide, long_axis=1)
FOREST = Dataset("forest", (500_000, 50), (50_000, 50), write_forest)
