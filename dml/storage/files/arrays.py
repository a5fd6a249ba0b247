"""Dense arrays in .npy and HDF5 files, which are read where they lie."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array
import numpy as np

from dml.numerics.arrays import Array
from dml.storage.checks import real_dtype
from dml.storage.conventions.netcdf import default_fill
from dml.storage.encoding import CF_ATTRIBUTES
from dml.storage.files.data_file import DataFile
from dml.storage.files.hdf5 import as_python, check_sources, datasets_in, open_hdf5
from dml.storage.files.tables import listing
from dml.storage.names import as_names

_TILE_BYTES = 16 << 20


class StoredArray(NamedTuple):
    values: dask.array.Array
    # For each dimension: its name and its labels, either of which may be None.
    axes: list[tuple[str | None, Array | None]]
    attributes: dict[str, Any]


def map_npy(path: str) -> Array:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"Cannot read {path}: it is cut off, or is not a plain array ({error}).") from None


@dataclass(frozen=True)
class _Slices:
    """Opens the file for each slice: it can then go to workers, and mapped pages do not pile up."""

    path: str
    dataset: str | None
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, region: Any) -> Array:
        if self.dataset is None:
            return np.array(map_npy(self.path)[region], self.dtype)
        with open_hdf5(self.path) as opened:
            # A worker may not see what the client saw.
            check_sources(dataset := opened[self.dataset], region)
            return dataset[region].astype(self.dtype, copy=False)


def open_array(file: DataFile, member: str | None, limit: int) -> StoredArray:
    if file.format == "npy":
        if member is not None:
            raise ValueError(f"{file} is one array, so the member {member!r} does not apply.")
        mapped = map_npy(file.local_path())
        values = _lazy(file, None, mapped, [1] * mapped.ndim, limit, by_columns=not mapped.flags.c_contiguous)
        return StoredArray(values, [(None, None)] * mapped.ndim, {})
    with open_hdf5(file) as opened:
        dataset = _find_dataset(opened, member, file)
        values = _lazy(file, dataset.name, dataset, dataset.chunks or [1] * dataset.ndim, limit)
        return described(dataset, values)


def described(dataset: Any, values: dask.array.Array) -> StoredArray:
    """The `values` of an open HDF5 dataset, with its labels and the attributes that decode it."""
    check_sources(dataset)
    stored = dataset.attrs
    is_netcdf = "_NCProperties" in dataset.file.attrs or any(key.startswith("_Netcdf4") for key in stored)
    attributes = {name: as_python(np.squeeze(stored[name])) for name in CF_ATTRIBUTES if name in stored}
    implied = default_fill(dataset.dtype) if is_netcdf else {}
    return StoredArray(values, list(map(_axis, dataset.dims)), implied | attributes)


def _axis(dimension: Any) -> tuple[str | None, Array | None]:
    if not len(dimension):
        return dimension.label or None, None
    scale = dimension[0]
    # NetCDF attaches an empty scale to a dimension that has no coordinate.
    is_blank = b"not a netCDF variable" in np.bytes_(scale.attrs.get("NAME", b""))
    return dimension.label or scale.name.rpartition("/")[2], None if is_blank else as_names(scale[()])


def _lazy(
    file: DataFile, name: str | None, stored: Any, unit: Any, limit: int, by_columns: bool = False
) -> dask.array.Array:
    """In tiles of whole stored chunks, which grow along the dimensions that are contiguous first."""
    dtype, tile = real_dtype(stored.dtype, str(file)), list(unit)
    for axis in range(stored.ndim) if by_columns else reversed(range(stored.ndim)):
        times = max(min(_TILE_BYTES, limit // 32) // (math.prod(tile) * dtype.itemsize), 1)
        tile[axis] = max(min(tile[axis] * times, stored.shape[axis]), 1)
    slices = _Slices(file.path, name, stored.shape, dtype)
    meta = np.empty((0,) * stored.ndim, dtype)
    return dask.array.from_array(slices, tuple(tile), name=False, meta=meta, inline_array=True, fancy=False)


def _find_dataset(opened: Any, member: str | None, file: DataFile) -> Any:
    if member is not None and hasattr(opened.get(member), "dtype"):
        return opened[member]
    found = datasets_in(opened)
    numeric = [
        name for name, node in found.items() if node.dtype.kind in "biuf" and node.ndim and not node.is_scale
    ]
    if any(name.endswith("block0_values") for name in found):
        raise ValueError(f"{file} is a pandas store, which dml does not read. Save the frame as Parquet.")
    candidates = [name for name in numeric if found[name].ndim > 1] or numeric
    if member is None and len(candidates) == 1:
        return found[candidates[0]]
    problem = f"has no dataset {member!r}" if member else f"holds {len(candidates)} arrays"
    raise ValueError(f"{file} {problem}. Choose with array (--array) from: {listing(numeric) or 'none'}.")
