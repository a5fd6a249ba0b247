"""The layout of what dml writes: Zarr v3 with zstd and crc32c, and no chunk left out (docs/formats.md).

Chunks are encoded here, on the calling thread, and metadata is handed to the draft. zarr-python would write
the metadata first, and send every chunk through one event loop.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numcodecs import VLenUTF8, Zstd

from dml.numerics.arrays import Array
from dml.storage.fs.paths import FsPath
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.output.drafts import Draft
from dml.storage.zarr.codecs import checksum

FORMAT = 1
DIMENSIONS = ("row", "feature")
TEXT = np.dtypes.StringDType()

# Level 1 saves 8% on measured floats and takes ten times as long. Counts and zeros shrink at either.
_LEVEL = -1
_CHUNK_BYTES = 8 << 20
# A guess at the size of one name.
_TEXT_BYTES = 64


def values_per_chunk(dtype: np.dtype) -> int:
    return _CHUNK_BYTES // (_TEXT_BYTES if dtype == TEXT else dtype.itemsize)


def is_plain(dtype: np.dtype) -> bool:
    """Whether `dtype` is a real type that every Zarr v3 reader knows."""
    return dtype.kind in "biuf" and dtype.itemsize <= 8


@dataclass(frozen=True)
class ChunkWriter:
    """Writes whole chunks of one array. It is pickled to workers."""

    folder: SharedFolder
    prefix: str
    chunks: tuple[int, ...]
    dtype: np.dtype

    def key(self, start: Sequence[int]) -> str:
        """That of the chunk that starts there, without the prefix. A vector ignores the column."""
        return _chunk_key([slice(first, None) for first in start[: len(self.chunks)]], self.chunks)

    def put(self, region: Sequence[slice], values: Array) -> None:
        """Write the chunk that covers `region`."""
        is_text = self.dtype == TEXT
        dtype = np.dtype(object) if is_text else self.dtype.newbyteorder("<")
        if values.shape == self.chunks:
            chunk = np.ascontiguousarray(values, dtype)
        else:
            chunk = np.full(self.chunks, "", dtype) if is_text else np.zeros(self.chunks, dtype)
            chunk[tuple(map(slice, values.shape))] = values
        packed = Zstd(_LEVEL).encode(VLenUTF8().encode(chunk.ravel()) if is_text else chunk)
        self.folder.put(self.prefix + _chunk_key(region, self.chunks), packed, checksum(packed))


def create_array(
    draft: Draft,
    shape: Sequence[int],
    dtype: np.dtype,
    chunks: Sequence[int],
    dimensions: Sequence[str] | None = None,
    attributes: Mapping[str, Any] | None = None,
) -> ChunkWriter:
    """Describe an array of plain numbers or `TEXT`. The caller must write each of its chunks."""
    is_text = dtype == TEXT
    chunks = tuple(max(1, int(min(step, length))) for step, length in zip(chunks, shape, strict=True))
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [int(length) for length in shape],
        "data_type": "string" if is_text else dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(chunks)}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": "" if is_text else [0.0, 0.0] if dtype.kind == "c" else dtype.type(0).item(),
        "codecs": [
            {"name": "vlen-utf8", "configuration": {}}
            if is_text
            else {"name": "bytes", "configuration": {"endian": "little"}},
            {"name": "zstd", "configuration": {"level": _LEVEL, "checksum": False}},
            {"name": "crc32c"},
        ],
        "attributes": {**(attributes or {}), "dml": {"format": FORMAT}},
    }
    if dimensions:
        metadata["dimension_names"] = list(dimensions)
    draft.describe("zarr.json", metadata)
    return ChunkWriter(draft.folder, draft.prefix, chunks, dtype)


def put_array(draft: Draft, values: Array, dimensions: Sequence[str] | None = None) -> tuple[int, ...]:
    """Write an array that is in memory, and return the chunk shape chosen for it."""
    room = values_per_chunk(values.dtype)
    chunks: list[int] = []
    for length in reversed(values.shape):
        chunks.insert(0, max(1, min(length, room // math.prod(chunks))))
    writer = create_array(draft, values.shape, values.dtype, chunks, dimensions)
    for region in _regions(values.shape, writer.chunks):
        writer.put(region, values[region])
    return writer.chunks


def create_group(draft: Draft, attributes: Mapping[str, Any]) -> None:
    """Describe a group, after its arrays: xarray warns unless their metadata is repeated in the group's."""
    members = {
        key.removeprefix(draft.prefix).removesuffix("/zarr.json"): document
        for key, document in draft.documents.items()
        if key.startswith(draft.prefix)
    }
    consolidated = {"kind": "inline", "must_understand": False, "metadata": members}
    describe_group(draft, {"dml": dict(attributes)}, consolidated_metadata=consolidated)


def describe_group(draft: Draft, attributes: dict[str, Any], **more: Any) -> None:
    draft.describe("zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": attributes, **more})


def read_array(folder: FsPath, shape: Sequence[int], dtype: np.dtype, chunks: Sequence[int]) -> Array:
    """Read back the numbers of `put_array`. An absent or damaged chunk is an error that names it."""
    values = np.empty(shape, dtype)
    for region in _regions(shape, chunks):
        file = folder / _chunk_key(region, chunks)
        try:
            stored = file.fs.cat_file(file.path)
        except FileNotFoundError:
            raise OSError(f"The chunk {file} is missing. Restore it from a copy.") from None
        packed = stored[:-4]
        if not packed or checksum(packed) != stored[-4:]:
            raise OSError(f"The chunk {file} is damaged: its checksum is wrong. Restore it from a copy.")
        chunk = np.frombuffer(Zstd().decode(packed), dtype.newbyteorder("<")).reshape(chunks)
        values[region] = chunk[tuple(map(slice, values[region].shape))]
    return values


def _regions(shape: Sequence[int], chunks: Sequence[int]) -> Iterator[tuple[slice, ...]]:
    return product(
        *(
            [slice(start, start + step) for start in range(0, length, step)]
            for length, step in zip(shape, chunks, strict=True)
        )
    )


def _chunk_key(region: Sequence[slice], chunks: Sequence[int]) -> str:
    return "/".join(["c", *(str(span.start // step) for span, step in zip(region, chunks, strict=True))])
