"""The main job, from Python and from the command. `.ci/check-install` runs it on an installed dml."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import dml
from dml.decomposition import PCA
from dml.linear_model import Ridge
from dml.model_selection import GridSearchCV


def command(line):
    return json.loads(subprocess.check_output(["dml", *line.split(), "--json"]))


def stored(path):
    return dml.open(path).to_dask().compute()


assert Path(dml.__file__).is_relative_to(sys.prefix), f"{dml.__file__} is not the installed copy"

for component in command("demo")["components"]:
    assert_allclose(component["variance"], component["planted_variance"], rtol=0.05)

rng = np.random.default_rng(0)
X = rng.normal(size=(2000, 12)) * np.arange(12, 0, -1)
y = X[:, 0] - 2 * X[:, 5] + rng.normal(size=2000)
dml.write(X, "X.zarr", feature_names=list("abcdefghijkl"))
dml.write(y, "y.zarr")
centred = X - X.mean(axis=0)
scores = np.abs(centred @ np.linalg.svd(centred, full_matrices=False).Vh[:3].T)

dml.save(PCA(3).fit("X.zarr"), "pca.zarr")
dml.write(dml.load("pca.zarr").transform("X.zarr"), "from-python.zarr")
command("pca X.zarr -k 3 -o pca")
command("transform pca X.zarr -o from-command.zarr")
for path in ("from-python.zarr", "from-command.zarr"):
    assert_allclose(np.abs(stored(path)), scores, atol=1e-6)

search = GridSearchCV(Ridge(), {"alpha": [1e6, 1]}).fit("X.zarr", "y.zarr")
command("cv Ridge X.zarr y.zarr --grid alpha=1e6,1 -o best")
command("predict best X.zarr -o predictions.zarr")
fitted = centred @ np.linalg.solve(centred.T @ centred + np.eye(12), centred.T @ y) + y.mean()
assert_allclose(search.predict(X), fitted, atol=1e-6)
assert_allclose(stored("predictions.zarr")[:, 0], fitted, atol=1e-6)
