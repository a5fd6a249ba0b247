import json
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import click
import dask
import pytest
from click.testing import CliRunner

from dml.cli import main
from dml.cli.options import run_options


def test_the_configured_scheduler_is_used_unless_another_is_named(run, values, cluster):
    with dask.config.set({"scheduler-address": cluster.scheduler_address}):
        for option, is_used in [("", True), ("--scheduler threads", False)]:
            tasks_before = cluster.scheduler.n_tasks
            run(f"pca in.zarr -k 2 -o out --overwrite {option}")
            assert (cluster.scheduler.n_tasks > tasks_before) == is_used


def test_options_reach_the_cluster_and_the_settings(run):
    command = click.command()(run_options(lambda: dask.config.get("dml.checkpoint")))
    line = (
        "--cluster slurm --workers 3 --worker-memory 2GB --cluster-option log-directory=a=b --checkpoint ck"
    )
    with mock.patch("dml.launch.starting.start_cluster", return_value=nullcontext()) as start:
        lists = [f"--cluster-option=job_extra_directives={value}" for value in ("--qos=a", "--nice")]
        assert command.main(line.split() + lists, standalone_mode=False) == str(Path("ck").absolute())
    options = {"log_directory": "a=b", "job_extra_directives": ["--qos=a", "--nice"]}
    start.assert_called_once_with("slurm", workers=3, cores=None, memory=2 * 10**9, **options)


def test_a_command_that_fails_while_writing_does_not_fit_again(run, values):
    line = "pca in.zarr -k 2 -o out --checkpoint kept"
    with mock.patch("dml.io.writing.NamedArray.write", side_effect=OSError("No space left on device")):
        assert "No space left" in run.error(line)
    report = run.json(line)["report"]
    assert report["bytes_resumed"] == report["bytes_read"] == values.nbytes
    assert not list(Path("kept").iterdir())


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("--cluster local --scheduler threads", 2, "not both"),
        ("--workers 2", 2, "need --cluster"),
        ("--cluster local --cluster-option queue", 2, "NAME=VALUE"),
        ("--cluster local --cluster-option cores=2", 2, "option of its own"),
        ("--scheduler in.zarr/zarr.json", 1, "not a Dask scheduler file"),
    ],
)
def test_bad_options(run, values, options, status, cause):
    assert cause in run.error(f"pca in.zarr -k 2 -o out {options}", status)


@pytest.mark.parametrize("line", ["-v pca", "pca -v", "-v pca --verbose"])
def test_verbose_tells_of_each_pass_once_and_leaves_the_logger_as_it_was(line, run, values):
    result = CliRunner().invoke(main, f"{line} in.zarr -k 2 -o out --json".split())
    assert json.loads(result.stdout)
    assert result.stderr.count("dml: PCA: pass 1 computes Scatter in 1 task(s), on 1 thread(s)") == 1
    assert not CliRunner().invoke(main, ["pca", "in.zarr", "-k", "2", "-o", "quiet"]).stderr
