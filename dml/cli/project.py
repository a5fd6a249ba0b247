"""`dml project`"""

from dataclasses import asdict
from typing import Any

import click

from dml.cli.jobs import check_output, open_input, plan_fit, transformed
from dml.cli.options import input_options, output_options, prints_result, run_options


@click.command()
@click.argument("source", metavar="INPUT")
@click.option(
    "-k",
    "--components",
    "n_components",
    metavar="K",
    type=click.IntRange(1),
    help="How many columns to give. [default: as many as --eps needs]",
)
@click.option(
    "--eps",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="The relative change allowed in squared distances. [default: 0.1]",
)
@click.option(
    "--method", type=click.Choice(["sparse", "gaussian", "orthogonal"]), default="sparse", show_default=True
)
@click.option("--verify", is_flag=True, help="Draw again until --eps holds on sampled pairs; one more pass.")
@click.option("--seed", "random_state", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@output_options
@input_options
@run_options
@prints_result
def project(
    source: str,
    opening: dict[str, Any],
    method: str,
    output: str,
    overwrite: bool,
    dry_run: bool,
    **parameters: Any,
) -> dict[str, Any]:
    """Random projection of a matrix.

    OUTPUT becomes a folder that holds model.zarr and scores.zarr. If it ends in .parquet, .csv or .tsv, it
    becomes a table of the scores alone.
    """
    from dml import random_projection
    from dml.io.manifest import SCORES
    from dml.io.results import publish_results

    if parameters["n_components"] and parameters["eps"] and not parameters["verify"]:
        raise click.UsageError("With -k, --eps has no effect unless you add --verify.")
    given = {name: value for name, value in parameters.items() if value is not None}
    if method == "sparse":
        given["dense_output"] = True
    model = getattr(random_projection, f"{method.title()}RandomProjection")(**given)
    matrix, inputs = open_input(source, opening)
    if dry_run:
        check_output(output, overwrite, inputs)
        return plan_fit(model, matrix)
    with publish_results(output, "project", overwrite=overwrite, inputs=inputs, main=SCORES) as results:
        results.add_model(model.fit(matrix))
        results.add_array(SCORES, scores := transformed(model, matrix))
    checked = {"distortion": asdict(model.distortion_), "draws": model.n_draws_} if model.verify else {}
    shapes = {"shape": matrix.shape, "output_shape": scores.shape}
    return {**shapes, "method": method, **checked, "output": output}
