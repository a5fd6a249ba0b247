"""`dml transform`"""

from typing import Any

import click

import dml
from dml.cli.jobs import check_output, open_input, write_transformed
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
    column names.
    """
    from dml.io.models.save_load import model_folder
    from dml.storage.output.publish import publish

    estimator = dml.load(model)
    name = type(estimator).__name__
    if not hasattr(estimator, "transform"):
        raise TypeError(f"{model} holds a {name}, which does not transform.")
    matrix, inputs = open_input(source, opening)
    inputs.add(str(model_folder(model)))
    result = {"model": name, "shape": matrix.shape}
    if dry_run:
        check_output(output, overwrite, inputs)
        return {**result, "output_shape": estimator.transform(matrix).shape}
    with publish(output, overwrite=overwrite, inputs=inputs) as draft:
        shape = write_transformed(draft, estimator, matrix)
    return {**result, "output_shape": shape, "output": output}
