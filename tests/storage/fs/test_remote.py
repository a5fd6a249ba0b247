import pickle
import shutil
import sys
import threading
import traceback
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal
from zarr.storage import FsspecStore, WrapperStore

import dml
from dml.preprocessing import StandardScaler
from dml.storage.fs import remote, retrying
from dml.storage.fs.redaction import failure, without_secrets
from dml.storage.zarr.location import innermost
from tests.storage.reading import read

COUNTS = np.arange(1, 49).reshape(8, 6)
SECRETS = "hunter2", "signature99"


@pytest.fixture(params=[None, (4, 6)], ids=["chunks", "shards"])
def url(request, site, tmp_path):
    zarr.create_array(tmp_path / "x", data=COUNTS, chunks=(2, 6), shards=request.param)
    return f"{site.url}/x"


def signed(site, name):
    """A URL with a password and a signature, without which `site` now refuses."""
    site.answer = lambda path, query: None if query == "sig=signature99" else 403
    return f"{site.url}/{name}?sig=signature99".replace("://", "://me:hunter2@")


def assert_no_secret(text):
    assert not [secret for secret in SECRETS if secret in text]


@pytest.mark.parametrize("status", [500, 429, "cut"])
def test_passing_failures_are_retried(site, url, status):
    turns = Counter()

    def fail_twice(path, query):
        turns[path] += 1
        return status if turns[path] < 3 and (site.folder / path[1:]).exists() else None

    site.answer = fail_twice
    assert_array_equal(read(dml.open(url)), COUNTS)


@pytest.mark.parametrize(("status", "kind", "tries"), [(503, OSError, 5), (403, PermissionError, 1)])
def test_a_lasting_failure_is_not_an_absent_chunk(site, url, status, kind, tries):
    site.answer = lambda path, query: status if path == "/x/c/1/0" else None
    for source in (url, zarr.open_array(url, mode="r")):
        site.requests.clear()
        site.samples.clear()
        with pytest.raises(kind, match=rf"chunk c/1/0 of .*{status}"):
            read(dml.open(source, absent_chunks="fill"))
        # The last shard is sampled on opening, and may fail there.
        assert (site.requests.count(failing := ("GET", "/x/c/1/0")) or site.samples.count(failing)) == tries


