"""Slurm, MPI and signals are in deploy/tests."""

import os
import socket
import ssl
import stat
from http.client import HTTPConnection
from pathlib import Path

import dask.array
import numpy as np
import psutil
import pytest
from distributed import Security

import dml
from dml.launch.connecting import connect
from dml.launch.launchers import Srun


def test_a_local_cluster_is_private_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    environment, before = dict(os.environ), set(psutil.Process().children(recursive=True))
    with dml.start_cluster("local", 1, cores=2, memory="1GB") as client:
        (worker,) = client.scheduler_info()["workers"].values()
        assert (worker["nthreads"], worker["memory_limit"]) == (2, 10**9)
        assert dask.array.arange(4).sum().compute() == np.arange(4).sum()
        theirs = client.submit(lambda: dict(os.environ)).result()
        assert theirs["OPENBLAS_NUM_THREADS"] == "1"
        assert "MALLOC_TRIM_THRESHOLD_" not in theirs

        (folder,) = tmp_path.glob("dml-cluster-*")
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert stat.S_IMODE((folder / "key.pem").stat().st_mode) == 0o600
        assert Path(worker["local_directory"]).is_relative_to(folder)
        started = set(psutil.Process().children(recursive=True)) - before
        secret = (folder / "key.pem").read_text().splitlines()[1]
        assert secret not in str([theirs, *(process.cmdline() for process in started)])

        pages = {client.scheduler_info()["services"]["dashboard"], worker["services"]["dashboard"]}
        listening = {
            link.laddr for child in started for link in child.net_connections() if link.status == "LISTEN"
        }
        assert {address.ip for address in listening} == {"127.0.0.1"}
        for port in pages:
            for page in ("/health", "/metrics", "/info/main/workers.html"):
                assert _status(port, page) == 404
        ports = {address.port for address in listening} - pages | {client.cluster.scheduler.port}
        assert len(ports) == 3  # The scheduler, the worker and its Nanny.
        for port in ports:
            assert _is_served(port, folder)
            assert not _is_served(port, None)

        monkeypatch.setitem(dask.config.config["distributed"]["comm"]["timeouts"], "connect", "0.3s")
        address = client.scheduler.address
        with pytest.raises(ValueError, match="needs a certificate"):
            connect(address)
        with pytest.raises(ConnectionError, match="another protocol"):
            connect(address.replace("tls", "tcp"))
        tls = {"ca-file": str(folder / "certificate.pem"), "client.cert": str(folder / "certificate.pem")}
        tls["client.key"] = str(folder / "key.pem")
        with dask.config.set({f"distributed.comm.tls.{key}": value for key, value in tls.items()}):
            with dask.config.set({"distributed.comm.timeouts.connect": "30s"}), connect(address) as second:
                assert len(second.nthreads()) == 1
            other = Security.temporary()
            strange = {"cert": other.tls_client_cert, "key": other.tls_client_key}
            with dask.config.set({"distributed.comm.tls.client": strange}), pytest.raises(ConnectionError):
                connect(address)
    assert not psutil.wait_procs(started, timeout=20)[1]
    assert not list(tmp_path.glob("dml-cluster-*"))
    assert dict(os.environ) == environment


def _status(port, page):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", page)
    with connection.getresponse() as response:
        connection.close()
        return response.status


def _is_served(port, credentials):
    """Whether Dask sends its greeting to a client that takes any server on trust."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if credentials:
        context.load_cert_chain(credentials / "certificate.pem", credentials / "key.pem")
    try:
        with context.wrap_socket(socket.create_connection(("127.0.0.1", port), 30)) as link:
            return bool(link.recv(1))
    except (ssl.SSLError, ConnectionError):
        return False


def test_workers_that_cannot_start_give_their_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.executable", "/absent/python")
    with (
        pytest.raises(OSError, match=r"All workers have ended.*\n.*/absent/python"),
        dml.start_cluster("local"),
    ):
        pass


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "pbs"}, "one of 'local'"),
        ({"workers": 0}, "workers must be a positive"),
        ({"queue": "long"}, "no option 'queue'"),
        ({"kind": "srun"}, "inside a Slurm job"),
        ({"kind": "mpi", "launcher": "absent-mpiexec -v"}, "needs absent-mpiexec"),
    ],
)
def test_bad_arguments(arguments, message, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises((ValueError, OSError), match=message), dml.start_cluster(**arguments):
        pass


@pytest.mark.parametrize(
    ("granted", "mebibytes"),
    [({"MEM_PER_CPU": "500"}, 2000), ({"MEM_PER_NODE": "8000", "JOB_CPUS_PER_NODE": "8(x20),16"}, 2000)],
)
def test_sizes_follow_the_slurm_job(granted, mebibytes, monkeypatch):
    monkeypatch.delenv("SLURM_MEM_PER_CPU", raising=False)
    for name, value in {"JOB_ID": "1", "NTASKS": "44", "CPUS_PER_TASK": "4", **granted}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    launcher = Srun(None, None, None, None, {"launcher": "true"})
    assert (launcher.workers, launcher.cores, launcher.memory) == (44, 4, mebibytes * 2**20)


def test_a_command_that_was_itself_started_on_every_task_is_refused(monkeypatch):
    monkeypatch.setenv("PMI_RANK", "3")
    with pytest.raises(ValueError, match="Run dml once"), dml.start_cluster("mpi", launcher="true"):
        pass
