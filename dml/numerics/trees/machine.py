"""What the tree kernels need from the processor and from numba."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from dml.numerics.arrays import Array


def read_only(values: Array, dtype: DTypeLike | None = None) -> Array:
    """A C-ordered view. numba compiles again for each layout, and for arrays that are writeable."""
    view = np.require(values, dtype, "CA").view()
    view.flags.writeable = False
    return view


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit of a uint64."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 1))

    return types.uint64(types.uint64), build


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start loading the cache line at an address. A wrong address does no harm."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        signature = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], signature)
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(0), word(3), word(1)])
        return context.get_dummy_value()

    return types.void(types.uint64), build
