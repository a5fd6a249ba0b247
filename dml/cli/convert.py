"""`dml convert`"""

from typing import Any

import click

import dml
from dml.cli.info import describe_matrix
from dml.cli.jobs import is_table
from dml.cli.options import input_options, overwrite_option, prints_result, run_options


def _two_lengths(text: str) -> list[int]:
    try:
        rows, columns = map(int, text.replace("x", ",").split(","))
    except ValueError:
        raise ValueError(f"{text!r} is not like 10000,500.") from None
    return [rows, columns]


@click.command()
@click.argument("source", metavar="INPUT")
@click.option("-o", "--output", metavar="OUTPUT", required=True, help="Path or URL to write.")
@overwrite_option
@click.option("--target", metavar="COLUMN", help="A table's column to keep apart from X, as OUTPUT/y.")
@click.option(
    "--dtype", type=click.Choice(["float32", "float64"]), help="[default: the input's; float64 for text]"
)
@click.option(
    "--chunks",
    metavar="ROWS,COLUMNS",
    type=_two_lengths,
    help="-1 spans a side. [default: about 8 MB a chunk]",
)
@input_options
@run_options
@prints_result
def convert(source: str, output: str, opening: dict[str, Any], **options: Any) -> dict[str, Any]:
    """Convert a file to Zarr, or rechunk Zarr.

    INPUT is CSV or TSV (compressed too), Parquet, .npy, HDF5, .h5ad, Matrix Market or Zarr. Names are kept,
    and sparse data stays sparse, in AnnData's layout. An OUTPUT that ends in .parquet, .csv or .tsv becomes
    a table.
    """
    dml.convert(source, output, **options, **opening)
    if is_table(output):
        return {"shape": dml.open(source, **opening).shape, "output": output}
    target = {"target": f"{output.rstrip('/')}/y"} if options["target"] else {}
    return {**describe_matrix(output, {}), **target, "output": output}
