"""The sweep's coverage and its bookkeeping. Nothing here depends on how long anything takes."""

import inspect
import json
import os
import signal

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import dml
from benchmarks.sweep import scripts, tables
from benchmarks.sweep.cases import compare
from benchmarks.sweep.commands import COMMANDS
from benchmarks.sweep.estimators import ESTIMATORS
from benchmarks.sweep.timing import Outcome
from benchmarks.sweep.worker import Worker
from dml.cli import main


def test_every_public_estimator_has_a_line_that_builds_it():
    modules = [getattr(dml, name) for name in dml._MODULES]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    estimators = {kind for kind in public if inspect.isclass(kind) and issubclass(kind, BaseEstimator)}
    assert {type(entry.build("dml")) for entry in ESTIMATORS.values()} == estimators


def test_every_command_has_a_line_and_a_script():
    assert set(COMMANDS) == {f"dml {name}" for name in main.commands}
    assert set(main.commands) <= set(vars(scripts))


def test_each_step_meets_its_own_fastest_peer():
    peers = {"a": Outcome({"fit": 2, "apply": 9}, 1.0), "b": Outcome({"fit": 5, "apply": 3}, 1.0)}
    record = compare(Outcome({"fit": 1, "apply": 6}, 1.0), peers, 0.01)
    assert record["steps"] == {
        "fit": {"dml": 1, "peer": 2, "by": "a"},
        "apply": {"dml": 6, "peer": 3, "by": "b"},
    }


@pytest.mark.parametrize(
    ("ours", "theirs", "is_problem"),
    [
        (0.5, 1.0, False),
        (1.1, 1.0, True),
        (-0.9, -1.0, True),
        (np.nan, 1.0, True),
        (np.ones(2), np.ones(2), False),
        (np.zeros(2), np.ones(2), True),
        (np.ones(1), np.ones(2), True),
    ],
)
def test_a_worse_result_is_a_problem(ours, theirs, is_problem):
    record = compare(Outcome({"fit": 1}, ours), {"peer": Outcome({"fit": 2}, theirs)}, 0.01)
    assert bool(record["problems"]) == is_problem


def test_tables_take_the_latest_record_and_allow_5_ms_on_small_data(tmp_path):
    def line(column, ours, clock="wall"):
        record = compare(Outcome({"fit": ours}), {"peer": Outcome({"fit": 0.002})}, 0)
        case = {"name": "PCA", "column": column, "shape": [9, 3], "clock": clock, "machine": ""}
        return json.dumps(record | case)

    lines = [line("path", 1), line("path", 0.004), line("small", 0.004), line("path", 0.001, "cpu")]
    (tmp_path / "results").write_text("\n".join(lines))
    text = tables.markdown(tables.read(tmp_path / "results", "wall"))
    assert "| PCA | 0.50 |  | **0.50** |" in text
    assert "| 0.50 | PCA | path | fit | 9 x 3 | 4.0 | 2.0 | peer |" in text
    assert "| PCA | small |" not in text


def test_a_job_that_raises_hangs_or_dies_is_recorded_and_the_next_runs():
    worker = Worker(limit=60)
    try:
        assert worker.run(int, "x").failure.startswith("ValueError: invalid literal")
        assert worker.run(os._exit, 1).failure == "the process died"
        assert worker.run(abs, -1) == 1
        worker.limit = 0.01
        assert worker.run(signal.pause).failure == "cut off after 0.01 s"
    finally:
        worker.close()
