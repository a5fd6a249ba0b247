"""What earlier releases wrote, kept in `stored.zip`, which every later release must still read.

`python -m tests.formats.stored` adds the kinds that the archive lacks. It never changes one that is there:
if an entry stops loading, the fault is in the reader.
"""

import tempfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import sklearn.pipeline
from sklearn.base import clone

import dml
from dml.cli import main
from tests.contract.registry import CASES, Case
from tests.contract.test_contract import data, result, values

ARCHIVE = Path(__file__).with_name("stored.zip")
FEATURES = ["CD4", "Zoë", *"cdefgh"]
ROWS, TRIED_ROWS = 40, 6
ARRAYS = {
    "matrix": (np.arange(6, dtype="int16").reshape(2, 3), {}),
    "named-matrix": (
        np.array([[0.5, np.nan]], "float32"),
        {"row_names": ["Zoë"], "feature_names": ["=1", "b"]},
    ),
    "labels": (np.array(["B", "NK", "B"]), {}),
}

_scaled_pca = dml.preprocessing.StandardScaler(), dml.decomposition.PCA(3, whiten=True)
MODELS = {type(case.estimator).__name__: case for case in CASES} | {
    "Pipeline-of-scikit-learn": Case(sklearn.pipeline.make_pipeline(*_scaled_pca)),
    "Pipeline-in-search": Case(
        dml.model_selection.GridSearchCV(
            dml.pipeline.make_pipeline(*_scaled_pca, dml.linear_model.Ridge()), {"ridge__alpha": [1, 9]}, cv=2
        )
    ),
    "KernelPCA-landmarks": Case(dml.decomposition.KernelPCA(2, kernel="rbf", gamma=0.02, n_landmarks=10)),
    "KernelRidge-landmarks": Case(dml.kernel_ridge.KernelRidge(kernel="rbf", gamma=0.02, n_landmarks=10)),
    "KernelRidge-linear": Case(dml.kernel_ridge.KernelRidge()),
    "ClassicalMDS-euclidean": Case(dml.manifold.ClassicalMDS()),
    "Isomap-landmarks": Case(dml.manifold.Isomap(n_landmarks=25)),
    "MDS-landmarks": Case(dml.manifold.MDS(max_iter=20, n_landmarks=25)),
}


def write_model(case, place):
    X, y = (part[:ROWS] for part in data(case))
    fitted = clone(case.estimator).fit(dml.open(X, feature_names=FEATURES), y)
    dml.save(fitted, place / "stored")
    keep_answers(fitted, X, place)


def write_output_folder(place):
    X = data(Case(dml.decomposition.PCA()))[0][:ROWS]
    with tempfile.TemporaryDirectory() as folder:
        dml.write(X, f"{folder}/X.zarr", feature_names=FEATURES)
        try:
            main(["pca", f"{folder}/X.zarr", "-k", "2", "-o", str(place / "stored")])
        except SystemExit as ended:
            assert not ended.code  # noqa: PT017
    keep_answers(dml.load(place / "stored"), X, place)


def keep_answers(fitted, X, place):
    np.save(place / "input.npy", X[:TRIED_ROWS])
    np.save(place / "output.npy", values(result(fitted, X[:TRIED_ROWS])))


def write_array(array, names, place):
    dml.write(array, place / "stored", **names)


WRITERS = {
    **{kind: partial(write_model, case) for kind, case in MODELS.items()},
    **{kind: partial(write_array, *given) for kind, given in ARRAYS.items()},
    "output-folder": write_output_folder,
}


def kinds_in(archive):
    return {name.partition("/")[0] for name in archive.namelist()}


def add_missing():
    with (
        zipfile.ZipFile(ARCHIVE, "a", zipfile.ZIP_DEFLATED) as archive,
        tempfile.TemporaryDirectory() as folder,
    ):
        for kind in sorted(WRITERS.keys() - kinds_in(archive)):
            (place := Path(folder, kind)).mkdir()
            WRITERS[kind](place)
            for file in sorted(filter(Path.is_file, place.rglob("*"))):
                archive.write(file, file.relative_to(folder))
            print("Added", kind)


if __name__ == "__main__":
    add_missing()
