"""`dml.open`: anything that holds a matrix, as a lazy Matrix."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da

from dml.engine import settings
from dml.engine.matrix import Matrix
from dml.engine.passes.results import note_of
from dml.io.fields import Field, data_variable, is_netcdf, one_field, open_netcdf
from dml.io.files import check_whole, is_streamed, scratch_copy, table_options
from dml.io.objects import open_object, refuse_list_of_matrices
from dml.io.parts import open_matches, open_members
from dml.io.stores import is_zarr, open_array_file, open_dataset, open_zarr
from dml.storage.checks import check_not_empty, is_instance
from dml.storage.encoding import Encoding, markers
from dml.storage.files.data_file import find_file
from dml.storage.files.tables import TableOptions
from dml.storage.fs.patterns import matches_of
from dml.storage.naming.facts import Facts
from dml.storage.naming.names import given_names
from dml.storage.opening import Opening
from dml.storage.versions import FileVersion


def open(
    source: Any,
    *,
    array: str | list[str] | tuple[str, ...] | None = None,
    rows: int | str | None = None,
    transpose: bool = False,
    missing_value: float | Sequence[float] | None = None,
    feature_names: Sequence[str] | None = None,
    row_names: Sequence[str] | None = None,
    absent_chunks: str = "auto",
    storage_options: Mapping[str, Any] | None = None,
    **table: Any,
) -> Matrix:
    """Open data as a lazy matrix of shape (n_samples, n_features).

    Only metadata is read, except that a Dask collection with unknown chunk lengths is computed once
    to count them, and that a text, Parquet, Matrix Market or .h5ad file is converted once into scratch
    space. The caller's object is never changed.

    Parameters
    ----------
    source : path, URL or array
        A Zarr store (v2 or v3; a directory, zip file or URL), `zarr.Array`, `zarr.Group`, Dask array or
        data frame, `xarray.DataArray`, NumPy array, SciPy sparse matrix, pandas frame or `Matrix`.
        A vector is one column. An AnnData store gives cells by genes, and VCF Zarr gives dosages, samples
        by variants. A pattern such as "part-*.zarr" gives the rows of its matches, in natural order, as
        `dml.concat` stacks them; the options apply to each.
    array : str or list of str, optional
        The member of a Zarr group or `xarray.Dataset`, or an AnnData layer. Not needed for AnnData's `X`,
        or where there is only one. Several are put side by side, with columns named "member:name".
    rows : int or str, optional
        The position or name of the sample dimension; by default the first. The other dimensions are
        flattened in C order.
    transpose : bool
        Swap rows and columns, with their stored names.
    missing_value : number or list of numbers, optional
        Stored numbers to read as NaN. Integers of up to 16 bits become float32, and wider ones float64.
    feature_names, row_names : sequence of str, optional
        Names for the result's columns and rows, in place of any stored ones.
    absent_chunks : {"auto", "fill", "raise"}
        Whether a chunk that Zarr or HDF5 lacks holds the fill value or is an error. "auto" follows the
        setting `dml.absent-chunks`, and by default raises unless the fill value means missing.
    storage_options : dict, optional
        Passed to fsspec for a URL.
    name_column : str or False, optional
        A table's column of row names, or False for none. By default, one that plainly holds names;
        a column of numbers that may be identifiers is an error that asks for this option.
    drop : str or list of str, optional
        A table's columns to leave out, by name or by a pattern such as "call*".
    keep : list of str, optional
        The only columns of a table to read as features, in the file's order. Names that it lacks are ignored.
    header, separator, decimal, encoding : optional
        For a text table. The first three are found from its first lines, and the encoding is UTF-8.
    skip_lines : int
        How many lines to leave out at the top of a text table.
    comment : str, optional
        Leave out the lines that start with this. By default, those that start with "#" and are no rows.
    empty_rows : {"skip", "missing"}, optional
        Whether a row of empty cells is a gap or a sample. Needed only where rows have no names.
    format : str, optional
        The suffix that the file should have, such as "csv", "tsv", "txt" or "parquet".
    feature_types : str or list of str, optional
        For counts from 10x Genomics, such as "Antibody Capture", or "all". By default, the genes.
    genome : str, optional
        For counts from 10x Genomics that have several.
    """
    missing = markers(missing_value)
    refuse_list_of_matrices(source, or_texts=True)
    if (matches := matches_of(source, storage_options)) or isinstance(array, list | tuple):
        reading = {"missing_value": missing_value, "absent_chunks": absent_chunks, **table}
        each = partial(open, rows=rows, transpose=transpose, storage_options=storage_options, **reading)
        if matches:
            return _renamed(open_matches(partial(each, array=array), matches), row_names, feature_names)
        return _renamed(open_members(partial(each, source), array), row_names, feature_names)
    netcdf = FileVersion(str(source), [os.path.abspath(source)]) if is_netcdf(source) else None
    source = open_netcdf(source) if netcdf else source
    file = find_file(source, storage_options, table.get("format"))
    options = table_options(table, file) if table else TableOptions()
    opening = Opening(absent_chunks, missing_value is not None, settings.memory_limit())
    if file is not None and is_streamed(file):
        check_whole(file, opening)
        opened = open_zarr(scratch_copy(file, options), array or file.member, rows, missing, opening, None)
    elif file is not None:
        opened = open_array_file(file, array or file.member, rows, missing, opening)
    elif is_instance(source, "h5py", "Dataset") and array is None:
        opened = open_dataset(source, rows, missing, opening)
    elif is_zarr(source):
        opened = open_zarr(source, array, rows, missing, opening, storage_options)
    else:
        if is_instance(source, "xarray", "Dataset"):
            source, array = data_variable(source, array), None
        if is_instance(source, "anndata", "AnnData"):
            source, array = _anndata_matrix(source, array), None
        if array is not None or storage_options or absent_chunks != "auto":
            raise ValueError(
                "array, absent_chunks and storage_options apply to Zarr stores, "
                f"not to a {type(source).__name__}."
            )
        if isinstance(source, da.Array) and (note := note_of(source)) and note.matrix is not None:
            source = note.matrix
        if isinstance(source, Matrix) and rows is None and not transpose and not missing:
            return _renamed(source, row_names, feature_names)
        opened = open_object(source, rows)
        opened = opened.watched(netcdf) if netcdf else opened
        if missing:
            opened = opened.decoded(Encoding(missing))
    if transpose:
        opened = opened.transposed()
    check_not_empty(opened.source.shape)
    names: dict[str, Any] = {"feature_names": opened.feature_names, "row_names": opened.row_names}
    fields = opened.labelled and partial(one_field, opened.labelled)
    matrix = Field(opened.source, fields, **names) if fields else Matrix(opened.source, **names)
    return _renamed(matrix.with_facts(opened.facts), row_names, feature_names)


def _renamed(matrix: Matrix, row_names: Any, feature_names: Any) -> Matrix:
    if row_names is None and feature_names is None:
        return matrix
    given = zip((row_names, feature_names), matrix.shape, ("row_names", "feature_names"), strict=True)
    return matrix.with_names(
        *(None if names is None else given_names(names, length, which) for names, length, which in given)
    )


def _anndata_matrix(data: Any, layer: str | None) -> Matrix:
    if data.isbacked:
        raise ValueError(f"This AnnData is backed by a file. Pass its path, {str(data.filename)!r}.")
    layer = None if layer in (None, "X") else str(layer).removeprefix("layers/")
    if layer is not None and layer not in data.layers:
        raise ValueError(f"The AnnData has no layer {layer!r}. It has: {list(data.layers)}.")
    values = data.X if layer is None else data.layers[layer]
    matrix = open(values, row_names=data.obs_names, feature_names=data.var_names)
    return matrix.with_facts(Facts(is_logged=layer is None and "log1p" in data.uns))
