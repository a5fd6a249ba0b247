import os

import numpy as np
import zarr
from numpy.testing import assert_allclose


def test_the_demo_finds_the_planted_variances_and_leaves_nothing(run):
    table = run.json("demo --samples 20000 --features 20 --scratch .")["components"]
    assert_allclose([row["variance"] for row in table], [row["planted_variance"] for row in table], rtol=0.05)
    assert run.json("demo --dry-run")["shape"] == [200_000, 250]
    assert not os.listdir()


def test_the_demo_keeps_its_files_on_request(run):
    table = run.json("demo --samples 500 --features 20 -o kept")["components"]
    truth = np.linalg.eigvalsh(np.cov(zarr.open_array("kept/data.zarr", mode="r")[:].T))[:-6:-1]
    assert_allclose([row["variance"] for row in table], truth, rtol=1e-4)
    assert "exists" in run.error("demo -o kept")