@pytest.mark.parametrize("name", ["x", "x.csv", "x.zip"])
def test_a_silent_server_is_given_up_and_is_not_an_absent_file(site, monkeypatch, name):
    monkeypatch.setattr(remote, "_SILENT_SECONDS", 0.02)
    monkeypatch.setattr(retrying, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(site, "handle_error", lambda *_: None)
    released = threading.Event()
    site.answer = lambda path, query: released.wait(20) and None
    with pytest.raises(OSError, match="Timeout") as caught:
        dml.open(f"{site.url}/{name}")
    released.set()
    assert not isinstance(caught.value, FileNotFoundError)


def test_an_absent_chunk_is_filled_while_the_store_is_there(url, tmp_path):
    (tmp_path / "x/c/0/0").unlink()
    matrix = dml.open(url, absent_chunks="fill")
    assert_array_equal(read(matrix), zarr.open_array(tmp_path / "x")[:])
    shutil.rmtree(tmp_path / "x")
    with pytest.raises(FileNotFoundError, match="is gone"):
        read(matrix)


class OwnFsspecStore(FsspecStore):
    pass


@pytest.mark.parametrize("kind", [FsspecStore, OwnFsspecStore])
@pytest.mark.parametrize("wrap", [lambda store: store, WrapperStore], ids=["bare", "wrapped"])
def test_a_users_store_with_open_connections_is_read_and_left_as_it_is(url, kind, wrap):
    inner = kind.from_url(url, read_only=True)
    system, array = inner.fs, zarr.open_array(wrap(inner), mode="r")
    assert_array_equal(read(dml.open(array)), COUNTS)
    assert innermost(array.store).fs is system
    assert_array_equal(array[:], COUNTS)


def test_s3_retries_are_turned_off_only_in_dmls_own_instances(monkeypatch):
    s3fs = pytest.importorskip("s3fs")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    # Making an instance sends no request.
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": "http://127.0.0.1:9"}
    ours, path = remote.connect("s3://bucket/x", options)
    assert (ours.retries, ours.url(path)) == (1, "s3://bucket/x")
    assert pickle.loads(pickle.dumps(ours)).retries == 1
    theirs = s3fs.S3FileSystem(**ours.storage_options)
    assert remote.blocking_version(theirs).retries == 1
    assert theirs.retries == s3fs.S3FileSystem.retries > 1


def test_a_server_that_knows_no_ranges(site, url):
    site.knows_ranges = False
    assert_array_equal(read(dml.open(url)), COUNTS)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_server_that_refuses_whatever_is_absent(site, tmp_path, zarr_format):
    names = {"dimension_names": ["a", "b"]} if zarr_format == 3 else {}
    zarr.create_array(tmp_path / "x", data=COUNTS, chunks=(2, 6), zarr_format=zarr_format, **names)
    site.answer = lambda path, query: None if (tmp_path / path[1:]).exists() else 403
    assert_array_equal(read(dml.open(f"{site.url}/x")), COUNTS)
    with pytest.raises(PermissionError):
        dml.open(f"{site.url}/y")


@pytest.mark.parametrize("name", ["x", "x.zip", "x.csv", "x.parquet"])
def test_signed_urls_are_read_and_never_shown(site, tmp_path, name):
    dml.write(COUNTS, tmp_path / "x")
    shutil.make_archive(tmp_path / "x", "zip", tmp_path / "x")
    frame = pd.DataFrame(COUNTS, columns=list("abcdef"))
    frame.to_csv(tmp_path / "x.csv", index=False)
    frame.to_parquet(tmp_path / "x.parquet")
    matrix = dml.open(signed(site, name))
    scaler = StandardScaler().fit(matrix)
    assert_array_equal(scaler.mean_, COUNTS.mean(0))
    lazy = scaler.transform(matrix)
    shown = [matrix, vars(matrix.source), matrix.source.locations(), dml.plan(scaler, matrix), vars(scaler)]
    assert_no_secret(f"{shown} {matrix._repr_html_()} {lazy!r} {dict(lazy.__dask_graph__())}")

    for status in (403, 500):
        source = signed(site, name)
        site.answer = lambda path, query, status=status: status
        with pytest.raises(OSError, match=str(status)) as caught:
            dml.open(source)
        assert_no_secret("".join(traceback.format_exception(caught.value)))


def test_a_model_is_loaded_from_the_web_but_not_saved_there(site, tmp_path):
    dml.save(StandardScaler().fit(COUNTS), tmp_path / "model")
    assert_array_equal(dml.load(signed(site, "model")).mean_, COUNTS.mean(0))
    with pytest.raises(ValueError, match="can only be read") as caught:
        dml.write(COUNTS, signed(site, "out"))
    assert_no_secret(str(caught.value))


@pytest.mark.parametrize(
    ("protocol", "package", "extra"),
    [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs"), ("https", "aiohttp", "http")],
)
def test_a_missing_extra_is_named(monkeypatch, protocol, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    for use in (dml.open, dml.load, lambda url: dml.open(f"{url}.csv"), lambda url: dml.write(COUNTS, url)):
        with pytest.raises(ImportError, match=f"pip install {package} .*'{extra}'"):
            use(f"{protocol}://127.0.0.1/x")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://me:p@ss@host/x?sig=1&b=2 now", "at https://host/x now"),
        ("s3://KEY:se/cr+et@bucket/x", "s3://bucket/x"),
        ("zip://::https://token@host:8443/x.zip?s=1", "zip://::https://host:8443/x.zip"),
        ("http://host:9000/me@home/x", "http://host:9000/me@home/x"),
        ("is me@home there?", "is me@home there?"),
    ],
)
def test_urls_lose_their_secrets(text, shown):
    assert without_secrets(text) == shown


def test_a_failure_keeps_the_endpoint_and_loses_the_rest():
    options = {"endpoint_url": "http://me:hunter2@host", "headers": {"Authorization": "signature99"}}
    error = failure("No", PermissionError("http://host/x refused hunter2 and signature99"), options)
    assert repr(error) == "PermissionError('No. PermissionError: http://host/x refused *** and ***')"
