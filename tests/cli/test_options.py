from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import click
import dask
import pytest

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
        assert command.main(line.split(), standalone_mode=False) == str(Path("ck").absolute())
    start.assert_called_once_with("slurm", workers=3, cores=None, memory=2 * 10**9, log_directory="a=b")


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
