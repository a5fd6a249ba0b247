"""A matrix with its targets, groups and weights, for the commands that learn from them."""

import functools
from typing import Any, NamedTuple

import click

from dml.cli.jobs import open_input
from dml.cli.options import Command


class Data(NamedTuple):
    X: Any
    y: Any
    # The other vectors that were given, as arguments of `fit`.
    vectors: dict[str, Any]
    # The stores that the output must leave alone.
    inputs: set[str]


def target_options(command: Command) -> Command:
    """The command gets `target`: the path of Y, or of a column, or None."""

    @click.argument("target", metavar="[Y]", required=False)
    @click.option(
        "--target", "column", metavar="COLUMN", help="The column to learn: of Y or, without Y, of X."
    )
    @functools.wraps(command)
    def run(target: str | None, column: str | None, **options: Any) -> Any:
        if column is not None:
            target = _column_path((target or options["source"]).rstrip("/"), column)
        return command(target=target, **options)

    return run


def _column_path(holder: str, column: str) -> str:
    """In a table, or in AnnData's `obs`."""
    from dml.storage.files.data_file import find_file
    from dml.storage.fs.paths import inside

    file = find_file(holder)
    return inside(holder, column if file and file.is_table else f"obs/{column}")


def open_with_vectors(source: str, opening: dict[str, Any], target: str | None, **paths: str | None) -> Data:
    """A vector that is a column of the table `source` is left out of the matrix."""
    from dml.base.alignment import read_vector
    from dml.storage.files.data_file import find_file

    given = {name: path for name, path in {"Y": target, **paths}.items() if path is not None}
    table, files = find_file(source), map(find_file, given.values())
    if table and table.is_table and (own := [f.member for f in files if f and f.member and f.is_same(table)]):
        if opening.get("transpose"):
            raise click.UsageError(
                "With --transpose, a column of X is a sample. Give the targets in another file."
            )
        opening = opening | {"drop": (*opening.get("drop", ()), *own)}
    matrix, inputs = open_input(source, opening)
    vectors = {}
    for name, path in given.items():
        values = read_vector(path, name, matrix)
        vectors[name] = values[:, 0] if values.shape[1:] == (1,) else values
    return Data(matrix, vectors.pop("Y", None), vectors, inputs | set(given.values()))
