"""A value for each row in scratch space: tasks write their own rows, and later tasks read theirs."""

from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from dml.numerics.arrays import Array
from dml.storage.row_vectors import PiecedVector
from dml.storage.scratch.folder import ScratchFolder, create_file
from dml.storage.scratch.kept_array import KeptArray, name_by_content

# A reader loads whole files, and keeps two.
_FILE_BYTES = 2**20

# For each piece, its first row and the name of its file. Those of several tasks merge with `|`.
Written: TypeAlias = dict[int, str]


@dataclass(frozen=True, eq=False)
class VectorWriter:
    """Pieces may be written in any order, by any process and more than once, but must not overlap."""

    folder: ScratchFolder

    def write(self, start: int, values: Array) -> Written:
        """Rows from `start` on, of numbers or of fixed-width text."""
        written, step = {}, max(_FILE_BYTES // max(values[:1].nbytes, 1), 1)
        for first in range(0, len(values), step):
            piece = values[first : first + step]
            written[start + first] = f"{start + first}-{name_by_content(piece)}"
            with create_file(self.folder, written[start + first]) as file:
                np.save(file, piece, allow_pickle=False)
        return written

    def vector(self, written: Written, shape: tuple[int, ...], dtype: Any) -> "ScratchVector":
        """All the rows, once they are written. The folder goes when the result does."""
        starts = sorted(written)
        names = tuple(written[start] for start in starts)
        return ScratchVector(shape, np.dtype(dtype), np.array([*starts, shape[0]]), names, self.folder)


@dataclass(eq=False)
class ScratchVector(PiecedVector):
    shape: tuple[int, ...]
    dtype: np.dtype
    edges: Array
    # They tell the values, wherever the folder is.
    names: tuple[str, ...]
    folder: ScratchFolder

    def kept_arrays(self) -> list[KeptArray]:
        """Its pieces, for a model to hold. The folder lasts as long as they do."""
        shapes = [(length, *self.shape[1:]) for length in np.diff(self.edges).tolist()]
        return [
            KeptArray(shape, self.dtype, name=name.partition("-")[2], read=partial(self._load_piece, number))
            for number, (shape, name) in enumerate(zip(shapes, self.names, strict=True))
        ]

    def _load_piece(self, number: int) -> Array:
        with self.folder.open(self.names[number]) as file:
            return np.load(file).astype(self.dtype, copy=False).reshape(-1, *self.shape[1:])
