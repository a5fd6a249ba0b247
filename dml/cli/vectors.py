"""A matrix with its targets, groups and weights, for the commands that learn from them."""

import functools
from typing import Any, NamedTuple

import click

from dml.cli.jobs import open_input
from dml.cli.options import Command

# What the command line calls an argument of `fit`.
_OPTION_NAMES = {"sample_weight": "weights"}


class Data(NamedTuple):
    X: Any
    y: Any
    # The other vectors that were given, as arguments of `fit`.
    vectors: dict[str, Any]
    # The stores that the output must leave alone.
    inputs: set[str]
    # For the command's result: how each vector was matched, and how many rows were left out.
    facts: dict[str, Any]


def target_options(command: Command) -> Command:
    """The command gets `target`: the path of Y, or of a column, or None; and `drop_unlabelled`."""

    @click.argument("target", metavar="[Y]", required=False)
    @click.option(
        "--target", "column", metavar="COLUMN", help="The column to learn: of Y or, without Y, of X."
    )
    @click.option("--drop-unlabelled", is_flag=True, help="Leave out rows whose target is absent or missing.")
    @functools.wraps(command)
    def run(target: str | None, column: str | None, **options: Any) -> Any:
        if column is not None:
            format = None if target else options.get("format") or options.get("opening", {}).get("format")
            target = _column_path((target or options["source"]).rstrip("/"), column, format)
        if target is None and options["drop_unlabelled"]:
            raise click.UsageError("--drop-unlabelled needs Y or --target.")
        return command(target=target, **options)

    return run


def _column_path(holder: str, column: str, format: str | None) -> str:
    """In a table, or in AnnData's `obs`."""
    from dml.storage.files.data_file import first_file
    from dml.storage.fs.paths import inside

    file = first_file(holder, format=format)
    return inside(holder, column if file and file.is_table else f"obs/{column}")


def open_with_vectors(
    source: str,
    opening: dict[str, Any],
    target: str | None,
    drop_unlabelled: bool = False,
    **paths: str | None,
) -> Data:
    """A vector that is a column of the table `source` is left out of the matrix."""
    from dml.base.alignment import align
    from dml.engine.rows.long_vectors import is_long
    from dml.storage.files.data_file import first_file

    given = {name: path for name, path in {"Y": target, **paths}.items() if path is not None}
    format = opening.get("format")
    table = first_file(source, format=format)
    files = (
        first_file(path, format=format if path.startswith(f"{source}/") else None) for path in given.values()
    )
    if table and table.is_table and (own := [f.member for f in files if f and f.member and f.is_same(table)]):
        if opening.get("transpose"):
            raise click.UsageError(
                "With --transpose, a column of X is a sample. Give the targets in another file."
            )
        opening = opening | {"drop": (*opening.get("drop", ()), *own)}
    matrix, inputs = open_input(source, opening)
    inputs |= set(given.values())
    if given and not drop_unlabelled and is_long(matrix) and matrix.row_names is None:
        ways = {_OPTION_NAMES.get(name, name): "position" for name in given}
        vectors = _by_rows(matrix, given)
        return Data(matrix, vectors.pop("Y", None), vectors, inputs, {"matched_by": ways})
    aligned = {name: align(path, name, matrix) for name, path in given.items()}
    ways = {
        _OPTION_NAMES.get(name, name): "name" if it.by_name else "position" for name, it in aligned.items()
    }
    facts: dict[str, Any] = {"matched_by": ways} if ways else {}
    kept = None
    if drop_unlabelled:
        kept = ~aligned["Y"].missing
        if not kept.any():
            raise ValueError(
                f"None of the {len(kept):,} rows of X has a target in {aligned['Y'].vector.place}."
            )
        facts["unlabelled_rows_dropped"] = int((~kept).sum())
    vectors = _completed(aligned, kept)
    if kept is not None and not kept.all():
        matrix, vectors = matrix[kept], {name: values[kept] for name, values in vectors.items()}
    return Data(matrix, vectors.pop("Y", None), vectors, inputs, facts)


def _by_rows(matrix: Any, paths: dict[str, str]) -> dict[str, Any]:
    """As `_completed`, but what is long stays lazy."""
    from dml.base.alignment import row_vector
    from dml.base.inputs import weighted
    from dml.storage.row_vectors import column_of

    target, weights = weighted(paths.get("Y"), paths.get("sample_weight"), matrix)
    given = paths | {"Y": target, "sample_weight": weights}
    vectors = {name: row_vector(given[name], name, matrix) for name in paths}
    return {
        name: column_of(found, 0) if found.shape[1:] == (1,) else found for name, found in vectors.items()
    }


def _completed(aligned: dict[str, Any], kept: Any) -> dict[str, Any]:
    """Only the `kept` rows, if that mask is given, need values, and one of weight zero needs no target."""

    def values(name: str, needed: Any) -> Any:
        found = aligned[name].complete(name, needed)
        return found[:, 0] if found.shape[1:] == (1,) else found

    vectors = {name: values(name, kept) for name in aligned if name != "Y"}
    if kept is None and (weights := vectors.get("sample_weight")) is not None and weights.ndim == 1:
        kept = weights != 0
    return vectors | ({"Y": values("Y", kept)} if "Y" in aligned else {})
