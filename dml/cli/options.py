"""Options that several commands share."""

import functools
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import click

import dml
from dml.cli.printing import show

Command: TypeAlias = Callable[..., Any]

_LOCAL_SCHEDULERS = ("threads", "synchronous")
# Each sets the key of the same name under `dml` in Dask's configuration.
_SETTINGS = ("memory_limit", "scratch", "checkpoint")
_PLACE_OPTIONS = ("scheduler", "cluster", "workers", "worker_cores", "worker_memory", "cluster_option")
# The starts of the cluster options that add up when repeated.
_LIST_OPTIONS = ("job_extra_", "job_directives_", "job_script_", "worker_extra_")
_TABLE_OPTIONS = (
    "name_column",
    "drop",
    "header",
    "separator",
    "decimal",
    "encoding",
    "skip_lines",
    "comment",
    "empty_rows",
    "format",
)
_TENX_OPTIONS = ("feature_types", "genome")


def with_options(command: Command, *options: Callable[[Command], Command]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def input_options(command: Command) -> Command:
    """The options of `dml.open`. The command gets those that were given as the mapping `opening`."""

    @functools.wraps(command)
    def run(**options: Any) -> Any:
        import dask.config

        names = ("array", "rows", "transpose", "missing_value", "absent_chunks")
        table = {name: options.pop(name) for name in (*_TABLE_OPTIONS, *_TENX_OPTIONS)}
        given = {name: options.pop(name) for name in names}
        opening = {name: value for name, value in given.items() if value is not None and value is not False}
        opening |= {name: value for name, value in table.items() if value not in (None, ())}
        if opening.get("name_column") == "":
            opening["name_column"] = False
        # As settings, these also reach the target, weights and groups.
        rules = {"dml.absent-chunks": given["absent_chunks"], "dml.zero-fill": options.pop("zero_fill")}
        with dask.config.set({key: rule for key, rule in rules.items() if rule}):
            return command(opening=opening, **options)

    return with_options(
        run,
        click.option("--array", metavar="NAME", help="The member of a group to read."),
        click.option(
            "--rows",
            metavar="DIMENSION",
            type=_name_or_position,
            help="The dimension that holds the samples, by name or position. [default: the first]",
        ),
        click.option("--transpose", is_flag=True, help="Samples are stored as columns."),
        click.option("--missing-value", metavar="NUMBER", type=number, help="A value that means missing."),
        click.option(
            "--absent-chunks",
            type=click.Choice(["auto", "fill", "raise"]),
            help="Whether a chunk that any input lacks reads as the fill value. [default: auto]",
        ),
        click.option(
            "--zero-fill",
            type=click.Choice(["data", "missing"]),
            help="What zeros are in any Zarr v2 input whose fill value is 0, if dml asks.",
        ),
        click.option("--name-column", metavar="COLUMN", help="A table's column of row names; '' for none."),
        click.option(
            "--drop", metavar="COLUMN", multiple=True, help="A table's column to leave out; * is a wildcard."
        ),
        click.option("--header/--no-header", default=None, help="Whether a text table names its columns."),
        click.option(
            "--separator", metavar="CHARACTER", help="Between a text table's cells, or 'tab' or 'space'."
        ),
        click.option("--decimal", type=click.Choice([".", ","]), help="A text table's decimal mark."),
        click.option("--encoding", metavar="NAME", help="Of a text table, such as cp1252. [default: UTF-8]"),
        click.option("--skip-lines", metavar="COUNT", type=click.IntRange(0), help="At a text table's top."),
        click.option("--comment", metavar="TEXT", help="Skip a text table's lines that start with this."),
        click.option(
            "--empty-rows",
            type=click.Choice(["skip", "missing"]),
            help="Whether a text table's empty row is a gap or a sample.",
        ),
        click.option("--format", metavar="SUFFIX", help="Such as csv or parquet, if the name does not say."),
        click.option(
            "--feature-type",
            "feature_types",
            metavar="TYPE",
            multiple=True,
            help="Of 10x counts, such as 'Antibody Capture', or 'all'. [default: genes]",
        ),
        click.option("--genome", metavar="NAME", help="Of 10x counts that have several."),
    )


def output_options(command: Command) -> Command:
    """The command gets `output`, `overwrite` and `dry_run`."""

    @functools.wraps(command)
    def run(**options: Any) -> Any:
        if options["output"] is None and not options["dry_run"]:
            raise click.UsageError("Missing option '-o' / '--output'.", click.get_current_context())
        return command(**options)

    return with_options(
        run,
        click.option(
            "-o", "--output", metavar="OUTPUT", help="Path or URL to write. [required for a real run]"
        ),
        overwrite_option,
        dry_run_option,
    )


overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an earlier output.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the plan, and write nothing.")


def run_options(command: Command) -> Command:
    """Where the work runs and in how much memory. The command runs under these settings."""

    @functools.wraps(command)
    def run(**options: Any) -> Any:
        import dask.config

        settings = {f"dml.{name.replace('_', '-')}": options.pop(name) for name in _SETTINGS}
        place = {name: options.pop(name) for name in _PLACE_OPTIONS}
        given = {key: value for key, value in settings.items() if value}
        with dask.config.set(given), _keeping_checkpoints(), _running_on(**place):
            return command(**options)

    return with_options(
        run,
        click.option(
            "--scheduler",
            metavar="WHERE",
            help="A Dask address or scheduler file, 'threads' or 'synchronous'. "
            "[default: DASK_SCHEDULER_ADDRESS, or threads]",
        ),
        click.option(
            "--cluster",
            type=click.Choice(["local", "slurm", "srun", "mpi"]),
            help="Start workers for this command: here, as new Slurm jobs, in this Slurm job, or by mpiexec.",
        ),
        click.option("--workers", metavar="COUNT", type=click.IntRange(1), help="Processes of --cluster."),
        click.option("--worker-cores", metavar="COUNT", type=click.IntRange(1), help="Of each worker."),
        click.option("--worker-memory", metavar="SIZE", type=_size, help="Of each worker, such as 16GB."),
        click.option(
            "--cluster-option",
            metavar="NAME=VALUE",
            multiple=True,
            type=_cluster_option,
            help="Such as interface=ib0, queue=long or walltime=04:00:00.",
        ),
        click.option(
            "--memory-limit",
            metavar="SIZE",
            type=_size,
            help="Working memory per process, such as 2GB. [default: a share of what there is]",
        ),
        click.option(
            "--scratch",
            metavar="FOLDER",
            type=_folder,
            help="Path or URL for temporary data; workers must see it.",
        ),
        click.option(
            "--checkpoint",
            metavar="FOLDER",
            type=_folder,
            help="Path or URL where progress is kept, so that the same command resumes after a crash.",
        ),
    )


def prints_result(command: Command) -> Command:
    """Print the mapping that the command returns, as JSON if asked."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @functools.wraps(command)
    def run(as_json: bool, **options: Any) -> None:
        show(command(**options), as_json)

    return run


def number(text: str) -> int | float:
    """An integer where the text is one: it may be too large for a float, or mean a count and not a share."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    raise ValueError(f"{text!r} is not a number.")


def _name_or_position(text: str) -> str | int:
    return int(text) if text.removeprefix("-").isdecimal() else text


def _size(text: str) -> int:
    from dask.utils import parse_bytes

    try:
        size = parse_bytes(text)
    except (ValueError, OverflowError):
        size = 0
    if size <= 1:
        raise ValueError(f"{text!r} is not a size such as 500MB or 4GiB.")
    return size


def _folder(text: str) -> str:
    return os.path.abspath(os.path.expanduser(text)) if text and "://" not in text else text


def _cluster_option(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f"{text!r} is not NAME=VALUE.")
    return name.replace("-", "_"), value


def _keeping_checkpoints() -> AbstractContextManager[Any]:
    import dask.config

    if not dask.config.get("dml.checkpoint", None):
        return nullcontext()
    from dml.engine.checkpoint.scope import kept_until_done

    return kept_until_done()


def _running_on(
    scheduler: str | None,
    cluster: str | None,
    workers: int | None,
    worker_cores: int | None,
    worker_memory: int | None,
    cluster_option: tuple[tuple[str, str], ...],
) -> AbstractContextManager[Any]:
    import dask.config

    if cluster and scheduler is not None:
        raise click.UsageError("Give --cluster or --scheduler, not both.")
    if cluster:
        options: dict[str, Any] = {"workers": workers, "cores": worker_cores, "memory": worker_memory}
        given: dict[str, Any] = {}
        for name, value in cluster_option:
            given[name] = [*given.get(name, []), value] if name.startswith(_LIST_OPTIONS) else value
        if taken := sorted(given.keys() & {"kind", *options}):
            raise click.UsageError(f"{taken[0]!r} has an option of its own, and is no --cluster-option.")
        return dml.start_cluster(cluster, **options, **given)
    if workers or worker_cores or worker_memory or cluster_option:
        raise click.UsageError(
            "--workers, --worker-cores, --worker-memory and --cluster-option need --cluster."
        )
    if scheduler in _LOCAL_SCHEDULERS:
        return dask.config.set(scheduler=scheduler)
    if scheduler is None:
        if not (scheduler := dask.config.get("scheduler-address", None)):
            return nullcontext()
    elif ":" not in scheduler and not os.path.isfile(scheduler):
        raise click.BadParameter(
            f"{scheduler!r} is not an address (tcp://HOST:PORT), a file, 'threads' or 'synchronous'.",
            param_hint="'--scheduler'",
        )
    from dml.launch.connecting import connect

    return connect(scheduler)
