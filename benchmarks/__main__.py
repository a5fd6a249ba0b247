"""The command: `python -m benchmarks`."""

import json
import signal
from fnmatch import fnmatchcase
from pathlib import Path

import click

from benchmarks import report
from benchmarks.definitions import Benchmark
from benchmarks.runner import Settings, run_benchmark
from benchmarks.workloads import discover

POSITIVE = click.FloatRange(min=0, min_open=True)
scale_option = click.option(
    "--scale", type=POSITIVE, default=1.0, help="Multiply the long side of the data by this."
)
data_dir_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="DML_BENCHMARK_DATA",
    show_envvar=True,
    default="~/.cache/dml/benchmarks",
    help="Where stores are generated and kept.",
)


def _choose(patterns: tuple[str, ...]) -> list[Benchmark]:
    known, chosen = discover(), {}
    for pattern in patterns or ["*"]:
        matches = {name: benchmark for name, benchmark in known.items() if fnmatchcase(name, pattern)}
        if not matches:
            raise click.UsageError(f"no workload matches {pattern!r}; see --list")
        chosen |= matches
    return list(chosen.values())


@click.command(context_settings={"show_default": True})
@click.argument("workloads", nargs=-1)
@click.option(
    "--list", "list_only", is_flag=True, help="Show the workloads and their sides, and run nothing."
)
@click.option("--sides", metavar="NAME,...", help="Run these sides only.")
@click.option("--repeats", type=click.IntRange(min=1), default=3, help="Timed runs of each side.")
@click.option("--slow-seconds", type=POSITIVE, default=60.0, help="A peer slower than this is not repeated.")
@scale_option
@data_dir_option
@click.option("--quick", is_flag=True, help="Skip the search for peers' best threads, and dml's first run.")
@click.option("--json", "as_json", is_flag=True, help="Print every run as JSON in place of the tables.")
def main(
    workloads: tuple[str, ...],
    list_only: bool,
    sides: str | None,
    repeats: int,
    slow_seconds: float,
    scale: float,
    data_dir: Path,
    quick: bool,
    as_json: bool,
) -> None:
    """Time dml beside its peers. WORKLOADS are names or patterns such as 'pca-tall*'; the default is all."""
    benchmarks = _choose(workloads)
    if list_only:
        for benchmark in benchmarks:
            names = ", ".join(side.name for side in benchmark.sides)
            click.echo(f"{benchmark.name}\n    {benchmark.about}\n    Sides: {names}")
        return
    known_sides = {side.name for benchmark in benchmarks for side in benchmark.sides}
    wanted = set(sides.split(",")) if sides else known_sides
    if unknown := wanted - known_sides:
        raise click.UsageError(
            f"no side named {min(unknown)!r}; choose from {', '.join(sorted(known_sides))}"
        )

    settings = Settings(data_dir.expanduser().resolve(), repeats, scale, slow_seconds, quick)
    tables = {}
    for benchmark in benchmarks:
        if chosen := [side for side in benchmark.sides if side.name in wanted]:
            tables[benchmark.name] = run_benchmark(benchmark, chosen, settings)
            if not as_json:
                click.echo(report.markdown(benchmark, tables[benchmark.name]) + "\n")
    records = {name: [report.record(row) for row in rows] for name, rows in tables.items()}
    machine = report.machine()
    click.echo(json.dumps({"machine": machine, "benchmarks": records}, indent=2) if as_json else machine)
    if any(row.failure for rows in tables.values() for row in rows):
        raise SystemExit(1)


if __name__ == "__main__":
    # As with Ctrl-C, temporary stores are then deleted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main()
