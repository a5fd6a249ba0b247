"""dml against MinIO, which checks credentials. Only storage options say where it is, and hold its keys."""

import http.client
import http.server
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
import uuid
from collections import Counter
from unittest import mock

import dask
import fsspec.config
import numpy as np
import pytest
import s3fs
import zarr
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal

import dml
from benchmarks.cluster import local_cluster
from dml.decomposition import PCA
from dml.ensemble import RandomForestClassifier
from dml.linear_model import LogisticRegression
from dml.storage.output.report_file import GENERATOR, check_page, put_page
from tests.support.awkward import forcing
from tests.support.faults import one_tile_a_region
from tests.support.kept import after_pass, tiles_on_workers
from tests.support.web import is_sample

KEY, SECRET = "dummy-key", "dummy-secret"
# Without storage options, a client finds no keys, and an endpoint where nothing listens.
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_ACCESS_KEY_ID": "unknown",
    "AWS_SECRET_ACCESS_KEY": "unknown",
}
VALUES = np.random.default_rng(0).normal(size=(6000, 40)) * np.linspace(9, 1, 40) + 5


@pytest.fixture(scope="module")
def minio(program, tmp_path_factory):
    """Its port."""
    home = tmp_path_factory.mktemp("minio")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program("minio"), "server", home / "data", "--address", f"127.0.0.1:{port}", "--quiet"]
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off"}
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    environment |= {f"MINIO_{name}": value for name, value in settings.items()}
    with subprocess.Popen(command, env=environment) as server, mock.patch.dict(os.environ, ENVIRONMENT):
        try:
            deadline = time.monotonic() + 60
            while not is_ready(port):
                assert server.poll() is None, "MinIO stopped"
                assert time.monotonic() < deadline, "MinIO did not start"
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


def is_ready(port):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    try:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


def options_for(port, **more):
    return {"endpoint_url": f"http://127.0.0.1:{port}", "key": KEY, "secret": SECRET, **more}


@pytest.fixture
def options(minio):
    return options_for(minio)


@pytest.fixture
def files(options):
    return s3fs.S3FileSystem(**options, use_listings_cache=False)


@pytest.fixture
def bucket(files):
    name = uuid.uuid4().hex
    files.mkdir(name)
    return f"s3://{name}"


@pytest.fixture
def upload(files, bucket, tmp_path):
    def put(name, values, chunks, **layout):
        zarr.create_array(tmp_path / name, data=values, chunks=chunks, **layout)
        files.put(str(tmp_path / name), f"{bucket}/{name}", recursive=True)
        return f"{bucket}/{name}"

    return put


@pytest.fixture(scope="module")
def cluster(minio):
    with local_cluster() as running:
        yield running


