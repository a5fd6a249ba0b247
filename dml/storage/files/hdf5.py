"""Open HDF5 files, and check what h5py would let pass."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dml.storage.files.data_file import DataFile
from dml.storage.fs.extras import require
from dml.storage.opening import IF_WHOLE, Opening, count_chunks


@contextmanager
def open_hdf5(file: DataFile | str) -> Iterator[Any]:
    h5py = require("h5py", "Reading HDF5")
    try:
        opened = h5py.File(file if isinstance(file, str) else file.local_path(), "r")
    except OSError as error:
        raise OSError(f"Cannot read {file} as HDF5: {error}") from None
    with opened:
        yield opened


def as_python(value: Any) -> Any:
    """An HDF5 attribute as a value that JSON can hold."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return list(map(as_python, value))
    return value.decode() if isinstance(value, bytes) else value


def datasets_in(group: Any) -> dict[str, Any]:
    """At any depth, by path."""
    found: dict[str, Any] = {}
    group.visititems(lambda name, node: found.update({name: node} if hasattr(node, "dtype") else {}))
    return found


def unwritten_part(dataset: Any) -> str | None:
    """Words for the part of a dataset that was never written, where HDF5 gives the fill value."""
    if dataset.is_virtual or dataset.external or not dataset.size:
        return None
    if dataset.chunks is None:
        return None if dataset.id.get_storage_size() else "all of its values"
    chunks = count_chunks(dataset.shape, dataset.chunks)
    absent = chunks - dataset.id.get_num_chunks()
    return f"{absent:,} of its {chunks:,} chunks" if absent > 0 else None


def absent_error(what: str, unwritten: str, fill: Any) -> OSError:
    return OSError(
        f"In {what}, {unwritten} are absent. Either it is incomplete, or its writer meant them to hold "
        f"the fill value, {fill}. {IF_WHOLE}"
    )


def check_written(file: DataFile, opening: Opening) -> None:
    """Apply the rule for absent chunks to every dataset. Only metadata is read."""
    with open_hdf5(file) as opened:
        for name, dataset in datasets_in(opened).items():
            if unwritten := unwritten_part(dataset):
                is_missing = dataset.dtype.kind == "f" and math.isnan(dataset.fillvalue)
                if opening.refuses_absent(is_complete=False, fill_is_missing=is_missing):
                    raise absent_error(f"{file}/{name}", unwritten, dataset.fillvalue)


def check_sources(dataset: Any, region: Sequence[slice] = ()) -> None:
    """Refuse a virtual dataset that has lost a source of `region`. HDF5 would give the fill value."""
    if not dataset.is_virtual:
        return
    holder = dataset.file.filename
    parts = {
        (part.file_name, part.dset_name)
        for part in dataset.virtual_sources()
        # A pattern stands for as many sources as there are, so none of them can be lost.
        if "%b" not in part.file_name + part.dset_name and _overlaps(part.vspace, region)
    }
    for name, member in sorted(parts):
        lost = FileNotFoundError(
            f"{holder}: the virtual dataset {dataset.name} has lost its source {member!r} in {name}."
        )
        if name == ".":
            if member not in dataset.file:
                raise lost
        elif (path := next(filter(os.path.isfile, _places(name, holder)), None)) is None:
            raise lost
        else:
            with open_hdf5(path) as source:
                if member not in source:
                    raise lost
                check_sources(source[member])


def _overlaps(space: Any, region: Sequence[slice]) -> bool:
    bounds = space.get_select_bounds() if region else None
    return bounds is None or all(
        span.start <= last and first < span.stop for span, first, last in zip(region, *bounds, strict=True)
    )


def _places(name: str, holder: str) -> list[str]:
    """Where HDF5 looks for a source file, in its order."""
    folder, name = os.path.dirname(os.path.abspath(holder)), name.replace("%%", "%")
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", folder).split(os.pathsep)
    relative = os.path.basename(name) if os.path.isabs(name) else name
    starts = [*filter(None, prefixes), folder, "", os.path.dirname(os.path.realpath(holder))]
    return [name] * os.path.isabs(name) + [os.path.join(start, relative) for start in starts]
