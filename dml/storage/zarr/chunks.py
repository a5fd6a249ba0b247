"""The chunks of a Zarr array, by their position in its grid; in a sharded array, the inner chunks."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import zarr

from dml.numerics.arrays import Array
from dml.storage.opening import IF_WHOLE
from dml.storage.read_ahead import ReadAhead
from dml.storage.source import Reading
from dml.storage.zarr.bytes import FileBytes, Span, bytes_at
from dml.storage.zarr.codecs import Decoder, decoder_for
from dml.storage.zarr.location import ZarrPath
from dml.storage.zarr.versions import version_of

Position: TypeAlias = tuple[int, ...]

# The offset and length that a shard's index gives an absent chunk.
_ABSENT = 2**64 - 1
_LOOKED_FOR_AT_ONCE = 1024


class Chunks:
    """Reads whole chunks. An absent one is an error if `strict`, and otherwise holds the fill value."""

    def __init__(self, place: ZarrPath, array: "zarr.Array[Any]", dtype: np.dtype, strict: bool) -> None:
        metadata: dict[str, Any] = array.metadata.to_dict()
        self.place, self._array_shape = place, array.shape
        self._strict = strict
        self._fill = np.zeros((), dtype) if array.fill_value is None else np.array(array.fill_value, dtype)
        self._is_dmls = isinstance(array.attrs.get("dml"), dict)
        self._index: _ShardIndex | None = None
        if metadata["zarr_format"] == 2:
            shape = metadata["chunks"]
            self._key_format = metadata["dimension_separator"].join(["%d"] * array.ndim)
        else:
            if metadata["chunk_grid"]["name"] != "regular":
                raise ValueError(f"{place} has a rectilinear chunk grid. Store it with regular chunks.")
            shape = metadata["chunk_grid"]["configuration"]["chunk_shape"]
            self._key_format = array.metadata.encode_chunk_key((0,) * array.ndim).replace("0", "%d")
            # With other codecs around the sharding codec, a shard can only be decoded whole.
            if [codec["name"] for codec in metadata["codecs"]] == ["sharding_indexed"]:
                sharding = metadata["codecs"][0]["configuration"]
                self._index = _ShardIndex(metadata, shape, sharding)
                shape, metadata = sharding["chunk_shape"], {**metadata, "codecs": sharding["codecs"]}
        self.decoder = decoder_for(metadata, shape, dtype)
        self._grid = [-(-length // max(step, 1)) for length, step in zip(array.shape, shape, strict=True)]
        ends = (0,) * array.ndim, tuple(max(count - 1, 0) for count in self._grid)
        self.version = version_of(place, array, list(dict.fromkeys(map(self._key, ends))))
        self._bytes = bytes_at(place, self.decoder.nbytes, self.version)
        # Along each dimension, the position of the first chunk that reaches past the array.
        self._overhanging = [length // max(step, 1) for length, step in zip(array.shape, shape, strict=True)]
        overhangs = any(length % max(step, 1) for length, step in zip(array.shape, shape, strict=True))
        # The bytes that `read` needs beside its result.
        spare_chunks = self.decoder.copies + overhangs + (not isinstance(self._bytes, FileBytes))
        self.overhead = spare_chunks * self.decoder.nbytes

    def expect(self, positions: Sequence[Position], ahead: ReadAhead) -> None:
        """Start fetching chunks that are all going to be read, in this order."""
        self._bytes.expect([span for span in self._spans(positions, Reading(ahead=ahead)) if span], ahead)

    def read(self, positions: Sequence[Position], reading: Reading) -> list[Array]:
        """The chunks, cut to the array's bounds. They last until the workspace's next use."""
        with self.version.guarding(reading.checks):
            return self._read(positions, reading)

    def require_stored(self) -> None:
        """If `strict`, raise at the first absent chunk. This is for arrays that Zarr is left to read."""
        positions = np.ndindex(*self._grid)
        while self._strict and (some := list(itertools.islice(positions, _LOOKED_FOR_AT_ONCE))):
            spans = self._spans(some, Reading())
            found = spans if self._index else self._bytes.exist(map(self._key, some))
            for position, is_stored in zip(some, found, strict=True):
                if not is_stored:
                    self._refuse_absent(position)
                if self.decoder.may_have_gaps and self._fill.dtype.kind in "biuf":
                    self._read([position], Reading())

    def _read(self, positions: Sequence[Position], reading: Reading) -> list[Array]:
        decoder, workspace = self.decoder, reading.workspace
        spans = self._spans(positions, reading)
        present = [i for i, span in enumerate(spans) if span]
        # A chunk at the array's edge decodes to full size however little of it is inside the array. To
        # save memory, such chunks share one slot, and the part inside is copied out.
        edges = {i for i in present if any(map(operator.eq, positions[i], self._overhanging))}
        last_edge = max(edges, default=None)
        count = len(present) - len(edges) + bool(edges)
        # Each slot starts on a multiple of 64 and has room for a checksum.
        slots = workspace.array("chunks", (count, (decoder.nbytes + 67) // 64 * 64), np.uint8)
        free = iter(slots)
        outs = [slots[-1] if i in edges else next(free) for i in present]
        wanted = [span for span in spans if span]
        stored = self._bytes.read(wanted, reading, outs if decoder.uncompressed else ())

        decoded, absent = {}, []
        for i, span, data, out in zip(present, wanted, stored, outs, strict=True):
            if data is None:
                continue
            values = self._decode(decoder, span, data, out[: decoder.nbytes])
            if i in edges:
                values = self._inside(values, positions[i])
            if decoder.may_have_gaps and decoder.has_gaps(data, values):
                absent.append(positions[i])
            decoded[i] = values.copy("K") if i in edges and i != last_edge else values
        for i, position in enumerate(positions):
            if i not in decoded:
                decoded[i] = self._inside(np.broadcast_to(self._fill, decoder.shape), position)
                absent.append(position)
        if absent and self._strict:
            self._refuse_absent(absent[0])
        reading.absent_chunks += len(absent)
        return [decoded[i] for i in range(len(positions))]

    def _inside(self, chunk: Array, position: Position) -> Array:
        """The part of a chunk that lies within the array."""
        sides = zip(position, chunk.shape, self._array_shape, strict=True)
        return chunk[tuple(slice(length - index * step) for index, step, length in sides)]

    def _spans(self, positions: Sequence[Position], reading: Reading) -> list[Span | None]:
        """Where each chunk's bytes are, or None if a shard's index already shows that it is absent."""
        index = self._index
        if index is None:
            return [Span(self._key_format % position) for position in positions]
        shards, within = np.divmod(np.array(positions).reshape(len(positions), len(index.grid)), index.grid)
        keys = [self._key_format % tuple(shard) for shard in shards.tolist()]
        tables = reading.ahead.shard_indexes.setdefault(self, {}) if self.place.is_remote else {}
        wanted = [index.span(key) for key in dict.fromkeys(keys) if key not in tables]
        # With a `Reading` of their own, the indexes do not wait behind the chunks that are being read ahead.
        for span, data in zip(wanted, self._bytes.read(wanted, Reading(reading.workspace)), strict=True):
            out = np.empty(index.decoder.nbytes, np.uint8)
            tables[span.key] = None if data is None else self._decode(index.decoder, span, data, out)
        spans: list[Span | None] = []
        for key, inner in zip(keys, within.tolist(), strict=True):
            start, length = (_ABSENT, _ABSENT) if tables[key] is None else tables[key][tuple(inner)].tolist()
            spans.append(None if start == length == _ABSENT else Span(key, start, length))
        return spans

    def _decode(self, decoder: Decoder, span: Span, data: Array, out: Array) -> Array:
        try:
            if span.length is not None and len(data) != span.length:
                raise ValueError("it is cut off")
            return decoder.decode(data, out)
        except Exception as error:
            self.version.check()
            kind = "Chunk" if self._index is None else "Shard"
            raise OSError(f"{kind} {span.key} of {self.place} is damaged: {error}") from error

    def _key(self, position: Position) -> str:
        """Of the object that holds a chunk."""
        grid = self._index.grid if self._index else [1] * len(position)
        return str(self._key_format % tuple(map(operator.floordiv, position, grid)))

    def _refuse_absent(self, position: Position) -> None:
        self.version.check()
        name = f"{position} in shard {self._key(position)}" if self._index else self._key(position)
        absent = f"Chunk {name} of {self.place} is absent."
        if self._is_dmls:
            raise FileNotFoundError(
                f"{absent} dml stores every chunk, so it was lost. Restore it from a copy."
            )
        raise FileNotFoundError(
            f"{absent} Either the store is incomplete, or its writer skipped chunks that hold only the fill "
            f"value, {self._fill.item()!r}, as Zarr does by default. {IF_WHOLE}"
        )


class _ShardIndex:
    """The table of each inner chunk's offset and length, at one end of a shard."""

    def __init__(
        self, metadata: dict[str, Any], shard_shape: Sequence[int], sharding: dict[str, Any]
    ) -> None:
        self.grid = tuple(s // c for s, c in zip(shard_shape, sharding["chunk_shape"], strict=True))
        codecs = sharding["index_codecs"]
        table = {**metadata, "codecs": codecs, "data_type": "uint64", "fill_value": _ABSENT}
        self.decoder = decoder_for(table, (*self.grid, 2), np.dtype(np.uint64))
        self._length = 16 * math.prod(self.grid) + 4 * sum(codec["name"] == "crc32c" for codec in codecs)
        self._start = 0 if sharding.get("index_location") == "start" else -self._length

    def span(self, key: str) -> Span:
        return Span(key, self._start, self._length)
