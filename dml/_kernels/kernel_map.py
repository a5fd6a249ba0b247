"""Kernel values against landmark rows, and linear maps of them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dml._kernels.kernel_functions import KernelFunction
from dml._kernels.polynomial import SplitPolynomial
from dml.engine.log import log_rejected, log_taken
from dml.engine.signature import signature
from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import FLOAT32, FLOAT64, Array, Values, all_finite, as_dense, result_dtype
from dml.storage.block import Block

# Kernel values are made and used in pieces. Each piece also sweeps the landmarks, so it has many rows.
_PIECE_CELLS, _PIECE_ROWS = 2**20, (256, 4096)
# With fewer kernel values than this, float32 saves less time than trying it takes.
_WORTH_FLOAT32 = 1e6
# It is tried on about this many landmarks. Its error there may be this share of the results' deviation.
_TRIED_ROWS, _FLOAT32_ERROR = 32, 2e-5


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
        large = form.shape[0] * self.landmarks.shape[0] >= _WORTH_FLOAT32
        # Only the RBF kernel has a float32 form.
        if careful.dtype != FLOAT32 or not large or self.kernel.metric != "rbf":
            return careful
        quick, rows = replace(careful, working=FLOAT32), self._trial_rows()
        with np.errstate(over="ignore", invalid="ignore"):
            expected = self._of(rows)
            error = np.linalg.norm(quick._of(rows) - expected)
            allowed = _FLOAT32_ERROR * np.linalg.norm(expected - expected.mean(axis=0))
        accurate = error <= allowed
        log = log_taken if accurate else log_rejected
        log("The kernel map", "float32", f"error {error:.2g} on trial rows, against {allowed:.2g} allowed")
        return quick if accurate else careful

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
            if self._split is not None:
                product = self._split.times(as_dense(rows[piece]), right)
                # Otherwise a row has no split form, or overflows, which the plain kernel will report.
                if all_finite(product):
                    np.add(product, self.offset, out=out[piece])
                    continue
            values = self.kernel(rows[piece], self.landmarks, self.working)
            right = right.astype(values.dtype, copy=False)
            if values.dtype == out.dtype and not np.any(self.offset):
                np.matmul(values, right, out=out[piece])
            else:
                np.add(values @ right, self.offset, out=out[piece])
        return out

    @cached_property
    def _split(self) -> SplitPolynomial | None:
        return self.kernel.split(self.landmarks)

    def _trial_rows(self) -> Values:
        """Landmarks from all over the data, and those with the largest coefficients, which cancel most."""
        count = self.landmarks.shape[0]
        chosen = np.linspace(0, count - 1, _TRIED_ROWS).astype(int)
        if self.right is not None:
            sizes = np.einsum("ij,ij->i", self.right, self.right)
            chosen = np.append(chosen, np.argsort(sizes)[-_TRIED_ROWS // 4 :])
        return self.landmarks[np.unique(chosen)]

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
