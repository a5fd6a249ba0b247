"""Kernel values against landmark rows, and linear maps of them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dml._kernels.kernel_functions import KernelFunction
from dml.engine.signature import signature
from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import FLOAT32, FLOAT64, Array, Values, result_dtype
from dml.storage.block import Block

# Kernel values are made and used in pieces. Each piece also sweeps the landmarks, so it has many rows.
_PIECE_CELLS, _PIECE_ROWS = 2**20, (256, 4096)
# Float32 is tried on this many landmarks, for at least this many kernel values, and may be this far off.
_TRIED_ROWS, _WORTH_FLOAT32, _FLOAT32_ERROR = 32, 1e6, 2e-5


@dataclass(frozen=True, eq=False)
class KernelMap(Transform):
    """`kernel(X, landmarks) @ right + offset`, or with no `right` the kernel values themselves."""

    kernel: KernelFunction
    landmarks: Values
    right: Array | None = None
    offset: Array | float = 0.0
    # The types of the result, and of the arithmetic.
    dtype: np.dtype = FLOAT64
    working: np.dtype = FLOAT64
    # Refuse NaN and infinity. A solver that has checked the rows that it uses reads the others as zeros.
    checked: bool = True

    reach = Reach.ROWS

    def suited_to(self, form: Form) -> "KernelMap":
        """With the input's type of result, and in float32 throughout if that changes the result little."""
        careful = replace(self, dtype=result_dtype(form.dtype))
        if careful.dtype != FLOAT32 or form.shape[0] * self.landmarks.shape[0] < _WORTH_FLOAT32:
            return careful
        quick, rows = replace(careful, working=FLOAT32), self.landmarks[:_TRIED_ROWS]
        with np.errstate(over="ignore", invalid="ignore"):
            expected = self._of(rows)
            error = np.linalg.norm(quick._of(rows) - expected)
        return (
            quick if error <= _FLOAT32_ERROR * np.linalg.norm(expected - expected.mean(axis=0)) else careful
        )

    def apply(self, block: Block) -> Block:
        if self.checked:
            block.require_finite()
        elif not np.isfinite(block.stored).all():
            block = block.storing(np.nan_to_num(block.stored, posinf=0, neginf=0))
        return block.holding(self._of(block.by_rows()), column_start=0)

    def _of(self, rows: Values) -> Array:
        if self.right is None:
            return self.kernel(rows, self.landmarks, self.working).astype(self.dtype, copy=False)
        out, right = np.empty((rows.shape[0], self.right.shape[1]), self.dtype), self.right
        for top in range(0, len(out), self._piece_rows):
            piece = slice(top, top + self._piece_rows)
            values = self.kernel(rows[piece], self.landmarks, self.working)
            right = right.astype(values.dtype, copy=False)
            if values.dtype == out.dtype and not np.any(self.offset):
                np.matmul(values, right, out=out[piece])
            else:
                np.add(values @ right, self.offset, out=out[piece])
        return out

    @property
    def _piece_rows(self) -> int:
        return int(np.clip(_PIECE_CELLS // self.landmarks.shape[0], *_PIECE_ROWS))

    def form(self, form: Form) -> Form:
        width = self.landmarks.shape[0] if self.right is None else self.right.shape[1]
        return Form((form.shape[0], width), self.dtype)

    @property
    def held_bytes(self) -> int:
        pieces = 0 if self.right is None else self.right.nbytes + 16 * self._piece_rows * len(self.right)
        return 16 * self.landmarks.size + pieces

    def apply_bytes(self, form: Form) -> int:
        return 16 * self.landmarks.size

    def fusion_key(self) -> Hashable | None:
        return None if self.right is None else signature(replace(self, right=None, offset=0.0))

    def fused(self, members: Sequence["KernelMap"]) -> "KernelMap":
        rights = [member.right for member in members if member.right is not None]
        offsets = [
            np.broadcast_to(one.offset, right.shape[1]) for one, right in zip(members, rights, strict=True)
        ]
        return replace(self, right=np.hstack(rights), offset=np.concatenate(offsets))
