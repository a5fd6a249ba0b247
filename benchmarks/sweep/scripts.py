"""A script in place of each command: `python -m benchmarks.sweep.scripts NAME DATA MODEL OUTPUT`.

Start-up is timed, so each imports only what it needs.
"""

import pickle
import sys
from pathlib import Path
from typing import Any

import numpy as np
import zarr


def _read(path: Path) -> Any:
    return zarr.open_array(path, mode="r")[...]


def _fit(estimator: Any, data: Path, output: Path) -> None:
    estimator.fit(_read(data / "X.zarr"), _read(data / "y.zarr"))
    output.write_bytes(pickle.dumps(estimator))


def _reduce(estimator: Any, X: np.ndarray, output: Path) -> None:
    zarr.create_array(output / "scores.zarr", data=estimator.fit_transform(X))
    (output / "model").write_bytes(pickle.dumps(estimator))


def pca(data: Path, model: Path, output: Path) -> None:
    from sklearn.decomposition import PCA

    _reduce(PCA(10, copy=False), _read(data / "X.zarr"), output)


def project(data: Path, model: Path, output: Path) -> None:
    from sklearn.random_projection import GaussianRandomProjection

    _reduce(GaussianRandomProjection(32, random_state=0), _read(data / "X.zarr"), output)


def embed(data: Path, model: Path, output: Path) -> None:
    from sklearn.manifold import Isomap

    _reduce(Isomap(n_neighbors=10), _read(data / "X.zarr"), output)


def fit(data: Path, model: Path, output: Path) -> None:
    from sklearn.linear_model import Ridge

    _fit(Ridge(copy_X=False), data, output)


def cv(data: Path, model: Path, output: Path) -> None:
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import GridSearchCV

    _fit(GridSearchCV(Ridge(), {"alpha": [1, 100, 10_000]}), data, output)


def select(data: Path, model: Path, output: Path) -> None:
    from benchmarks.peers.pursuit import scikit_learn

    _fit(scikit_learn(10), data, output)


def predict(data: Path, model: Path, output: Path) -> None:
    zarr.create_array(output, data=pickle.loads(model.read_bytes()).predict(_read(data / "X.zarr")))


def transform(data: Path, model: Path, output: Path) -> None:
    zarr.create_array(output, data=pickle.loads(model.read_bytes()).transform(_read(data / "X.zarr")))


def convert(data: Path, model: Path, output: Path) -> None:
    from pyarrow.csv import read_csv

    zarr.create_array(output, data=np.column_stack(read_csv(data / "X.csv").columns))


def info(data: Path, model: Path, output: Path) -> None:
    print(zarr.open_array(data / "X.zarr", mode="r").info)


def demo(data: Path, model: Path, output: Path) -> None:
    from sklearn.decomposition import PCA

    (n, p), rng = zarr.open_array(data / "X.zarr", mode="r").shape, np.random.default_rng(0)
    loadings = np.linalg.qr(rng.standard_normal((p, 10))).Q * np.sqrt(100 * 0.5 ** np.arange(10))
    X = rng.standard_normal((n, p), "f4")
    X += rng.standard_normal((n, 10), "f4") @ loadings.T.astype("f4")
    zarr.create_array(output / "data.zarr", data=X)
    _reduce(PCA(5, copy=False), X, output / "pca")


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))
