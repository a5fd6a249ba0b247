"""Measurements as a Markdown table, and as JSON."""

import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import psutil

from benchmarks.definitions import CORES, Benchmark
from benchmarks.runner import Row

LIBRARIES = ("dml-zarr", "numpy", "zarr", "dask", "scikit-learn")
COLUMNS = (
    "Side",
    "Data",
    "Time (s)",
    "Ratio",
    "Peak RSS (MB)",
    "Passes",
    "Error",
    "Threads",
    "Runs",
    "First run",
)


def machine() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    hardware = f"{CORES} {platform.machine()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB"
    return f"{hardware}; Python {platform.python_version()}, {libraries}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def markdown(benchmark: Benchmark, rows: Sequence[Row]) -> str:
    baseline = rows[0].summary()
    paragraphs = [
        f"### {benchmark.name}",
        f"{benchmark.about}. Ratio is time over that of `{rows[0].side}`.",
        table(COLUMNS, [_cells(row, baseline.seconds if baseline else None) for row in rows]),
        *(f"`{row.side}` FAILED: {row.failure}" for row in rows if row.failure),
    ]
    return "\n\n".join(paragraphs)


def _cells(row: Row, baseline: float | None) -> list[str]:
    cells = [row.side, "{:,} x {:,}".format(*row.shape) if row.shape else ""]
    run, first = row.summary(), row.first_run
    if run is None:
        return cells + [""] * (len(COLUMNS) - len(cells))
    return [
        *cells,
        f"{run.seconds:.3g}",
        f"{run.seconds / baseline:.2f}" if baseline else "",
        f"{run.peak_rss / 1e6:,.0f}",
        "" if run.passes is None else f"{run.passes:g}",
        "" if run.error is None else f"{run.error:.1e}",
        str(row.threads or ""),
        str(len(row.runs)),
        f"{first.seconds:.3g} s, {first.peak_rss / 1e6:,.0f} MB" if first else "",
    ]


def record(row: Row) -> dict[str, Any]:
    """Every run of a side, and their summary."""
    summary = row.summary()
    return asdict(row) | {"summary": asdict(summary) if summary else None}
