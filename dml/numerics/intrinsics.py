"""Processor instructions that numba does not expose, and the array views that kernels take."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numpy.typing import DTypeLike

from dml.numerics.arrays import Array

# Its declared type does not drop the typing context from the arguments.
intrinsic: Any = extending.intrinsic


def read_only(values: Array, dtype: DTypeLike | None = None) -> Array:
    """A C-ordered view. numba compiles again for each layout, and for arrays that are writeable."""
    view = np.require(np.asarray(values, dtype), requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit of a uint64."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 1))

    return types.uint64(types.uint64), build


@intrinsic
def choose(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A choice that is too hard to predict for the compiler to make a branch of it."""

    def build(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        chosen = builder.select(*arguments)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return if_true(types.boolean, if_true, if_true), build


@intrinsic
def add_pair(_: Any, address: Any, first: Any, second: Any) -> Any:
    """Add two numbers to the two float64 at an address, with one load and one store."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        kind, word = ir.VectorType(ir.DoubleType(), 2), ir.IntType(32)
        pair = builder.insert_element(ir.Constant(kind, None), arguments[1], word(0))
        pair = builder.insert_element(pair, arguments[2], word(1))
        pointer = builder.inttoptr(arguments[0], kind.as_pointer())
        builder.store(builder.fadd(builder.load(pointer, align=8), pair), pointer, align=8)
        return context.get_dummy_value()

    return types.void(types.uint64, types.float64, types.float64), build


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
