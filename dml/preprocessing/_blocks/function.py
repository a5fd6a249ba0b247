"""Apply a user's function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from dml.engine.view import Form, Reach, Transform
from dml.numerics.arrays import Values
from dml.storage.block import Block
from dml.transforms.foreign_method import as_columns


@dataclass(frozen=True)
class Finite(Transform):
    """The same values, if none is NaN or infinite."""

    def apply(self, block: Block) -> Block:
        block.require_finite()
        return block.copy()


@dataclass(frozen=True, eq=False)
class EachValue(Transform):
    """A ufunc of one argument. Sparse blocks stay sparse if it leaves zero alone."""

    function: np.ufunc
    # Pairs of a keyword and its value.
    options: tuple[tuple[str, Any], ...] = ()

    def _of_zero(self, dtype: np.dtype) -> Any:
        with np.errstate(all="ignore"):
            return self.function(np.zeros((), dtype), **dict(self.options))

    def apply(self, block: Block) -> Block:
        if self._of_zero(block.values.dtype) != 0:
            block = block.holding(block.dense())
        values = block.stored.astype(self._input_dtype(block.values.dtype), copy=False)
        out = block.fresh(self._of_zero(values.dtype).dtype)
        return block.storing(self.function(values, out=out, **dict(self.options)))

    def _input_dtype(self, dtype: np.dtype) -> np.dtype:
        # NumPy would take the logarithm of 8-bit counts in float16.
        return np.dtype(np.float32) if self._of_zero(dtype).dtype == np.float16 else dtype

    def form(self, form: Form) -> Form:
        zero = self._of_zero(self._input_dtype(form.dtype))
        return Form(form.shape, zero.dtype, form.density if zero == 0 else None)


@dataclass(frozen=True, eq=False)
class EachRow(Transform):
    """Any function of blocks of whole rows. `output` gives the width, type and density of its results."""

    function: Callable[..., Any]
    options: Mapping[str, Any]
    output: Form

    reach = Reach.ROWS

    @staticmethod
    def probed(function: Callable[..., Any], options: Mapping[str, Any], form: Form) -> "EachRow":
        """Try `function` on made-up rows, and refuse it if a row's result depends on the other rows."""
        rows = np.random.default_rng(0).uniform(0.1, 0.9, (5, form.shape[1]))
        rows = (rows if form.dtype.kind == "f" else 1 + 9 * rows).astype(form.dtype)
        with np.errstate(all="ignore"):
            whole, *parts = (
                _call(function, options, part if form.density is None else scipy.sparse.csr_array(part))
                for part in (rows, rows[:2], rows[2:])
            )
        together, *apart = (scipy.sparse.csr_array(part, dtype=float).toarray() for part in (whole, *parts))
        slack = 1e-5 * np.abs(together[np.isfinite(together)]).max(initial=0)
        if [part.shape for part in apart] != [(count, whole.shape[1]) for count in (2, 3)] or not np.allclose(
            together, np.vstack(apart), atol=slack, equal_nan=True
        ):
            raise ValueError(
                "The function's result for a row depends on the other rows, so it would depend on the "
                "chunking too; learn such statistics with an estimator, such as StandardScaler"
            )
        density = (form.density or 1.0) if scipy.sparse.issparse(whole) else None
        return EachRow(function, options, Form(whole.shape, whole.dtype, density))

    def apply(self, block: Block) -> Block:
        values = _call(self.function, self.options, block.array)
        if values.shape != (expected := (block.shape[0], self.output.shape[1])):
            raise ValueError(f"The function gave shape {values.shape} for a block, but {expected} is needed")
        return block.holding(values.astype(self.output.dtype, casting="same_kind", copy=False))

    def form(self, form: Form) -> Form:
        return self.output._replace(shape=(form.shape[0], self.output.shape[1]))


def _call(function: Callable[..., Any], options: Mapping[str, Any], values: Values) -> Values:
    # The function may write to its argument.
    return as_columns(function(values.copy(), **options))