class Relay(http.server.BaseHTTPRequestHandler):
    """Passes requests to MinIO, unless `server.fault(method, path)` gives a status, "drop" or "cut"."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = None
        if not is_sample(self.headers):
            self.server.requests.append((self.command, self.path))
            fault = self.server.fault(self.command, self.path)
        self.close_connection = fault in ("drop", "cut")
        if fault == "drop":
            return
        if isinstance(fault, int):
            code = "AccessDenied" if fault == 403 else "InternalError"
            content = f"<Error><Code>{code}</Code><Message>{code} for {KEY}</Message></Error>".encode()
            status, headers = fault, [("Content-Length", len(content))]
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.server.behind)
            connection.request(self.command, self.path, body, dict(self.headers))
            answer = connection.getresponse()
            status, content = answer.status, answer.read()
            headers = [pair for pair in answer.getheaders() if pair[0] != "Transfer-Encoding"]
            headers += [("Content-Length", len(content))] * answer.chunked
            connection.close()
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Proxy(http.server.ThreadingHTTPServer):
    request_queue_size = 256


@pytest.fixture
def proxy(minio):
    with Proxy(("127.0.0.1", 0), Relay) as server:
        server.behind, server.requests, server.fault = minio, [], lambda method, path: None
        server.options = options_for(server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def read(url, options):
    return dml.open(url, storage_options=options).to_dask().compute()


def names(files, bucket):
    return sorted(path.partition("/")[2] for path in files.ls(bucket))


def test_a_fit_from_s3_to_s3_on_two_workers_matches_the_local_one(cluster, upload, bucket, options, tmp_path):
    url = upload("X.zarr", VALUES, (250, 40))
    local = PCA(3).fit(tmp_path / "X.zarr")
    with Client(cluster):
        matrix = dml.open(url, storage_options=options)
        fitted = PCA(3).fit(matrix)
        dml.save(fitted, f"{bucket}/model.zarr", storage_options=options)
        dml.write(fitted.transform(matrix), f"{bucket}/scores.zarr", storage_options=options)
    loaded = dml.load(f"{bucket}/model.zarr", storage_options=options)
    assert_allclose(loaded.components_, local.components_, atol=1e-10)
    assert_allclose(read(f"{bucket}/scores.zarr", options), local.transform(VALUES), atol=1e-9)


def chunks_fetched(proxy):
    """How many chunks of X.zarr were fetched how often, since the last call."""
    paths = [path for method, path in proxy.requests if method == "GET" and "/X.zarr/c/" in path]
    proxy.requests.clear()
    return Counter(Counter(paths).values())


def test_logistic_regression_fetches_each_chunk_once_and_outlives_a_worker(upload, proxy):
    matrix = dml.open(upload("X.zarr", VALUES, (250, 40)), storage_options=proxy.options)
    y = VALUES[:, 0] - VALUES[:, 3] + np.random.default_rng(1).normal(0, 9, len(VALUES)) > 0
    lost = []

    def kill_a_holder():
        worker, count = max(tiles_on_workers(client).items(), key=lambda pair: pair[1])
        lost.append(count)
        os.kill(client.run(os.getpid, workers=[worker])[worker], signal.SIGKILL)

    with local_cluster() as own, Client(own) as client, one_tile_a_region(), forcing(logistic="passes"):
        calm = LogisticRegression(tol=1e-10).fit(matrix, y)
        assert calm.report_.passes > 3
        assert chunks_fetched(proxy) == {1: 24}
        with after_pass(2, kill_a_holder):
            harmed = LogisticRegression(tol=1e-10).fit(matrix, y)
    assert chunks_fetched(proxy) == Counter({1: 24 - lost[0], 2: lost[0]})
    assert_array_equal(harmed.coef_, calm.coef_)
    assert_allclose(calm.coef_, LogisticRegression(tol=1e-10).fit(VALUES, y).coef_, atol=1e-6)


@pytest.mark.parametrize("is_copy", [True, False])
def test_an_interrupted_write_resumes(is_copy, upload, proxy, bucket, files, options):
    matrix = dml.open(upload("X.zarr", VALUES, (250, 40)), storage_options=proxy.options)
    model, chunks = PCA(3).fit(VALUES), (250 if is_copy else 6000, 40)

    def write():
        dml.write(
            matrix if is_copy else model.transform(matrix), f"{bucket}/out.zarr", storage_options=options
        )

    def deny_late_chunks(method, path):
        return (
            403
            if "/X.zarr/c/" in path and sum("/X.zarr/c/" in seen for _, seen in proxy.requests) > 20
            else None
        )

    with (
        mock.patch.dict(fsspec.config.conf, s3=options),
        dask.config.set({"dml.checkpoint": f"{bucket}/kept", "num_workers": 1}),
        mock.patch("dml.io.writing.natural_chunks", return_value=chunks),
        one_tile_a_region(),
    ):
        proxy.fault = deny_late_chunks
        with pytest.raises(PermissionError):
            write()
        assert "out.zarr" not in names(files, bucket)
        proxy.fault = lambda *_: None
        chunks_fetched(proxy)
        parts = [name for name in files.find(bucket) if "dml-scratch" in name and "in-use" not in name]
        write()
    assert 0 < len(parts) < 24
    assert chunks_fetched(proxy) == {1: 24 - len(parts)}
    assert names(files, bucket) == ["X.zarr", "out.zarr"]
    assert_allclose(
        read(f"{bucket}/out.zarr", options), VALUES if is_copy else model.transform(VALUES), atol=1e-9
    )


def test_the_command_takes_its_options_to_the_workers(cluster, upload, bucket, options, files):
    url = upload("X.zarr", VALUES, (50, 40), shards=(1500, 40))
    command = [sys.executable, "-m", "dml", "pca", url, "-k", "3", "-o", f"{bucket}/out", "--json"]
    command += ["--scheduler", cluster.scheduler_address]
    command += [f"--storage-option=s3.{name}={value}" for name, value in options.items()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert not done.stderr, done.stderr
    assert json.loads(done.stdout)["output"] == f"{bucket}/out"
    assert_allclose(read(f"{bucket}/out/scores.zarr", options), PCA(3).fit_transform(VALUES), atol=1e-9)
    stored = b"".join(files.cat(files.find(f"{bucket}/out")).values()) + done.stdout.encode()
    assert KEY.encode() not in stored
    assert SECRET.encode() not in stored


def test_scratch_space_on_s3(cluster, upload, bucket, options, files, tmp_path, monkeypatch, proxy):
    """Chunks of whole columns must be copied. Only the client is told the options."""
    values = np.random.default_rng(0).normal(size=(60_000, 40))
    url, labels = upload("X.zarr", values, (60_000, 1)), values[:, 0] > 0
    forest, some = RandomForestClassifier(2, max_depth=4, random_state=0), values[:500]
    monkeypatch.setitem(fsspec.config.conf, "s3", proxy.options)
    with dask.config.set({"dml.memory-limit": "16MB"}):
        expected = PCA(3).fit(tmp_path / "X.zarr"), forest.fit(tmp_path / "X.zarr", labels).predict(some)
        with Client(cluster), dask.config.set({"dml.scratch": f"{bucket}/scratch"}):
            assert_allclose(PCA(3).fit(url).components_, expected[0].components_, atol=1e-8)
            assert_array_equal(forest.fit(url, labels).predict(some), expected[1])
    assert {"PUT", "GET"} <= {method for method, path in proxy.requests if "/dml-scratch-" in path}
    assert names(files, bucket) == ["X.zarr"]


def test_a_table_is_converted_from_s3_to_s3(bucket, options, files):
    files.pipe_file(f"{bucket}/t.csv", b"id,a,b\nr1,1,2\nr2,3,4\n")
    dml.convert(
        f"{bucket}/t.csv", f"{bucket}/t.zarr", storage_options=options, output_storage_options=options
    )
    assert read(f"{bucket}/t.zarr", options).tolist() == [[1, 2], [3, 4]]
    assert list(dml.open(f"{bucket}/t.zarr", storage_options=options).row_names) == ["r1", "r2"]


def test_a_report_replaces_only_a_report(bucket, options, files, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    put_page(f"{bucket}/ours.html", GENERATOR)
    check_page(f"{bucket}/ours.html", overwrite=True)
    files.pipe_file(f"{bucket}/theirs.html", b"<html>")
    with pytest.raises(FileExistsError, match="not a report"):
        check_page(f"{bucket}/theirs.html", overwrite=True)


def test_each_chunk_is_one_request_and_many_are_under_way_at_once(upload, proxy):
    url, everyone = upload("X.zarr", VALUES, (250, 40)), threading.Barrier(24)

    def wait_for_all(method, path):
        if "/c/" in path:
            everyone.wait(30)

    proxy.fault = wait_for_all
    PCA(3).fit(dml.open(url, storage_options=proxy.options))
    assert Counter(method for method, path in proxy.requests if "/c/" in path) == {"GET": 24}


@pytest.mark.parametrize("seed", [0, 1])
def test_seeded_failures_of_requests_change_nothing(upload, bucket, options, proxy, seed):
    url, turns, faults = upload("X.zarr", VALUES, (250, 40)), Counter(), []

    def sometimes(method, path):
        """A request never fails twice running, and which ones fail follows from the seed."""
        name = method, path.replace(bucket.removeprefix("s3://"), "").partition(".dml-")[0]
        turns[name] += 1
        draw = random.Random(f"{seed} {name} {turns[name]}")
        if turns[name] % 2 and draw.random() < 0.2:
            faults.append(draw.choice([500, 503, "drop", "cut" if "/c/" in path else 500]))
            return faults[-1]
        return None

    proxy.fault = sometimes
    matrix = dml.open(url, storage_options=proxy.options)
    dml.write(PCA(3).fit(matrix).transform(matrix), f"{bucket}/scores.zarr", storage_options=proxy.options)
    assert len(set(faults)) >= 3
    assert_allclose(read(f"{bucket}/scores.zarr", options), PCA(3).fit_transform(VALUES), atol=1e-9)


@pytest.mark.parametrize(("fault", "kind"), [(403, PermissionError), (500, OSError)])
def test_a_lasting_failure_is_an_error_and_not_an_absent_chunk(upload, proxy, fault, kind):
    url = upload("counts.zarr", VALUES.astype(int), (1000, 40))
    proxy.fault = lambda method, path: fault if path.endswith("/c/3/0") else None
    options = proxy.options | {"config_kwargs": {"retries": {"total_max_attempts": 2}}}
    with pytest.raises(kind, match=r"chunk c/3/0 of s3://.*/counts\.zarr") as caught:
        PCA(3).fit(dml.open(url, storage_options=options))
    assert KEY not in "".join(traceback.format_exception(caught.value))
    assert sum(path.endswith("/c/3/0") for _, path in proxy.requests) <= 2


@pytest.mark.parametrize("name", ["X.zarr", "X.zarr.zip"])
def test_retries_do_not_nest(upload, bucket, files, proxy, tmp_path, monkeypatch, name):
    """Each attempt at a silent server takes 15 s."""
    upload("X.zarr", VALUES, (6000, 40))
    files.put(shutil.make_archive(tmp_path / "X.zarr", "zip", tmp_path / "X.zarr"), f"{bucket}/X.zarr.zip")
    monkeypatch.setattr("dml.storage.fs.retrying._PATIENCE_SECONDS", 0)
    proxy.fault = lambda method, path: "drop" if method == "GET" and path.endswith((".zip", "/0")) else None
    options = proxy.options | {"config_kwargs": {"retries": {"total_max_attempts": 2}}}
    with pytest.raises(OSError, match="Connection was closed"):
        PCA(3).fit(dml.open(f"{bucket}/{name}", storage_options=options))
    # aiohttp repeats a request at once if a connection that it had kept is closed.
    assert 2 <= sum(bool(proxy.fault(*request)) for request in proxy.requests) <= 4


def test_a_name_is_never_taken_for_a_pattern(bucket, options, files):
    for name, values in [("run1", VALUES), ("run[1]", VALUES), ("run[1]", -VALUES)]:
        dml.write(values, f"{bucket}/{name}", overwrite=True, storage_options=options)
    assert_array_equal(read(f"{bucket}/run1", options), VALUES)
    assert_array_equal(read(f"{bucket}/run[1]", options), -VALUES)
    assert names(files, bucket) == ["run1", "run[1]"]


def test_a_checkpoint_on_s3_spares_reads_and_holds_no_secret(upload, bucket, files, proxy, monkeypatch):
    url = upload("X.zarr", np.tile(VALUES, (10, 1)), (2500, 40))
    monkeypatch.setitem(fsspec.config.conf, "s3", proxy.options)
    proxy.fault = lambda method, path: 403 if path.endswith("X.zarr/c/20/0") else None
    with dask.config.set({"dml.memory-limit": "8MB", "num_workers": 1, "dml.checkpoint": f"{bucket}/saved"}):
        with pytest.raises(PermissionError):
            PCA(3).fit(url)
        stored = b"".join(files.cat(files.find(f"{bucket}/saved")).values())
        proxy.fault, proxy.requests = lambda method, path: None, []
        resumed = PCA(3).fit(url)
    assert sum("X.zarr/c/" in path for _, path in proxy.requests) < 24
    assert_allclose(resumed.components_, PCA(3).fit(VALUES).components_, atol=1e-9)
    assert KEY.encode() not in stored
    assert SECRET.encode() not in stored


def test_an_overwrite_that_fails_while_copying_keeps_the_new_output(bucket, options, files, proxy):
    dml.write(VALUES, f"{bucket}/out", storage_options=options)
    proxy.fault = lambda method, path: 403 if method == "PUT" and "/out/c/" in path else None
    with pytest.raises(OSError, match="new output is whole at") as caught:
        dml.write(-VALUES, f"{bucket}/out", overwrite=True, storage_options=proxy.options)
    with pytest.raises(FileNotFoundError):
        read(f"{bucket}/out", options)
    _, kept = names(files, bucket)
    assert kept in str(caught.value)
    assert_array_equal(read(f"{bucket}/{kept}", options), -VALUES)
    dml.write(2 * VALUES, f"{bucket}/out", overwrite=True, storage_options=options)
    assert_array_equal(read(f"{bucket}/out", options), 2 * VALUES)
    assert names(files, bucket) == ["out", kept]


def test_wrong_credentials_are_refused_and_not_shown(upload, bucket, options):
    url, wrong = upload("X.zarr", VALUES, (6000, 40)), options | {"secret": "hunter2-hunter2"}
    for use, place in [(dml.open, url), (dml.open, f"{bucket}/t.csv"), (dml.load, url)]:
        with pytest.raises(PermissionError, match=bucket) as caught:
            use(place, storage_options=wrong)
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    with pytest.raises(PermissionError, match=bucket):
        dml.write(VALUES, f"{bucket}/out", storage_options=wrong)
    with pytest.raises(ValueError, match=f"credentials for {bucket}/X.zarr as storage options"):
        dml.open(url.replace("://", "://me:hunter/2@"), storage_options=options)


def test_buckets_are_neither_created_nor_replaced(bucket, options, files):
    with pytest.raises(FileNotFoundError, match="bucket does not exist"):
        dml.write(VALUES, f"{bucket}-typo/out", storage_options=options)
    assert not files.exists(f"{bucket}-typo")
    with pytest.raises(ValueError, match="whole bucket"):
        dml.write(VALUES, bucket, overwrite=True, storage_options=options)
