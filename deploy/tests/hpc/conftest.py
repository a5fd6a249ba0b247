import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import zarr

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=26817
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
# Neither cgroups nor this machine's true size are needed.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
KillWait=10
ReturnToService=2
NodeName=DEFAULT CPUs=16 RealMemory=64000
NodeName=first NodeHostname={host} NodeAddr=127.0.0.1 Port=26818
NodeName=second NodeHostname={host} NodeAddr=127.0.0.1 Port=26819
PartitionName=main Nodes=first Default=YES
PartitionName=pair Nodes=ALL
PartitionName=closed Nodes=ALL State=DOWN
"""


def _wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what}"
        time.sleep(0.1)
    return found


@contextmanager
def _running(*command, **options):
    process = subprocess.Popen([*map(str, command)], stdin=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        family = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            process.kill()
        for survivor in psutil.wait_procs(family, timeout=0)[1]:
            with suppress(psutil.NoSuchProcess):
                survivor.kill()


@pytest.fixture(scope="session")
def wait_for():
    return _wait_for


@pytest.fixture
def start():
    """Starts a process that ends with the test. Its output is the test's, unless it is redirected."""
    with ExitStack() as stack:
        yield lambda *command, **options: stack.enter_context(_running(*command, **options))


@pytest.fixture(scope="module", autouse=True)
def environment(tmp_path_factory):
    """This Python's commands, and none of the user's Dask configuration."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield


class Slurm:
    def __call__(self, *command):
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip()

    def jobs(self):
        """The state of each job that has not ended."""
        listed = subprocess.run(["squeue", "-h", "-o", "%T"], capture_output=True, text=True, check=True)
        return listed.stdout.split()

    def drain(self):
        _wait_for(lambda: not self.jobs(), "all jobs to end")


@pytest.fixture(scope="module")
def slurm_daemons(program):
    # Not under pytest's folder: munge wants a short path that everyone may enter.
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        folder, slurm = Path(name), Slurm()
        folder.chmod(0o755)
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(SLURM_CONF.format(host=host, folder=folder))
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        log = stack.enter_context((folder / "log").open("a"))
        subprocess.run([program("mungekey"), "--create", f"--keyfile={folder}/munge.key"], check=True)
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munged = [program("munged"), "--foreground", "--force", f"--socket={folder}/munge.socket", *files]
        try:
            stack.enter_context(_running(*munged, stdout=log, stderr=log))
            _wait_for((folder / "munge.socket").exists, "munged", 30)
            for daemon, *node in (["slurmctld"], ["slurmd", "-Nfirst"], ["slurmd", "-Nsecond"]):
                stack.enter_context(_running(program(daemon), "-D", *node, stdout=log, stderr=log))
            _wait_for(lambda: slurm(program("sinfo"), "-h", "-p", "pair", "-o", "%t") == "idle", "Slurm", 60)
        except AssertionError as error:
            pytest.fail(f"{error}\n{(folder / 'log').read_text()}")
        yield folder / "log"


@pytest.fixture
def slurm(slurm_daemons):
    """The partitions are `main`, of one node, `pair` and `closed`. pytest shows the log after a failure."""
    slurm = Slurm()
    yield slurm
    slurm("scancel", "--user=root")
    print(slurm_daemons.read_text()[-4000:])
    slurm.drain()


@pytest.fixture
def work(tmp_path, monkeypatch):
    """The working directory, with x.zarr in 12 chunks, a target y.zarr and classes.zarr."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 40)) * np.linspace(5, 1, 40)
    y = X[:, [3, 17, 30]] @ [1, -2, 3] + random.normal(size=len(X))
    zarr.create_array("x.zarr", data=X, chunks=(500, 40))
    zarr.create_array("y.zarr", data=y)
    zarr.create_array("classes.zarr", data=(y > 0).astype(int))
    return tmp_path
