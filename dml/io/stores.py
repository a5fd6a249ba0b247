"""Open what is stored: Zarr in each of its layouts, and files that hold one array."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array
import zarr
from zarr.abc.store import Store

from dml.engine.budget import Budget
from dml.io.fields import stored_variable
from dml.io.files import fingerprint_of
from dml.io.objects import open_array_like
from dml.io.opened import Opened
from dml.storage.checks import is_instance, real_dtype, row_axis
from dml.storage.conventions.anndata import anndata_names, is_coded_column, read_column
from dml.storage.conventions.facts import stored_facts
from dml.storage.conventions.find_matrix import find_matrix
from dml.storage.conventions.vcf import MARKERS, dosage_source, is_call_field, is_genotypes, vcf_names
from dml.storage.conventions.xarray import dimension_names, label_loaders
from dml.storage.dask_array import DaskSource
from dml.storage.encoding import Encoding, cf_encoding
from dml.storage.files.arrays import StoredArray, described, open_array
from dml.storage.files.data_file import DataFile
from dml.storage.files.hdf5 import absent_error
from dml.storage.naming.names import Names, as_names, flattened_names
from dml.storage.opening import Opening
from dml.storage.source import Source
from dml.storage.versions import FileVersion
from dml.storage.zarr.array import written_by_dml, zarr_source
from dml.storage.zarr.location import Node, ZarrPath, locate
from dml.storage.zarr.sparse import SparseSource


def is_zarr(source: Any) -> bool:
    kinds = str, os.PathLike, zarr.Array, zarr.Group, Store
    return isinstance(source, kinds) or is_instance(source, "upath", "UPath")


def open_zarr(
    source: Any,
    member: str | None,
    rows: int | str | None,
    missing: tuple[float, ...],
    opening: Opening,
    storage_options: Mapping[str, Any] | None,
) -> Opened:
    node = source if isinstance(source, zarr.Array | zarr.Group) else None
    place, found = find_matrix(replace(locate(source, storage_options), opening=opening), member, node)
    opened, facts = _open_found(place, found, rows, missing), stored_facts(place, found)
    if rows is not None and facts.alleles.exist and _has_variants_in_rows(place, found, rows):
        facts = facts.transposed()
    opening.watch(opened.source.versions())
    return opened._replace(facts=facts)


def _has_variants_in_rows(place: ZarrPath, array: Any, rows: int | str) -> bool:
    if is_genotypes(place, array):
        return row_axis(rows, 2, ("samples", "variants")) == 1
    return row_axis(rows, array.ndim, dimension_names(array)) != int(is_call_field(place, array))


def _open_found(place: ZarrPath, found: Node, rows: int | str | None, missing: tuple[float, ...]) -> Opened:
    if is_coded_column(found):
        opened = open_array_like(read_column(place, found), rows)
    elif isinstance(found, zarr.Group):
        opened = Opened(SparseSource(place, found))
    elif is_genotypes(place, found):
        dosages = dosage_source(place, found)
        opened = _named(dosages, vcf_names(place, dosages.shape))
        return opened.with_rows(row_axis(rows, 2, ("samples", "variants"))).decoded(Encoding(missing))
    elif is_call_field(place, found):
        return _open_call_field(place, found, rows, missing)
    else:
        opened = _open_stored_array(place, found, rows, missing)
        if names := anndata_names(place, found.shape):
            return _named(opened.source, names[::-1] if row_axis(rows, found.ndim) else names)
        return opened
    shape = opened.source.shape[: opened.source.stored_ndim]
    opened = _named(opened.source, anndata_names(place, shape) or [])
    return opened.with_rows(row_axis(rows, len(shape))).decoded(Encoding(missing))


def _named(source: Source, names: Sequence[Names]) -> Opened:
    """`names` are those of the rows and then of the columns, as far as there are any."""
    rows, columns, *_ = *names, None, None
    return Opened(source, rows, columns)


def _open_call_field(
    place: ZarrPath, array: "zarr.Array[Any]", rows: int | str | None, missing: tuple[float, ...]
) -> Opened:
    """By default samples by variants, with a column for each value where a call has several."""
    dimensions = ["variants", "samples", *(name or "value" for name in dimension_names(array)[2:])]
    axis = 1 if rows is None else row_axis(rows, array.ndim, dimensions)
    loaders = [*vcf_names(place, (array.shape[1], array.shape[0]))[::-1], *[None] * (array.ndim - 2)]
    axes = list(zip(dimensions, array.shape, loaders, strict=True))
    row_names, markers = axes.pop(axis)[2], MARKERS if array.dtype.kind == "i" else ()
    named = [side for side in axes if side[1] > 1 or side[2]]
    source = zarr_source(place, array, axis, missing + markers, zeros_are_values=True)
    return Opened(source, row_names, flattened_names(named))


def _open_stored_array(
    place: ZarrPath, array: "zarr.Array[Any]", rows: int | str | None, missing: tuple[float, ...]
) -> Opened:
    dimensions = dimension_names(array)
    axis = row_axis(rows, array.ndim, dimensions)
    loaders = label_loaders(place, array, written_by_dml(place, array))
    axes = list(zip(dimensions, array.shape, loaders, strict=True))
    row_names = axes.pop(axis)[2]
    labelled = partial(stored_variable, place, array, axis) if all(dimensions) else None
    return Opened(zarr_source(place, array, axis, missing), row_names, flattened_names(axes), labelled)


def open_array_file(
    file: DataFile, member: str | None, rows: int | str | None, missing: tuple[float, ...], opening: Opening
) -> Opened:
    version = FileVersion(str(file), [file.local_path()])
    stored = open_array(file, member, Budget.here().limit, version, opening)
    origin = fingerprint_of(file), member or file.member
    return _open_described(stored, str(file), rows, missing, opening, origin).watched(version)


def open_dataset(
    dataset: Any, rows: int | str | None, missing: tuple[float, ...], opening: Opening
) -> Opened:
    """An h5py dataset that the caller has open."""
    stored = described(dataset, dask.array.from_array(dataset, name=False))
    return _open_described(stored, dataset.name, rows, missing, opening, None)


def _open_described(
    stored: StoredArray,
    what: str,
    rows: int | str | None,
    missing: tuple[float, ...],
    opening: Opening,
    origin: Any,
) -> Opened:
    values, labels, attributes, unwritten, fill = stored
    encoding = cf_encoding(attributes, real_dtype(values.dtype, what), None, what)
    encoding = replace(encoding, missing=encoding.missing + missing)
    fill_is_missing = encoding.means_missing(fill, values.dtype)
    if unwritten and opening.refuses_absent(is_complete=False, fill_is_missing=fill_is_missing):
        raise absent_error(what, unwritten, fill)
    axis = row_axis(rows, values.ndim, [name for name, _ in labels])
    axes = [
        (name, length, None if names is None else partial(as_names, names))
        for (name, names), length in zip(labels, values.shape, strict=True)
    ]
    row_names, source = axes.pop(axis)[2], open_array_like(values, axis).source
    if origin and isinstance(source, DaskSource):
        source.origin = *origin, axis
    return Opened(source, row_names, flattened_names(axes)).decoded(encoding)
