"""`dml embed`"""

import math
from dataclasses import asdict
from typing import Any

import click

import dml
from dml.cli.jobs import check_output, open_input, output_names, plan_fit
from dml.cli.options import input_options, output_options, prints_result, run_options

_METHODS = {"classical": "ClassicalMDS", "mds": "MDS", "isomap": "Isomap"}
_RESULTS = ("eigenvalues_", "stress_", "n_iter_", "n_connected_components_")


@click.command()
@click.argument("source", metavar="INPUT")
@click.option("--method", type=click.Choice(list(_METHODS)), default="classical", show_default=True)
@click.option("-k", "--components", "n_components", metavar="K", type=click.IntRange(1), help="[default: 2]")
@click.option(
    "--distances", is_flag=True, help="INPUT holds distances: a square table, or a condensed column."
)
@click.option("--metric", metavar="NAME", help="Between rows, such as cosine. [default: euclidean]")
@click.option("--neighbors", "n_neighbors", type=click.IntRange(1), help="For isomap. [default: 5]")
@click.option("--non-metric", is_flag=True, help="For mds: fit only the order of the distances.")
@click.option(
    "--landmarks",
    "n_landmarks",
    type=click.IntRange(2),
    help="Embed this many rows, and place the rest. [default: as many as the fit needs]",
)
@click.option(
    "--seed", "random_state", type=click.IntRange(0, 2**32 - 1), help="Draws the landmarks. [default: 0]"
)
@output_options
@input_options
@run_options
@prints_result
def embed(
    source: str,
    opening: dict[str, Any],
    method: str,
    distances: bool,
    non_metric: bool,
    output: str,
    overwrite: bool,
    dry_run: bool,
    **parameters: Any,
) -> dict[str, Any]:
    """Coordinates that keep distances: MDS or Isomap.

    OUTPUT becomes a folder that holds model.zarr and scores.zarr. If it ends in .parquet, .csv or .tsv, it
    becomes a table of the scores alone.
    """
    given = {name: value for name, value in parameters.items() if value is not None}
    if "n_neighbors" in given and method != "isomap":
        raise click.UsageError("--neighbors goes with --method isomap.")
    if non_metric and method != "mds":
        raise click.UsageError("--non-metric goes with --method mds.")
    if distances and given.setdefault("metric", "precomputed") != "precomputed":
        raise click.UsageError("--metric is for features, and does not go with --distances.")

    from dml.io.manifest import SCORES
    from dml.io.results import publish_results
    from dml.io.writing import NamedArray

    model = getattr(dml.manifold, _METHODS[method])(**given, **({"metric_mds": False} if non_metric else {}))
    matrix, inputs = open_input(source, opening)
    if model.metric == "precomputed" and matrix.shape[1] == 1:
        matrix = _from_condensed(matrix)
    elif "metric" not in given and _names_match(matrix):
        raise click.UsageError(
            "The rows and columns of INPUT have the same names. Add --distances if it holds distances, "
            "or --metric euclidean if it holds features."
        )
    if dry_run:
        check_output(output, overwrite, inputs)
        return plan_fit(model, matrix)
    with publish_results(output, "embed", overwrite=overwrite, inputs=inputs, main=SCORES) as results:
        points = model.fit_transform(matrix)
        results.add_model(model)
        names = matrix.row_names
        if names is None and model.metric == "precomputed":
            names = matrix.feature_names
        results.add_array(SCORES, NamedArray(points, output_names(model), names))
    found = {name.rstrip("_"): getattr(model, name) for name in _RESULTS if hasattr(model, name)}
    return {
        "model": _METHODS[method],
        "shape": matrix.shape,
        "landmarks": len(model.landmark_indices_),
        **{name: value.tolist() if hasattr(value, "tolist") else value for name, value in found.items()},
        "report": asdict(model.report_),
        "output": output,
    }


def _names_match(matrix: Any) -> bool:
    if matrix.shape[0] != matrix.shape[1] or matrix.row_names is None or matrix.feature_names is None:
        return False
    return set(matrix.row_names) == set(matrix.feature_names)


def _from_condensed(column: Any) -> Any:
    """The square table, in memory, of one distance a pair in the order of R's `dist` and SciPy's `pdist`."""
    from scipy.spatial.distance import squareform

    from dml.engine.budget import Budget
    from dml.engine.drive import in_memory

    pairs = column.shape[0]
    size = (1 + math.isqrt(1 + 8 * pairs)) // 2
    if math.comb(size, 2) != pairs:
        raise ValueError(f"One column of distances must have n (n - 1) / 2 rows, for n items, not {pairs:,}.")
    Budget.here().require(4 * column.form.nbytes, "A condensed column, unlike a square table of distances,")
    return dml.open(squareform(in_memory(column).ravel()))
