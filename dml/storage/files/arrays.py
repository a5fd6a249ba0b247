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
from dml.storage.files.hdf5 import as_python, check_sources, datasets_in, open_hdf5, unwritten_part
from dml.storage.files.tables import listing
from dml.storage.naming.names import as_names
from dml.storage.opening import Opening
from dml.storage.versions import Version

_TILE_BYTES = 16 << 20


class StoredArray(NamedTuple):
    values: dask.array.Array
    # For each dimension: its name and its labels, either of which may be None.
    axes: list[tuple[str | None, Array | None]]
    attributes: dict[str, Any]
    # Words for the part that was never written, if there is one, and the value that it reads as.
    unwritten: str | None = None
    fill: Any = 0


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
    version: Version

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, region: Any) -> Array:
        with self.version.guarding():
            return self._read(region)

    def _read(self, region: Any) -> Array:
        if self.dataset is None:
            return np.array(map_npy(self.path)[region], self.dtype)
        with open_hdf5(self.path) as opened:
            # A worker may not see what the client saw.
            check_sources(dataset := opened[self.dataset], region)
            return dataset[region].astype(self.dtype, copy=False)


def open_array(
    file: DataFile, member: str | None, limit: int, version: Version, opening: Opening
) -> StoredArray:
    def lazy(name: str | None, stored: Any, unit: Any, by_columns: bool = False) -> dask.array.Array:
        dtype = real_dtype(stored.dtype, str(file))
        tile = _tile(stored, unit, min(_TILE_BYTES, limit // 32), by_columns)
        opening.check_plannable(str(file), stored.shape, tile)
        slices = _Slices(file.path, name, stored.shape, dtype, version)
        meta = np.empty((0,) * stored.ndim, dtype)
        return dask.array.from_array(slices, tile, name=False, meta=meta, inline_array=True, fancy=False)

    if file.format == "npy":
        if member is not None:
            raise ValueError(f"{file} is one array, so the member {member!r} does not apply.")
        mapped = map_npy(file.local_path())
        values = lazy(None, mapped, [1] * mapped.ndim, by_columns=not mapped.flags.c_contiguous)
        return StoredArray(values, [(None, None)] * mapped.ndim, {})
    with open_hdf5(file) as opened:
        dataset = _find_dataset(opened, member, file)
        return described(dataset, lazy(dataset.name, dataset, dataset.chunks or [1] * dataset.ndim))


def other_datasets(file: DataFile) -> list[str]:
    """What an HDF5 file holds beside the array that is read by default and its labels."""
    with open_hdf5(file) as opened:
        chosen = _find_dataset(opened, None, file)
        read = [chosen, *(dimension[0] for dimension in chosen.dims if len(dimension))]
        return [name for name, node in datasets_in(opened).items() if node not in read]


def described(dataset: Any, values: dask.array.Array) -> StoredArray:
    """The `values` of an open HDF5 dataset, with its labels and the attributes that decode it."""
    check_sources(dataset)
    stored = dataset.attrs
    is_netcdf = "_NCProperties" in dataset.file.attrs or any(key.startswith("_Netcdf4") for key in stored)
    attributes = {name: as_python(np.squeeze(stored[name])) for name in CF_ATTRIBUTES if name in stored}
    implied = default_fill(dataset.dtype) if is_netcdf else {}
    axes = list(map(_axis, dataset.dims))
    return StoredArray(values, axes, implied | attributes, unwritten_part(dataset), dataset.fillvalue)


def _axis(dimension: Any) -> tuple[str | None, Array | None]:
    if not len(dimension):
        return dimension.label or None, None
    scale = dimension[0]
    # NetCDF attaches an empty scale to a dimension that has no coordinate.
    is_blank = b"not a netCDF variable" in np.bytes_(scale.attrs.get("NAME", b""))
    return dimension.label or scale.name.rpartition("/")[2], None if is_blank else as_names(scale[()])


def _tile(stored: Any, unit: Any, size: int, by_columns: bool) -> tuple[int, ...]:
    """Whole stored chunks of about `size` bytes, which grow along contiguous dimensions first."""
    tile = list(unit)
    for axis in range(stored.ndim) if by_columns else reversed(range(stored.ndim)):
        times = max(size // (math.prod(tile) * stored.dtype.itemsize), 1)
        tile[axis] = max(min(tile[axis] * times, stored.shape[axis]), 1)
    return tuple(tile)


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
