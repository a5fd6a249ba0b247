"""The records as Markdown: grids of ratios, then the losses and the problems."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.report import table
from benchmarks.sweep.cases import Record, all_cases
from benchmarks.sweep.commands import COMMANDS
from benchmarks.sweep.estimators import ESTIMATORS
from benchmarks.sweep.inputs import COMMAND_SIZES, INPUTS, INTERFACES

SMALL_ALLOWANCE = 0.005
Records = dict[tuple[str, str], Record]


def read(path: Path, clock: str) -> Records:
    """The latest record of each case that was timed by this clock."""
    records, cases = map(json.loads, path.read_text().splitlines()), set(all_cases())
    latest = {(each["name"], each["column"]): each for each in records if each["clock"] == clock}
    return {case: record for case, record in latest.items() if case in cases}


def _ratios(record: Record) -> dict[str, float]:
    """The peer's time over dml's, by step."""
    return {step: times["peer"] / times["dml"] for step, times in record["steps"].items() if "peer" in times}


def _delay(record: Record, step: str) -> float:
    return record["steps"][step]["dml"] - record["steps"][step]["peer"]


def _is_loss(record: Record, step: str) -> bool:
    is_small = record["column"] == "small" and record["name"] in ESTIMATORS
    return _delay(record, step) > (SMALL_ALLOWANCE if is_small else 0)


def cell(record: Record | None) -> str:
    if record is None:
        return ""
    figures = []
    for step, ratio in _ratios(record).items():
        figure = f"{ratio:.2f}" if ratio < 1 else f"{ratio:.1f}" if ratio < 10 else f"{ratio:.0f}"
        figures.append(f"**{figure}**" if _is_loss(record, step) else figure)
    return " / ".join(figures) + " !" * bool(record["problems"])


def _grid(records: Records, names: Iterable[str], columns: Sequence[str]) -> str:
    rows = [[name, *(cell(records.get((name, column))) for column in columns)] for name in names]
    return table(["", *columns], [row for row in rows if any(row[1:])])


def _losses(records: Records, slight: bool) -> str:
    steps = [(ratio, step, record) for record in records.values() for step, ratio in _ratios(record).items()]
    rows = [
        [
            *(f"{ratio:.2f}", record["name"], record["column"], step, "{:,} x {:,}".format(*record["shape"])),
            *(f"{1e3 * record['steps'][step][side]:,.1f}" for side in ("dml", "peer")),
            record["steps"][step]["by"],
            "" if record["gap"] is None else f"{record['gap']:.1g}",
        ]
        for ratio, step, record in sorted(steps, key=lambda each: each[0])
        if _is_loss(record, step) and (_delay(record, step) <= SMALL_ALLOWANCE) == slight
    ]
    return table(
        ["Ratio", "Name", "Case", "Step", "Data", "dml (ms)", "Peer (ms)", "Peer", "Quality gap"], rows
    )


def markdown(records: Records) -> str:
    problems = [[*case, problem] for case, record in records.items() for problem in record["problems"]]
    sections = {
        "Interfaces": _grid(records, ESTIMATORS, list(INTERFACES)),
        "Inputs": _grid(records, ESTIMATORS, list(INPUTS)),
        "Commands": _grid(records, COMMANDS, list(COMMAND_SIZES)),
        "Losses": _losses(records, slight=False),
        f"Losses of at most {1e3 * SMALL_ALLOWANCE:g} ms": _losses(records, slight=True),
        "Problems": table(["Name", "Case", "Problem"], problems),
    }
    key = (
        "Each cell is the peer's time over dml's, for fit / predict or transform. Losses are bold; on small "
        f"data an estimator may be {1e3 * SMALL_ALLOWANCE:g} ms slower. For ! see Problems."
    )
    machines = sorted({record["machine"] for record in records.values()})
    return "\n\n".join([key, *(f"### {title}\n\n{text}" for title, text in sections.items()), *machines])
