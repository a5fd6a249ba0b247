"""The features that need an extra. `.ci/check-install` runs this on an installed dml.

names PYPROJECT   print the users' extras, each of which must have a feature here
absent            each feature must fail with advice; print the packages that it names
present           each feature must work
"""

import os
import re
import sys
import threading
import tomllib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp

FOR_DEVELOPERS = {"test", "deploy-test", "lint", "benchmarks"}
VALUES = [[1.0, 2.0], [4.0, 3.0], [0.0, 7.0]]


def assert_holds_values(source):
    assert dml.open(source).to_dask().compute().tolist() == VALUES


def tables():
    Path("x.csv").write_text("a,b\n1,2\n4,3\n0,7\n")
    assert_holds_values("x.csv")


def hdf5():
    Path("x.h5").touch()
    if find_spec("h5py"):
        import h5py

        with h5py.File("x.h5", "w") as file:
            file["X"] = VALUES
    assert_holds_values("x.h5")


def single_cell():
    model = dml.decomposition.PCA(1).fit(VALUES)
    if not find_spec("anndata"):
        return dml.single_cell.add_pca("x.zarr", model)
    import anndata
    import numpy as np

    anndata.AnnData(np.array(VALUES)).write_zarr("cells.zarr")
    dml.single_cell.add_pca("cells.zarr", model)
    assert anndata.read_zarr("cells.zarr").obsm["X_pca"].shape == (3, 1)


def climate():
    field = "x.zarr"
    if find_spec("xarray"):
        import xarray

        field = "x.nc"
        xarray.DataArray(VALUES, {"lat": [0.0, 60.0]}, ("time", "lat")).to_netcdf(field, format="NETCDF4")
    assert (dml.climate.latitude_weights(field) ** 2).round(6).tolist() == [1, 0.5]


def plots():
    dml.plotting.scree(dml.decomposition.PCA(2).fit(VALUES)).figure.savefig("scree.png")
    assert Path("scree.png").stat().st_size


def http():
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=".")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert_holds_values(f"http://127.0.0.1:{server.server_port}/x.zarr")
        finally:
            server.shutdown()


def through_server(module, use):
    """With its library, such a feature needs a server, so the library is only imported."""
    return lambda: __import__(module) if find_spec(module) else use()


FEATURES = {
    "tables": tables,
    "hdf5": hdf5,
    "single-cell": single_cell,
    "climate": climate,
    "plots": plots,
    "http": http,
    "s3": through_server("s3fs", lambda: dml.open("s3://bucket/x.zarr")),
    "gcs": through_server("gcsfs", lambda: dml.open("gs://bucket/x.zarr")),
    "slurm": through_server("dask_jobqueue", lambda: dml.start_cluster("slurm").__enter__()),
}


def advised_packages(extra):
    try:
        FEATURES[extra]()
    except ImportError as error:
        if advice := re.search(rf"pip install ([\w -]+) \(.*'{extra}'\)", str(error)):
            return advice[1].split()
        raise
    sys.exit(f"The feature of '{extra}' works without it")


if sys.argv[1] == "names":
    declared = tomllib.loads(Path(sys.argv[2]).read_text())["project"]["optional-dependencies"]
    assert declared.keys() - FOR_DEVELOPERS == FEATURES.keys()
    print(",".join(FEATURES))
else:
    import dml

    os.chdir(mkdtemp(dir=Path.cwd()))
    dml.write(VALUES, "x.zarr")
    for extra, feature in FEATURES.items():
        if sys.argv[1] == "absent":
            print(*advised_packages(extra), sep="\n")
        else:
            feature()
