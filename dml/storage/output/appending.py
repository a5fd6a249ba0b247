"""Write an array whose rows arrive in order, and whose length is known only at the end."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np

from dml.numerics.arrays import Array
from dml.storage.output.drafts import Draft
from dml.storage.output.zarr_writer import TEXT, ChunkWriter, create_array, values_per_chunk

# Chunks hold whole rows, unless they would then hold fewer rows than this.
_LEAST_ROWS = 256


def chunk_shape(width: int, dtype: np.dtype, limit: int, widest: int | None = None) -> tuple[int, int]:
    """Chunks of a few megabytes. A row of chunks fits in `limit` bytes, unless one row of values does not."""
    cells = max(min(values_per_chunk(dtype), limit // dtype.itemsize), 1)
    widest = min(widest or width, width)
    rows = max(
        min(max(cells // width, _LEAST_ROWS, cells // widest // 4), limit // (widest * dtype.itemsize)), 1
    )
    parts = math.ceil(width / min(max(cells // rows, 1), widest))
    return rows, math.ceil(width / parts)


class Appender:
    """Holds one row of chunks, and another while `pool` writes it.

    A vector has one chunk length. Several appenders may fill a matrix, each from its `first_column` on.
    """

    def __init__(
        self,
        draft: Draft,
        dtype: np.dtype,
        chunks: Sequence[int] | None = None,
        *,
        pool: Executor | None = None,
        first_column: int = 0,
        transposed: bool = False,
    ) -> None:
        self._draft, self._dtype, self._pool = draft, dtype, pool
        self._chunks = tuple(chunks or [values_per_chunk(dtype)])
        self._first_column, self._order = first_column, -1 if transposed else 1
        self._band: Array | None = None
        self._held = self.length = 0
        self._writing: list[Future[None]] = []

    def append(self, values: Array) -> None:
        height = self._chunks[0]
        while len(values):
            if self._band is None:
                dtype = np.dtype(object) if self._dtype == TEXT else self._dtype
                self._band = np.empty((height, *values.shape[1:]), dtype, "C" if self._order == 1 else "F")
            part, values = values[: height - self._held], values[height - self._held :]
            self._band[self._held : self._held + len(part)] = part
            self._held, self.length = self._held + len(part), self.length + len(part)
            if self._held == height:
                self._write_band()

    def close(
        self,
        others: Sequence[int] = (),
        dimensions: Sequence[str] | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Write what is left, and describe an array with these further lengths."""
        if self._held:
            self._chunks = min(self._chunks[0], self.length), *self._chunks[1:]
            self._write_band()
        self._wait()
        shape = (self.length, *others)[:: self._order]
        create_array(self._draft, shape, self._dtype, self._chunks[:: self._order], dimensions, attributes)

    def _write_band(self) -> None:
        assert self._band is not None
        band, rows = self._band[: self._held], slice(self.length - self._held, self.length)
        self._band, self._held = None, 0
        writer = ChunkWriter(
            self._draft.folder, self._draft.prefix, self._chunks[:: self._order], self._dtype
        )
        if len(self._chunks) != 2:
            chunks = [([rows, *(slice(0, length) for length in band.shape[1:])], band)]
        else:
            step = self._chunks[1]
            chunks = [
                ([rows, slice(self._first_column + start, None)], band[:, start : start + step])
                for start in range(0, band.shape[1], step)
            ]
        self._wait()
        for region, values in chunks:
            chunk = (region, values) if self._order == 1 else (region[::-1], values.T)
            if self._pool is None:
                writer.put(*chunk)
            else:
                self._writing.append(self._pool.submit(writer.put, *chunk))

    def _wait(self) -> None:
        while self._writing:
            self._writing.pop().result()
