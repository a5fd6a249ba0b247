import functools
import http.server
import shutil
import threading
import traceback

import fsspec
import numpy as np
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_array_equal
from zarr.storage import LocalStore, ZipStore

import dml
from tests.storage.reading import read

VALUES = np.arange(1.0, 25).reshape(6, 4)
NAMES = ["a", "b", "c", "d"]


@pytest.fixture
def store(tmp_path):
    group = zarr.create_group(tmp_path / "my data.zarr")
    group.create_array("X", data=VALUES, chunks=(2, 2), shards=(4, 4), dimension_names=("row", "feature"))
    group.create_array("feature", shape=(4,), dtype=str, dimension_names=("feature",))[:] = NAMES
    return tmp_path / "my data.zarr"


def check(matrix):
    assert_array_equal(read(matrix), VALUES)
    assert matrix.feature_names.tolist() == NAMES


def test_every_way_to_name_a_local_store(store):
    group = zarr.open_group(store)
    paths = [
        store,
        str(store),
        f"{store}/",
        store / "X",
        store / "X/zarr.json",
        store.as_uri(),
        f"file://{store}",
    ]
    for source in [*paths, LocalStore(store), group, group["X"], zarr.open_array(store / "X")]:
        matrix = dml.open(source)
        check(matrix)
        assert matrix.source.locations() == {str(store / "X")}


def test_relative_paths_survive_a_change_of_directory(store, monkeypatch):
    monkeypatch.chdir(store.parent)
    matrices = [dml.open(store.name), dml.open(zarr.open_array(store.name, path="X"))]
    monkeypatch.chdir(store / "X")
    for matrix in matrices:
        check(matrix)


@pytest.mark.parametrize("in_folder", [False, True])
def test_zip_files(store, tmp_path, in_folder):
    root, base = (tmp_path, store.name) if in_folder else (store, None)
    archive = shutil.make_archive(tmp_path / "packed", "zip", root, base)
    for matrix in (dml.open(archive), dml.open(f"{archive}/X"), dml.open(archive, array="X")):
        check(matrix)
        assert all(location.startswith(archive) for location in matrix.source.locations())


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_array_in_a_zip_store_opened_for_writing_is_never_emptied(tmp_path):
    with ZipStore(tmp_path / "x.zip", mode="w") as store:
        array = zarr.create_array(store, data=VALUES)
        with pytest.raises(ValueError, match="closed zip file"):
            dml.open(array)
    assert_array_equal(read(dml.open(array)), VALUES)
    assert_array_equal(read(dml.open(tmp_path / "x.zip")), VALUES)


def test_wrong_paths_are_named_and_create_nothing(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"typo\.zarr"):
        dml.open(tmp_path / "typo.zarr")
    with pytest.raises(ValueError, match=f"{tmp_path} is not a Zarr store"):
        dml.open(tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="path is empty"):
        dml.open("")
    (tmp_path / "notes.md").write_text("1,2")
    with pytest.raises(ValueError, match=r"notes\.md is not a Zarr store"):
        dml.open(tmp_path / "notes.md")
    (tmp_path / "zarr.json").write_text("{")
    with pytest.raises(OSError, match=f"Zarr metadata of {tmp_path}"):
        dml.open(tmp_path)
    with pytest.raises(ValueError, match="only to a URL"):
        dml.open(tmp_path, storage_options={"anon": True})


class Guarded(MemoryFileSystem):
    """An object store that wants a token, and quotes a wrong one in its error."""

    protocol = "guarded"
    cachable = False

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("guarded://"))

    def cat_file(self, path, *arguments, **options):
        token = self.storage_options.get("token")
        if token != "right-token" and not (token == "expiring-token" and path.endswith("zarr.json")):
            raise PermissionError(f"{token} was refused at guarded://me:password@bucket/x?signature=signed")
        return super().cat_file(path, *arguments, **options)


@pytest.fixture
def url(store, tmp_path):
    fsspec.register_implementation("guarded", Guarded, clobber=True)
    Guarded().put(str(store), "/bucket/data.zarr", recursive=True)
    Guarded().put(shutil.make_archive(tmp_path / "packed", "zip", store), "/bucket/data.zip")
    yield "guarded://bucket/data.zarr"
    Guarded().rm("/bucket", recursive=True)


def test_urls_with_storage_options(url):
    options = {"token": "right-token"}
    for source in (url, f"{url}/X", url.replace(".zarr", ".zip")):
        matrix = dml.open(source, storage_options=options)
        check(matrix)
        assert all("bucket/data.z" in location for location in matrix.source.locations())
        assert "right-token" not in f"{matrix!r} {matrix.source!r} {matrix.source.locations()}"
    with pytest.raises(FileNotFoundError, match="bucket/typo"):
        dml.open("guarded://bucket/typo", storage_options=options)


@pytest.mark.parametrize("token", ["wrong-token", "expiring-token"])
def test_errors_hold_no_secrets(url, token):
    with pytest.raises(PermissionError, match=r"bucket/data\.zarr") as caught:
        read(dml.open(f"{url}/X", storage_options={"token": token}))
    shown = "".join(traceback.format_exception(caught.value))
    assert not any(secret in shown for secret in (token, "password", "signed"))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("lists", [True, False])
def test_a_web_server(tmp_path, lists):
    pytest.importorskip("aiohttp")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def list_directory(self, path):
            return super().list_directory(path) if lists else self.send_error(404)

    zarr.create_group(tmp_path / "g").create_array("X", data=VALUES, chunks=(2, 2))
    zarr.consolidate_metadata(tmp_path / "g")
    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            matrix = dml.open(f"http://127.0.0.1:{server.server_port}/g")
            assert_array_equal(read(matrix), VALUES)
            (tmp_path / "g/X/c/1/1").unlink()
            with pytest.raises(FileNotFoundError, match="c/1/1"):
                read(matrix)
        finally:
            server.shutdown()
