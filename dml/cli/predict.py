"""`dml predict`"""

from typing import Any

import click

import dml
from dml.cli.jobs import check_output, open_input
from dml.cli.options import input_options, output_options, prints_result, run_options


@click.command()
@click.argument("model")
@click.argument("source", metavar="X")
@click.option("--probabilities", "--proba", "probabilities", is_flag=True, help="A column for each class.")
@output_options
@input_options
@run_options
@prints_result
def predict(
    model: str,
    source: str,
    probabilities: bool,
    opening: dict[str, Any],
    output: str,
    overwrite: bool,
    dry_run: bool,
) -> dict[str, Any]:
    """Predict with a fitted model, in one pass.

    MODEL is the output of `dml fit`, `dml cv` or `dml select`, or of dml.save in Python. OUTPUT becomes a
    Zarr store with the row names of X.
    """
    from dml.io.models.save_load import model_folder
    from dml.io.writing import NamedArray
    from dml.storage.output.publish import publish

    estimator = dml.load(model)
    name, method = type(estimator).__name__, "predict_proba" if probabilities else "predict"
    if not hasattr(estimator, method):
        hint = " Use `dml transform`." if hasattr(estimator, "transform") else ""
        raise TypeError(f"{model} holds a {name}, which has no {method}.{hint}")
    matrix, inputs = open_input(source, opening)
    inputs.add(str(model_folder(model)))
    columns = list(map(str, estimator.classes_)) if probabilities else None
    named = NamedArray(getattr(estimator, method)(matrix), columns, matrix.row_names)
    result = {"model": name, "shape": matrix.shape, "output_shape": named.shape}
    if dry_run:
        check_output(output, overwrite, inputs)
        return result
    with publish(output, overwrite=overwrite, inputs=inputs) as draft:
        named.write(draft)
    return {**result, "output": output}
