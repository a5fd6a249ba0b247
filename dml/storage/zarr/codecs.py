"""From a chunk's stored bytes to its values: directly for the usual codecs, else through zarr-python."""

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import google_crc32c
import numcodecs
import numpy as np
import zarr
from zarr.buffer import cpu
from zarr.storage import MemoryStore, StorePath

from dml.numerics.arrays import Array

# Their streams describe themselves, so decoding needs none of the settings. LZMA's raw format does not.
_COMPRESSORS = ("zstd", "blosc", "lz4", "gzip", "zlib", "bz2")


class Decoder:
    """Decodes chunks of `shape` with zarr-python, whatever their codecs."""

    # Whether the stored bytes are the values, so that they are best read straight into place.
    uncompressed = False
    # The memory that decoding takes beside the result, in chunks.
    copies = 3

    def __init__(self, metadata: Mapping[str, Any], shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self.nbytes = math.prod(shape) * dtype.itemsize
        self._metadata = metadata
        self._names = [name for name, _ in _steps(metadata)]
        self.may_have_gaps = "sharding_indexed" in self._names

    def decode(self, data: Array, out: Array) -> Array:
        """The chunk's values. They may live in `out`, which is `nbytes` bytes and may already hold `data`."""
        if self._names[-1] == "blosc":
            _blosc_size(data)
        return self._read(data, self._metadata).astype(self.dtype, copy=False)

    def has_gaps(self, data: Array, values: Array) -> bool:
        """Whether `values`, from the start of a shard that was decoded whole, cover an absent inner chunk.

        Zarr does not say, but such values change when the shard is decoded with another fill value.
        """
        other_fill = np.array(not self._metadata["fill_value"]).astype(self.dtype).item()
        refilled = self._read(data, {**self._metadata, "fill_value": other_fill})
        return not np.array_equal(values, refilled[tuple(map(slice, values.shape))], equal_nan=True)

    def _read(self, data: Array, metadata: Mapping[str, Any]) -> Array:
        if not len(data):
            raise ValueError("it is empty")
        objects: dict[str, Any] = {}
        array = zarr.Array.from_dict(StorePath(MemoryStore(objects)), dict(metadata))
        objects[array.metadata.encode_chunk_key((0,) * array.ndim)] = cpu.Buffer.from_bytes(data.tobytes())
        return np.asarray(array[...])


class DirectDecoder(Decoder):
    """Decodes [transpose,] bytes[, compressor][, crc32c] into the caller's buffer, without the GIL."""

    def __init__(self, metadata: Mapping[str, Any], shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(metadata, shape, dtype)
        steps = dict(_steps(metadata))
        order = steps.get("transpose", {}).get("order", range(len(shape)))
        self._stored_shape = tuple(shape[axis] for axis in order)
        self._axes = tuple(np.argsort(order).tolist()) if "transpose" in steps else None
        self._swapped = not dtype.newbyteorder(steps["bytes"].get("endian") or "=").isnative
        self._checksummed = "crc32c" in steps
        name = next((name for name in steps if name in _COMPRESSORS), None)
        self._compressor: Any = numcodecs.get_codec({"id": name}) if name else None
        self._declared_size = _DECLARED_SIZES.get(name)
        self.uncompressed = name is None
        self.copies = 0 if self.uncompressed else 1 if self._declared_size else 3

    def decode(self, data: Array, out: Array) -> Array:
        if not len(data):
            raise ValueError("it is empty")
        if self._checksummed:
            data, stored = data[:-4], data[-4:]
            if checksum(data) != stored.tobytes():
                raise ValueError("its checksum does not match")
        # numcodecs does not say how much it put in `out`, so only a stream that declares its size goes there.
        if self._declared_size and self._declared_size(data) == self.nbytes:
            self._compressor.decode(data, out)
        else:
            if self._compressor:
                data = np.frombuffer(self._compressor.decode(data), np.uint8)
            if len(data) != self.nbytes:
                raise ValueError(f"it holds {len(data):,} bytes of values instead of {self.nbytes:,}")
            if not np.may_share_memory(data, out):
                out[:] = data
        values = np.ndarray(self._stored_shape, self.dtype, out)
        if self._swapped:
            values.byteswap(inplace=True)
        return values if self._axes is None else values.transpose(self._axes)


def checksum(data: Any) -> bytes:
    """What the crc32c codec appends to `data`."""
    return google_crc32c.value(data).to_bytes(4, "little")


def decoder_for(metadata: Mapping[str, Any], shape: Sequence[int], dtype: np.dtype) -> Decoder:
    """A decoder for chunks of `shape`, stored with the codecs in an array's `metadata`."""
    shape = tuple(shape)
    one_chunk = {**metadata, "shape": shape, "attributes": {}}
    if metadata["zarr_format"] == 2:
        one_chunk["chunks"] = shape
    else:
        one_chunk["chunk_grid"] = {"name": "regular", "configuration": {"chunk_shape": shape}}
        one_chunk.pop("dimension_names", None)
    names = ["compressor" if name in _COMPRESSORS else name for name, _ in _steps(metadata)]
    direct = names == [name for name in ("transpose", "bytes", "compressor", "crc32c") if name in names]
    return (DirectDecoder if direct else Decoder)(one_chunk, shape, dtype)


def _steps(metadata: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """The name and settings of each codec, in the order of encoding and in the terms of Zarr v3."""
    if metadata["zarr_format"] == 3:
        aliases = {f"numcodecs.{name}": name for name in _COMPRESSORS}
        return [(aliases.get(c["name"], c["name"]), c.get("configuration", {})) for c in metadata["codecs"]]
    steps: list[tuple[str, Mapping[str, Any]]] = [("filter", {})] if metadata.get("filters") else []
    if metadata["order"] == "F":
        steps.append(("transpose", {"order": range(len(metadata["shape"]))[::-1]}))
    is_record = not isinstance(metadata["dtype"], str)
    steps.append(("record", {}) if is_record else ("bytes", {"endian": metadata["dtype"][0]}))
    if compressor := metadata.get("compressor"):
        # numcodecs' own checksum codecs are laid out differently from those of Zarr v3.
        steps.append((compressor["id"] if compressor["id"] in _COMPRESSORS else "other", {}))
    return steps


def _zstd_size(data: Array) -> int | None:
    """The content size in the frame's header (RFC 8878, section 3.1.1.1), if it has one."""
    header = data[:18].tobytes()
    if len(header) < 6:
        return None
    flags = header[4]
    single_segment = flags >> 5 & 1
    width = (single_segment, 2, 4, 8)[flags >> 6]
    start = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    return int.from_bytes(header[start : start + width], "little") + 256 * (width == 2) if width else None


def _blosc_size(data: Array) -> int:
    """The content size in the header. Blosc itself would read past the end of a short chunk."""
    size, _, stored = struct.unpack_from("<III", data.data, 4) if len(data) >= 16 else (0, 0, 16)
    if len(data) < stored:
        raise ValueError(f"it is cut off after {len(data):,} of {stored:,} bytes")
    return size


def _lz4_size(data: Array) -> int:
    return int.from_bytes(data[:4].tobytes(), "little")


_DECLARED_SIZES: dict[str | None, Any] = {"zstd": _zstd_size, "blosc": _blosc_size, "lz4": _lz4_size}
