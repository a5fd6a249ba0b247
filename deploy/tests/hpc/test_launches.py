"""The `dml` command on workers that real Slurm and MPI start."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client, Security
from numpy.testing import assert_allclose

import dml
from dml.decomposition import PCA
from dml.ensemble import RandomForestClassifier
from dml.linear_model import OrthogonalMatchingPursuitCV

DEPLOY = Path(__file__).parents[2]
LOOPBACK = ["--cluster-option", "interface=lo"]
JOBS = ["--cluster", "slurm", "--workers", "2", "--worker-cores", "1", "--worker-memory", "2GB", *LOOPBACK]
BATCH = ["sbatch", "--cpus-per-task=1", "--output=job.log", DEPLOY / "slurm/dml.sbatch"]
PCA_COMMAND = ["pca", "x.zarr", "-k", "4", "-o", "out"]


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, stdin=subprocess.DEVNULL)


def assert_local_pca():
    expected = PCA(4).fit("x.zarr")
    assert_allclose(dml.load("out/model.zarr").components_, expected.components_, atol=1e-9)
    assert_allclose(dml.open("out/scores.zarr").to_dask(), expected.transform("x.zarr"), atol=1e-8)


def workers_in(folder):
    """The `dask worker` processes that run in `folder`."""
    return [
        process
        for process in psutil.process_iter(["cwd", "cmdline"])
        if process.info["cwd"] == str(folder)
        and (process.info["cmdline"] or [])[1:3] == ["-m", "distributed.cli.dask_worker"]
    ]


def assert_tidy(work, wait_for):
    wait_for(lambda: not workers_in(work), "the workers to end", 30)
    assert not [*work.glob("dml-cluster-*"), *work.glob(".dml-partial-*")]


def test_pca_in_one_batch_job(slurm, work, wait_for):
    submitted = run(*BATCH, *PCA_COMMAND, *LOOPBACK)
    assert submitted.returncode == 0, submitted.stderr
    seen = set()
    wait_for(lambda: seen.update(workers_in(work)) or not slurm.jobs(), "the job")
    assert Path("out").exists(), Path("job.log").read_text()
    assert len(seen) >= 2
    assert "dml: " not in Path("job.log").read_text()
    assert_local_pca()
    assert_tidy(work, wait_for)


def test_a_batch_job_outlives_one_of_its_nodes(slurm, work, wait_for):
    job = run(BATCH[0], "--parsable", "--partition=pair", "--nodes=2", *BATCH[1:], *PCA_COMMAND, *LOOPBACK)
    wait_for(lambda: len(workers_in(work)) == 2, "a worker on each node")
    slurm("scontrol", "update", "NodeName=second", "State=DOWN", "Reason=test")
    assert not Path("out").exists()
    slurm.drain()
    ending = slurm("squeue", "-h", "--states=all", "-j", job.stdout.strip(), "-o", "%T")
    assert ending == "COMPLETED", Path("job.log").read_text()
    assert_local_pca()
    assert_tidy(work, wait_for)


def test_jobs_on_another_cluster_are_watched_and_withdrawn_there(slurm, work, wait_for, monkeypatch):
    (work / "bin").mkdir()
    for name in ("sbatch", "squeue", "scancel"):
        (work / "bin" / name).symlink_to(Path(__file__).with_name("other_cluster.sh"))
    options = {"interface": "lo", "job_extra_directives": "--clusters=near,far"}
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(work / "bin"), prepend=os.pathsep)
        # The second job can never start, so only scancel ends it.
        with dml.start_cluster("slurm", 2, cores=16, memory="1GB", **options) as client:
            assert client.submit(abs, -3).result(120) == 3
            assert "PENDING" in slurm("squeue", "--clusters=far", "-o", "%T")
    assert "PENDING" not in slurm.jobs()
    slurm.drain()
    assert_tidy(work, wait_for)


def test_cross_validated_pursuit_on_submitted_jobs(slurm, work, wait_for, monkeypatch):
    monkeypatch.setenv("DASK_CONFIG", str(DEPLOY / "slurm/jobqueue.yaml"))
    command = ["dml", "select", "x.zarr", "y.zarr", "-k", "8", "--cv", "4", "-o", "out"]
    done = run(*command, "--cluster", "slurm", "--workers", "2", *LOOPBACK)
    assert done.returncode == 0, done.stderr
    expected = OrthogonalMatchingPursuitCV(max_iter=8, cv=4).fit("x.zarr", "y.zarr")
    model = dml.load("out/model.zarr")
    assert set(model.selected_[:3]) == {3, 17, 30}
    assert_allclose(model.coef_, expected.coef_, atol=1e-9)
    assert_allclose(model.mse_path_, expected.mse_path_, rtol=1e-8)
    slurm.drain()
    assert_tidy(work, wait_for)


def test_a_forest_on_submitted_jobs_that_strangers_cannot_use(slurm, work, wait_for, monkeypatch):
    shutil.copytree("x.zarr", work / "odd $name %j" / "x.zarr")
    monkeypatch.chdir(work / "odd $name %j")
    forest = RandomForestClassifier(6, max_depth=6, random_state=0)
    expected = np.asarray(forest.fit("x.zarr", work / "classes.zarr").predict_proba("x.zarr"))
    options = {
        "interface": "lo",
        "local_directory": "it's; $SLURM_JOB_ID",
        "job_directives_skip": "#SBATCH -t",
    }
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    with dml.start_cluster("slurm", 2, cores=1, memory="2GB", **options) as client:
        assert signal.getsignal(signal.SIGINT) is on_ctrl_c
        forest.fit("x.zarr", work / "classes.zarr")
        assert client.cluster.scheduler.n_tasks > 12
        assert_allclose(forest.predict_proba("x.zarr"), expected)

        client.wait_for_workers(2, timeout=120)
        environments = client.run(lambda: dict(os.environ)).values()
        jobs = {theirs["SLURM_JOB_ID"] for theirs in environments}
        assert len(jobs) == 2
        assert all(Path(f"it's; {job}").is_dir() for job in jobs)
        assert not any("MALLOC_TRIM_THRESHOLD_" in theirs for theirs in environments)
        (folder,) = Path().glob("dml-cluster-*")
        script = slurm("scontrol", "write", "batch_script", jobs.pop(), "-")
        assert "dask_worker" in script
        assert "#SBATCH --mem" in script
        assert "#SBATCH -t" not in script
        assert "Registered to" in (folder / "workers.log").read_text()
        secret = (folder / "key.pem").read_text().splitlines()[1]
        assert secret not in script + str(environments) + (folder / "workers.log").read_text()

        stranger = Security.temporary()
        stranger.tls_ca_file = str(folder / "certificate.pem")
        address = client.scheduler.address
        for where, security in [(address, stranger), (address.replace("tls", "tcp"), None)]:
            with pytest.raises(OSError, match=r"Timed out|closed|reset|SSL"):
                Client(where, security=security, timeout=1, set_as_default=False)
    slurm.drain()
    assert_tidy(Path.cwd(), wait_for)


def test_pca_on_mpi_ranks(program, work, wait_for, start, monkeypatch):
    monkeypatch.setenv("MPIEXEC", f"{program('mpiexec.mpich')} -launcher fork -hosts 127.0.0.1")
    command, ranks = start(DEPLOY / "mpi/dml-mpi", 2, *PCA_COMMAND, *LOOPBACK), set()

    def has_ended():
        if len(ranks) < 2:
            ranks.update(worker.environ()["PMI_RANK"] for worker in workers_in(work))
        return command.poll() is not None

    wait_for(has_ended, "the command")
    assert (command.returncode, ranks) == (0, {"0", "1"})
    assert_local_pca()
    assert_tidy(work, wait_for)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_withdraws_queued_jobs(slurm, work, wait_for, start, number):
    # A shell makes its background jobs, which these tests may be, ignore Ctrl-C.
    dml_command = ["env", "--default-signal", "dml", *PCA_COMMAND]
    command = start(*dml_command, *JOBS, "--cluster-option", "queue=closed")
    wait_for(lambda: slurm.jobs() == ["PENDING"] * 2, "two jobs")
    command.send_signal(number)
    assert command.wait(60) == 128 + number
    assert not slurm.jobs()
    assert_tidy(work, wait_for)


def test_a_job_hands_its_results_to_a_successor_before_its_time_is_up(slurm, work, wait_for, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "closed")
    # Slurm's shortest limit is a minute.
    monkeypatch.setattr("dml.launch.slurm_jobs._RENEW_AT", 0.05)
    options = {"interface": "lo", "walltime": "00:05:00", "log_directory": "my logs"}
    with dml.start_cluster("slurm", cores=1, memory="1GB", **options) as client:
        kept = client.submit(os.getenv, "SLURM_JOB_ID")
        first = kept.result(120)
        state = ["squeue", "-h", "--states=all", "-p", "main", "-j", first, "-o", "%T"]
        wait_for(lambda: slurm(*state) == "COMPLETED", "the first job to end")
        assert kept.result(60) == first
        assert client.submit(os.getenv, "SLURM_JOB_ID", pure=False).result(60) != first
    monkeypatch.delenv("SQUEUE_PARTITION")
    assert Path(f"my logs/dml-{first}.log").stat().st_size
    slurm.drain()
    assert_tidy(work, wait_for)


def test_jobs_that_end_before_the_work_gets_further_are_not_replaced_for_ever(slurm, work, monkeypatch):
    def outlive_each_job():
        options = {"interface": "lo", "worker_extra_args": "--lifetime 3s", "log_directory": "logs"}
        with dml.start_cluster("slurm", cores=1, memory="1GB", **options) as client:
            client.submit(time.sleep, 8).result(120)

    monkeypatch.setattr("dml.launch.slurm_jobs._ROUNDS_WITHOUT_PROGRESS", 0)
    with pytest.raises(OSError, match="All workers have ended"):
        outlive_each_job()
    assert len(os.listdir("logs")) == 2


def test_workers_start_from_a_shell_that_holds_the_whole_job(slurm, work, wait_for):
    done = run("srun", "--ntasks=1", "--mem=2G", "dml", *PCA_COMMAND, "--cluster", "srun", *LOOPBACK)
    assert done.returncode == 0, done.stderr
    assert_local_pca()
    assert_tidy(work, wait_for)


def test_losing_the_last_job_fails_the_work_that_waits(slurm, work):
    def lose_the_job():
        with dml.start_cluster("slurm", cores=1, memory="1GB", interface="lo") as client:
            client.submit(os.system, "scancel $SLURM_JOB_ID; sleep 60").result(120)

    with pytest.raises(OSError, match=r"(?s)All workers have ended.*CANCELLED"):
        lose_the_job()


def test_local_workers_end_with_a_command_that_is_killed_outright(work, wait_for, start, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(work))
    script = "import dml, os\nwith dml.start_cluster('local', 1):\n    os.kill(os.getpid(), 9)"
    assert start("python", "-c", script).wait(120) == -signal.SIGKILL
    wait_for(lambda: not workers_in(work), "the workers to end", 90)


def test_cancelling_a_batch_job_removes_its_key(slurm, work, wait_for):
    job = run(BATCH[0], "--parsable", *BATCH[1:], *PCA_COMMAND, *LOOPBACK).stdout.strip()
    wait_for(lambda: workers_in(work), "a worker")
    assert list(work.glob("dml-cluster-*/key.pem"))
    slurm("scancel", job)
    slurm.drain()
    assert_tidy(work, wait_for)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*PCA_COMMAND, "--cluster-option", "queue=absent"], "Invalid partition"),
        ([*PCA_COMMAND, "--cluster-option", "python=/absent/python"], "All workers have ended"),
        (["pca", "absent.zarr", "-k", "4", "-o", "out", "--cluster-option", "queue=closed"], "absent.zarr"),
    ],
)
def test_a_failure_is_one_line_and_leaves_no_job(slurm, work, wait_for, arguments, cause):
    done = run("dml", *arguments, *JOBS)
    (line,) = [line for line in done.stderr.splitlines() if not line.startswith("dml: warning: Waiting")]
    assert done.returncode == 1
    assert cause in line
    assert "absent" in line
    slurm.drain()
    assert_tidy(work, wait_for)
