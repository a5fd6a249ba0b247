"""`dml demo`"""

import os
from contextlib import ExitStack
from typing import Any

import click

import dml
from dml.cli.jobs import check_output, open_input, plan_fit
from dml.cli.options import dry_run_option, overwrite_option, prints_result, run_options
from dml.cli.pca import run_pca

_COMPONENTS = 5


@click.command()
@click.option("--samples", type=click.IntRange(100), default=200_000, show_default=True, help="Rows to make.")
@click.option("--features", type=click.IntRange(10), default=250, show_default=True, help="Columns to make.")
@click.option(
    "-o", "--output", metavar="FOLDER", help="Keep the store and the results here, as data.zarr and pca."
)
@overwrite_option
@dry_run_option
@run_options
@prints_result
def demo(samples: int, features: int, output: str | None, overwrite: bool, dry_run: bool) -> dict[str, Any]:
    """Make a Zarr store and run PCA on it.

    The data is drawn with known variances, which are shown beside those found. Nothing is kept without -o.
    """
    from dml.decomposition import PCA
    from dml.engine import settings
    from dml.io.example import example_matrix, planted_variances
    from dml.storage.fs.paths import FsPath
    from dml.storage.output.discarding import discard

    data, model = example_matrix(samples, features), PCA(_COMPONENTS)
    if output:
        for name in ("data.zarr", "pca"):
            check_output(f"{output}/{name}", overwrite, ())
    if dry_run:
        return plan_fit(model, dml.open(data))
    with ExitStack() as stack:
        folder = output
        if not folder:
            temporary = FsPath.parse(settings.scratch()) / f"dml-demo-{os.urandom(4).hex()}"
            stack.callback(discard, temporary)
            folder = str(temporary)
        click.echo(f"Making a {samples:,} x {features:,} matrix in {folder}/data.zarr", err=True)
        dml.write(data, f"{folder}/data.zarr", overwrite=overwrite)
        click.echo(f"Running: dml pca {folder}/data.zarr -k {_COMPONENTS} -o {folder}/pca", err=True)
        result = run_pca(model, *open_input(f"{folder}/data.zarr", {}), f"{folder}/pca", overwrite)
    for row, planted in zip(result["components"], planted_variances(features), strict=False):
        row["planted_variance"] = planted
    return {**result, "output": output} if output else result
