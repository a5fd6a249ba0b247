"""The command: `python -m benchmarks.sweep`."""

import json
import os
import signal
import time
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path

import click

from benchmarks.__main__ import POSITIVE, data_dir_option, scale_option
from benchmarks.definitions import Threads
from benchmarks.process import clean_environment
from benchmarks.report import machine
from benchmarks.sweep import tables, timing
from benchmarks.sweep.cases import Sweep, all_cases
from benchmarks.sweep.inputs import INPUTS, INTERFACES
from benchmarks.sweep.worker import Worker

_GROUPS = {"interfaces": list(INTERFACES), "inputs": list(INPUTS)}


def _choose(patterns: tuple[str, ...], labels: str) -> list[tuple[str, str]]:
    columns = [column for label in labels.split(",") for column in _GROUPS.get(label, [label])]
    if unknown := set(columns).difference(INTERFACES, INPUTS):
        raise click.UsageError(
            f"no case named {min(unknown)!r}; choose from {', '.join(INTERFACES | INPUTS)}"
        )
    cases, names = all_cases(), set()
    for pattern in patterns or ["*"]:
        if not (matches := {name for name, _ in cases if fnmatchcase(name, pattern)}):
            raise click.UsageError(f"no estimator or command matches {pattern!r}")
        names |= matches
    return [(name, column) for name, column in cases if name in names and column in columns]


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1)
@click.option("--cases", metavar="NAME,...", default=",".join(_GROUPS), help="Columns of the grids to run.")
@click.option(
    "--results",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The JSON-lines file to append to.  [default: sweep.jsonl in the data folder]",
)
@click.option("--table", is_flag=True, help="Print the results so far as Markdown, and run nothing.")
@click.option("--cpu-time", is_flag=True, help="Take process time on one core, and leave the cluster out.")
@click.option("--limit", type=POSITIVE, default=30.0, help="Seconds after which a side is cut off.")
@scale_option
@data_dir_option
def main(
    names: tuple[str, ...],
    cases: str,
    results: Path | None,
    table: bool,
    cpu_time: bool,
    limit: float,
    scale: float,
    data_dir: Path,
) -> None:
    """Time estimators and commands beside their peers. NAMES are patterns such as 'Lasso*' or 'dml *'."""
    chosen, data_dir = _choose(names, cases), data_dir.expanduser().resolve()
    results, clock_name = results or data_dir / "sweep.jsonl", "cpu" if cpu_time else "wall"
    if table:
        if not results.exists():
            raise click.UsageError(f"there are no results in {results}")
        records = tables.read(results, clock_name)
        click.echo(tables.markdown({case: records[case] for case in chosen if case in records}))
        return
    variables = clean_environment(Threads(1, 1) if cpu_time else None)
    os.environ.clear()
    os.environ.update(variables)
    if cpu_time:
        # Every library then sizes its pools for one core.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        chosen = [case for case in chosen if case[1] != "cluster"]
    results.parent.mkdir(parents=True, exist_ok=True)
    start, setting = time.perf_counter(), {"clock": clock_name, "machine": machine()}
    with closing(Worker(limit)) as ours, closing(Worker(limit)) as theirs, results.open("a") as file:
        sweep = Sweep(ours, theirs, timing.cpu_time if cpu_time else time.perf_counter, data_dir, scale)
        for name, column in chosen:
            record = sweep.run(name, column) | setting
            print(json.dumps(record), file=file, flush=True)
            figures = " ".join([tables.cell(record), *record["problems"]])
            click.echo(f"{time.perf_counter() - start:4.0f} s  {name}, {column}: {figures}", err=True)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main()
