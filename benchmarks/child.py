"""One run of one side: `python -m benchmarks.child BENCHMARK SIDE STORE OUTBOX`."""

import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.meter import Meter
from benchmarks.stores import Store
from benchmarks.workloads import discover

FIGURES, RESULTS = "figures.json", "results.npz"


def main(benchmark: str, side_name: str, store: str, outbox: str) -> None:
    side = next(side for side in discover()[benchmark].sides if side.name == side_name)
    meter = Meter(Path(outbox, "scratch"))
    meter.scratch.mkdir()
    np.savez(Path(outbox, RESULTS), **side.run(Store(Path(store)), meter))
    figures = {name: getattr(meter, name) for name in ("seconds", "peak_rss", "bytes_read", "passes")}
    Path(outbox, FIGURES).write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
