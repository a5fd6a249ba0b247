"""Options that several commands share."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

import click

from dml.cli.printing import show

Command: TypeAlias = Callable[..., Any]

_LOCAL_SCHEDULERS = ("threads", "synchronous")
_CONNECT_SECONDS = 10
_TABLE_OPTIONS = ("name_column", "drop", "header", "separator", "decimal", "encoding")


def with_options(command: Command, *options: Callable[[Command], Command]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def input_options(command: Command) -> Command:
    """The options of `dml.open`. The command gets those that were given as the mapping `opening`."""

    @functools.wraps(command)
    def run(**options: Any) -> Any:
        names = ("array", "rows", "transpose", "missing_value", "absent_chunks")
        table = {name: options.pop(name) for name in _TABLE_OPTIONS}
        given = {name: options.pop(name) for name in names}
        opening = {name: value for name, value in given.items() if value is not None and value is not False}
        opening |= {name: value for name, value in table.items() if value not in (None, ())}
        if opening.get("name_column") == "":
            opening["name_column"] = False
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
            help="Whether a chunk that is not stored reads as the fill value. [default: auto]",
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
    def run(scheduler: str | None, memory_limit: int | None, scratch: str | None, **options: Any) -> Any:
        with _running_on(scheduler, memory_limit, scratch):
            return command(**options)

    return with_options(
        run,
        click.option(
            "--scheduler",
            metavar="WHERE",
            help="A Dask address or scheduler file, 'threads' or 'synchronous'. [default: threads]",
        ),
        click.option(
            "--memory-limit",
            metavar="SIZE",
            type=_size,
            help="Working memory per process, such as 2GB. [default: a share of what there is]",
        ),
        click.option(
            "--scratch", metavar="FOLDER", help="Path or URL for temporary data; workers must see it."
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


@contextmanager
def _running_on(scheduler: str | None, memory_limit: int | None, scratch: str | None) -> Iterator[None]:
    import dask.config

    if scratch and "://" not in scratch:
        scratch = os.path.abspath(os.path.expanduser(scratch))
    settings = {
        "dml.memory-limit": memory_limit,
        "dml.scratch": scratch,
        "scheduler": scheduler if scheduler in _LOCAL_SCHEDULERS else None,
    }
    with ExitStack() as stack:
        stack.enter_context(dask.config.set({key: value for key, value in settings.items() if value}))
        if scheduler is not None and scheduler not in _LOCAL_SCHEDULERS:
            stack.enter_context(_connect(scheduler))
        yield


def _connect(scheduler: str) -> Any:
    from distributed import Client

    if os.path.isfile(scheduler):
        return Client(scheduler_file=scheduler, timeout=_CONNECT_SECONDS)
    if ":" not in scheduler:
        raise click.BadParameter(
            f"{scheduler!r} is not an address (tcp://HOST:PORT), a file, 'threads' or 'synchronous'.",
            param_hint="'--scheduler'",
        )
    return Client(scheduler, timeout=_CONNECT_SECONDS)
