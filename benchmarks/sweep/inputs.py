"""The sweep's matrices, and the columns of its grids: a matrix, how it is stored, and an interface."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from scipy.sparse import csr_array

from benchmarks.data import TARGET, low_rank_values, noise, write_target
from benchmarks.families import SMALL_SHAPE
from benchmarks.stores import Dataset, Store

TRUE_COLUMNS = 10
DENSITY = 0.08
Shape = tuple[int, int]


@dataclass(frozen=True)
class Recipe:
    """What is in a matrix. `values` is "real", "counts", "logs" (of counts), "dosages" or "missing"."""

    shape: Shape
    values: str = "real"
    variant: str = "plain"


@lru_cache(1)
def _draw(recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and a target, with up to 5,000 more rows at the end to judge models by."""
    n, p = recipe.shape
    rng, rows = np.random.default_rng(TARGET), n + min(5_000, 2_500_000 // p)
    X = (noise if recipe.variant == "flat" else low_rank_values)(slice(0, rows), slice(0, p))
    if recipe.values in ("counts", "logs"):
        X = np.floor(np.exp(X / 2))
        X = np.log1p(X) if recipe.values == "logs" else X
    elif recipe.values == "dosages":
        X = np.clip(np.rint(X / 2 + 0.5), 0, 2)
    elif recipe.variant == "int8":
        X = np.clip(np.rint(8 * X), -127, 127).astype("i1")
    if recipe.variant == "sparse":
        X *= rng.random(X.shape, "f4") < DENSITY
    signal = X[:, rng.choice(p, TRUE_COLUMNS, replace=False)] @ rng.uniform(1, 2, TRUE_COLUMNS)
    y = (4 * signal / signal.std() + rng.standard_normal(rows)).astype("f4")
    if recipe.values == "missing" and X.dtype.kind == "f":
        X[(rng.random(X.shape, "f4") < 0.05) & (X != 0)] = np.nan
    if recipe.variant == "sorted":
        order = np.argsort(y[:n])
        X[:n], y[:n] = X[order], y[order]
    return (X.astype("f8"), y.astype("f8")) if recipe.variant == "float64" else (X, y)


@dataclass(frozen=True)
class Column:
    """`interface` is "path", "dask", "memory" or "cluster". With `width`, a quarter of the cells is kept."""

    interface: str = "path"
    variant: str = "plain"
    layout: str = "rows"
    width: int | None = None
    small: bool = False

    def recipe(self, shape: Shape, values: str, scale: float) -> Recipe:
        n, p = shape
        if self.width:
            n, p = n * p // (4 * self.width), self.width
        shape = (SMALL_SHAPE[0], min(p, SMALL_SHAPE[1])) if self.small else (max(500, round(n * scale)), p)
        return Recipe(shape, values, self.variant)

    def store(self, recipe: Recipe, data_dir: Path) -> Store:
        """X.zarr; y.zarr and classes.zarr; and the extra rows, in new.npz."""
        n, p = recipe.shape
        chunks = {"100-row": (100, p), "one-chunk": (n, p), "columns": (n, -(-p // 16))}
        name = f"sweep-{recipe.values}-{recipe.variant}-{self.layout}"

        def write(data: Dataset, folder: Path) -> None:
            X, y = _draw(recipe)
            classes = (y > np.median(y)).astype("i1")
            self._write_matrix(X[:n], data.chunks, folder / "X.zarr")
            for name, target in {"y": y, "classes": classes}.items():
                write_target(folder / f"{name}.zarr", target[:n], data.chunks[0])
            np.savez(folder / "new.npz", X=X[n:], y=y[n:], classes=classes[n:])

        rows = min(n, max(1_000, -(-n // 8)))
        return Dataset(name, recipe.shape, chunks.get(self.layout, (rows, p)), write).store(data_dir)

    def _write_matrix(self, X: np.ndarray, chunks: tuple[int, ...], path: Path) -> None:
        if self.variant == "sparse":
            from anndata.io import write_elem

            write_elem(zarr.open_group(path.parent), path.name, csr_array(X))
            return
        options: dict[str, Any] = {"chunks": chunks}
        if self.layout == "blosc":
            options["compressors"] = zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")
        elif self.layout == "shards":
            height = -(-chunks[0] // 8)
            options = {"chunks": (height, chunks[1]), "shards": (16 * height, chunks[1])}
        zarr.create_array(path, data=X, **options)


_MEMORY = Column("memory")
INTERFACES = {
    "small": replace(_MEMORY, small=True),
    "numpy": _MEMORY,
    "path": Column(),
    "dask": Column("dask"),
    "sparse": replace(_MEMORY, variant="sparse"),
    "cluster": Column("cluster"),
}
INPUTS = {
    **{layout: Column(layout=layout) for layout in ("blosc", "shards", "100-row", "one-chunk", "columns")},
    **{variant: Column(variant=variant) for variant in ("float64", "int8", "flat", "sorted")},
    "csr-store": Column(variant="sparse"),
    "20-wide": Column(width=20),
    "5000-wide": Column(width=5_000),
}
COMMAND_SIZES = {"small": Column(small=True), "path": Column()}
