"""The runner's method. Nothing here depends on how long anything takes."""

import json
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from benchmarks import report, runner
from benchmarks.__main__ import main
from benchmarks.data import TALL
from benchmarks.definitions import Benchmark, Side, Threads
from benchmarks.process import Measurement, RunError, environment
from tests.support.faults import slow

DML = Side("dml", None, is_dml=True)
PEER = Side("peer", None, [Threads(1, 2), Threads(2, 1)])
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the runner reads /proc")


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Run sides whose times are given in order. Returns the table, the rows and the order of the runs."""

    def run(sides, seconds, error=0.0):
        order, times = [], iter(seconds)

        def measure(benchmark, side, store, variables):
            order.append(side.name + variables.get("OMP_NUM_THREADS", ""))
            return Measurement(next(times), 10**8, 1, error)

        monkeypatch.setattr(runner, "measure", measure)
        benchmark = Benchmark("job", "A job", sides, tolerance=1e-4)
        rows = runner.run_benchmark(benchmark, sides, runner.Settings(tmp_path, 3, 1, slow_seconds=60))
        return report.markdown(benchmark, rows), rows, order

    return run


def test_sides_alternate_on_their_best_threads_and_the_first_run_stands_apart(run):
    table, _, order = run([DML, PEER], [30, 9, 7, 1, 5, 9, 6, 2, 20])
    assert order == ["dml", "peer1", "peer2"] + ["dml", "peer2"] * 3
    assert "| dml |  | 2 | 1.00 | 100 | 1 | 0.0e+00 |  | 3 | 30 s, 100 MB |" in table
    assert "| peer |  | 6 | 3.00 | 100 | 1 | 0.0e+00 | 1 x 2 | 3 |  |" in table


def test_a_slow_peer_is_not_repeated(run):
    _, [row], _ = run([PEER], [100, 200])
    assert [each.seconds for each in row.runs] == [100]


@pytest.mark.parametrize("error", [1e-3, np.nan])
def test_an_inaccurate_result_fails_dml_only(run, error):
    _, rows, _ = run([DML, PEER], [1] * 9, error)
    assert [bool(row.failure) for row in rows] == [True, False]


def test_the_environment_is_clean(monkeypatch):
    names = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OMP_NUM_THREADS", "DASK_DML__MEMORY_LIMIT"}
    for name in names:
        monkeypatch.setenv(name, "1")
    assert not names & set(environment(DML, None, Path("cache")))


@pytest.mark.parametrize("arguments", [["pca-tal"], ["pca-tall", "--sides", "dml,sklern"]])
def test_unknown_names_are_refused_before_any_work(arguments, tmp_path):
    result = CliRunner().invoke(main, [*arguments, "--data-dir", str(tmp_path)])
    assert result.exit_code == 2
    assert repr(arguments[-1].removeprefix("dml,")) in result.output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("failure", [RunError, KeyboardInterrupt])
def test_a_store_made_for_one_run_is_deleted_after_a_failure(monkeypatch, tmp_path, failure):
    seen = []

    def measure(benchmark, side, store, variables):
        seen.append(len(store.files))
        raise failure

    monkeypatch.setattr(runner, "measure", measure)
    benchmark = Benchmark("job", "A job", [DML], TALL.scaled(1e-4), once=True)
    with suppress(KeyboardInterrupt):
        runner.run_benchmark(benchmark, [DML], runner.Settings(tmp_path, 3, 1, slow_seconds=60))
    assert seen == [2]
    assert not list(tmp_path.iterdir())


@linux_only
@slow
def test_a_run_reports_its_error_its_passes_and_its_own_memory(tmp_path):
    ballast = np.ones(50_000_000)
    arguments = [
        "pca-tall",
        "--sides",
        "scikit-learn",
        "--scale",
        "0.001",
        "--slow-seconds",
        "1e-9",
        "--json",
    ]
    result = CliRunner().invoke(main, [*arguments, "--data-dir", str(tmp_path)])
    assert result.exit_code == 0, result.output
    [row] = json.loads(result.stdout)["benchmarks"]["pca-tall"]
    assert row["shape"] == [400, 1000]
    assert 0 < row["summary"]["error"] < 1e-3
    assert row["summary"]["passes"] >= 1
    assert 20e6 < row["summary"]["peak_rss"] < ballast.nbytes
