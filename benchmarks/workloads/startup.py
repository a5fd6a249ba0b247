"""How long dml takes to start."""

import sys
from functools import partial

from benchmarks.definitions import Benchmark, Results, Side
from benchmarks.interfaces import DML_COMMAND
from benchmarks.meter import Meter
from benchmarks.stores import Store


def _run(command: list[str], store: Store, meter: Meter) -> Results:
    meter.run_command(command)
    return {}


BENCHMARKS = [
    Benchmark(
        "startup",
        "`import dml` and `dml --help`, from process start to exit, beside a bare interpreter",
        [
            Side("import", partial(_run, [sys.executable, "-c", "import dml"]), is_dml=True),
            Side("help", partial(_run, [DML_COMMAND, "--help"]), is_dml=True),
            Side("python", partial(_run, [sys.executable, "-c", ""])),
        ],
    )
]
