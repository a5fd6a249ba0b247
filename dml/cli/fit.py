"""`dml fit`, and what `dml cv` shares with it."""

from dataclasses import asdict
from typing import Any, NamedTuple

import click

import dml
from dml.cli.estimators import build_model
from dml.cli.jobs import check_output, open_input
from dml.cli.options import Command, input_options, output_options, prints_result, run_options, with_options


def model_arguments(command: Command) -> Command:
    """The command gets `model`, `source`, `target`, `settings` and `weights`."""
    return with_options(
        command,
        click.argument("model"),
        click.argument("source", metavar="X"),
        click.argument("target", metavar="[Y]", required=False),
        click.option("--set", "settings", metavar="NAME=VALUE", multiple=True, help="A parameter of MODEL."),
        click.option("--weights", metavar="PATH", help="A Zarr array with a weight for each row."),
    )


class Data(NamedTuple):
    X: Any
    y: Any
    # The other vectors that were given, as arguments of `fit`.
    vectors: dict[str, Any]
    # The stores that the output must leave alone.
    inputs: set[str]


def open_data(
    model: Any, source: str, opening: dict[str, Any], target: str | None, **paths: str | None
) -> Data:
    from sklearn.utils import get_tags

    from dml.base.targets import read_vector

    if target is None and get_tags(model).target_tags.required:
        raise click.UsageError("Missing argument 'Y': this model learns from targets.")
    matrix, inputs = open_input(source, opening)
    vectors = {}
    for name, path in {"Y": target, **paths}.items():
        if path is not None:
            values = read_vector(path, name, matrix.shape[0])
            vectors[name] = values[:, 0] if values.shape[1:] == (1,) else values
            inputs.add(path)
    return Data(matrix, vectors.pop("Y", None), vectors, inputs)


def dry_run_result(model: Any, data: Data, output: str | None, overwrite: bool) -> dict[str, Any]:
    check_output(output, overwrite, data.inputs)
    return {"shape": data.X.shape, **asdict(dml.plan(model, data.X, data.y))}


@click.command()
@model_arguments
@output_options
@input_options
@run_options
@prints_result
def fit(
    model: str,
    source: str,
    target: str | None,
    settings: tuple[str, ...],
    weights: str | None,
    opening: dict[str, Any],
    output: str,
    overwrite: bool,
    dry_run: bool,
) -> dict[str, Any]:
    """Fit any estimator.

    MODEL is a name such as Ridge, or names with commas for a pipeline: StandardScaler,PCA,Ridge, whose
    parameters are like pca__n_components. Y is a Zarr array of numbers or labels. OUTPUT becomes a folder
    that holds model.zarr.
    """
    estimator = build_model(model, settings)

    from dml.io.models import FlatModel
    from dml.io.results import MODEL, publish_results

    data = open_data(estimator, source, opening, target, sample_weight=weights)
    if dry_run:
        return dry_run_result(estimator, data, output, overwrite)
    with publish_results(output, "fit", overwrite=overwrite, inputs=data.inputs) as results:
        estimator.fit(data.X, data.y, **data.vectors)
        FlatModel(estimator).write(results.add_store(MODEL))
    name = type(estimator).__name__
    return {"model": name, "shape": data.X.shape, "report": asdict(estimator.report_), "output": output}
