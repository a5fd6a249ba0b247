"""`dml transform`"""

from typing import Any

import click

import dml
from dml.cli.jobs import open_for_model, transformed, write_result
from dml.cli.options import input_options, output_options, prints_result, run_options


@click.command()
@click.argument("model")
@click.argument("source", metavar="INPUT")
@output_options
@input_options
@run_options
@prints_result
def transform(
    model: str, source: str, opening: dict[str, Any], output: str, overwrite: bool, dry_run: bool
) -> dict[str, Any]:
    """Apply a fitted model to a matrix.

    MODEL is the output of `dml pca`, or of dml.save in Python. OUTPUT becomes a Zarr store with row and
    column names, or a table if it ends in .parquet, .csv or .tsv.
    """
    estimator = dml.load(model)
    name = type(estimator).__name__
    if not hasattr(estimator, "transform"):
        raise TypeError(f"{model} holds a {name}, which does not transform.")
    matrix, inputs = open_for_model(model, estimator, source, opening)
    written = write_result(transformed(estimator, matrix), output, overwrite, dry_run, inputs)
    return {"model": name, "shape": matrix.shape, **written}
