"""A line for each command, which is timed from start to exit beside its script in `scripts`."""

import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from benchmarks.interfaces import DML_COMMAND
from benchmarks.process import ROOT
from benchmarks.stores import Store, load
from benchmarks.sweep import scripts
from benchmarks.sweep.estimators import ESTIMATORS, LARGE, MEDIUM, PAIRS
from benchmarks.sweep.inputs import Shape
from benchmarks.sweep.timing import Clock, Outcome


@dataclass(frozen=True)
class Line:
    """`result` is what the two sides must agree on: "model" for the coefficients, or else the path in the
    output of an array, for its norm. `model` names an estimator to fit and save beforehand.
    """

    arguments: str
    result: str | None
    tolerance: float = 1e-3
    shape: Shape = LARGE
    model: str | None = None


_LINES = [
    Line("pca {X} -k 10 -o {output}", "scores.zarr"),
    Line("project {X} -k 32 -o {output}", "scores.zarr", 0.15),
    Line("embed {X} --method isomap --neighbors 10 -o {output}", "scores.zarr", shape=PAIRS),
    Line("fit Ridge {X} {y} -o {output}", "model"),
    Line("cv Ridge {X} {y} --grid alpha=1,100,10000 -o {output}", "model", shape=MEDIUM),
    Line("select {X} {y} -k 10 -o {output}", "model"),
    Line("predict {model} {X} -o {output}", "", model="Ridge"),
    Line("transform {model} {X} -o {output}", "", model="PCA"),
    Line("convert {csv} -o {output}", "", shape=MEDIUM),
    Line("info {X}", None),
    Line("demo --samples {rows} --features {columns} -o {output}", "pca/scores.zarr", 0.05),
]
COMMANDS = {f"dml {line.arguments.split()[0]}": line for line in _LINES}


def time_command(name: str, library: str, store: Store, clock: Clock) -> Outcome:
    line, csv = COMMANDS[name], store.folder / "X.csv"
    if "{csv}" in line.arguments and not csv.exists():
        _write_csv(load(store.X), csv)
    with tempfile.TemporaryDirectory(prefix="dml-sweep-") as scratch:
        model, output = Path(scratch, "model"), Path(scratch, "output")
        if line.model:
            _save(ESTIMATORS[line.model].build(library).fit(load(store.X), load(store.y)), library, model)
        if library == "dml":
            rows, columns = zarr.open_array(store.X, mode="r").shape
            places = {"X": store.X, "y": store.y, "csv": csv, "model": model, "output": output}
            words = [word.format(**places, rows=rows, columns=columns) for word in line.arguments.split()]
            command = [DML_COMMAND, *words]
        else:
            command = [sys.executable, "-m", scripts.__name__, name.split()[1], store.folder, model, output]
        start = clock()
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        seconds = clock() - start
        if done.returncode:
            return Outcome(failure=done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}")
        return Outcome({"run": seconds}, _figure(line.result, library, output))


def _write_csv(X: np.ndarray, path: Path) -> None:
    import pyarrow.csv

    draft = path.with_suffix(".partial")
    pyarrow.csv.write_csv(pyarrow.table({f"c{index}": column for index, column in enumerate(X.T)}), draft)
    draft.replace(path)


def _save(model: Any, library: str, path: Path) -> None:
    import dml

    if library == "dml":
        dml.save(model, path)
    else:
        path.write_bytes(pickle.dumps(model))


def _figure(result: str | None, library: str, output: Path) -> np.ndarray | None:
    import dml

    if result == "model":
        model = dml.load(output / "model.zarr") if library == "dml" else pickle.loads(output.read_bytes())
        return getattr(model, "best_estimator_", model).coef_
    if result is None:
        return None
    node = zarr.open(output / result, mode="r")
    return np.array([np.linalg.norm(np.asarray(node if isinstance(node, zarr.Array) else node["X"], "f8"))])
