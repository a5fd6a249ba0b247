"""Exponentials and cosines as polynomials that vectorise, fused with the arithmetic around them.

NumPy would go over the array once for each operation, and vectorises these in float64 on few processors.
"""

from functools import cache
from math import factorial, log, pi
from typing import Any

import numpy as np

from dml.numerics.arrays import FLOAT32, Array
from dml.numerics.jit import kernel


def decay_in_place(values: Array, rate: float) -> None:
    """`exp(-rate * values)`, for C-ordered values that are not negative. What would underflow is zero."""
    kind, info = values.dtype.type, np.finfo(values.dtype)
    bits = np.empty(values.shape[1], f"i{values.itemsize}")
    # Subnormal numbers, or their products, would slow every later multiplication many times over.
    least = kind(info.minexp // 3)
    layout = bits.dtype.type(1 - info.minexp), bits.dtype.type(info.nmant)
    slope = kind(max(-rate / log(2), float(info.min)))
    _decay(values, slope, least, _powers_of_two(values.dtype), *layout, bits, bits.view(kind))


def cosine_in_place(angles: Array, phases: Array, amplitude: float) -> None:
    """`amplitude * cos(angles + phases)`, for C-ordered angles and one phase for each column."""
    kind = angles.dtype.type
    turns = (phases / (2 * pi) % 1).astype(kind)
    terms = tuple(kind(amplitude * term) for term in _sine_terms(angles.dtype))
    _cosine(angles, kind(1 / (2 * pi)), turns, kind(0.25), terms)


@cache
def _powers_of_two(dtype: np.dtype) -> tuple[Any, ...]:
    """The series of `2**x` for `|x| <= 1/2`, from the highest power down."""
    return tuple(dtype.type(log(2) ** k / factorial(k)) for k in range(7 if dtype == FLOAT32 else 13, -1, -1))


@cache
def _sine_terms(dtype: np.dtype) -> list[float]:
    """The series of `sin(2 pi x) / x` in `x**2` for `|x| <= 1/4`, from the highest power down."""
    powers = range(6 if dtype == FLOAT32 else 10, -1, -1)
    return [(-1) ** k * (2 * pi) ** (2 * k + 1) / factorial(2 * k + 1) for k in powers]


@kernel
def _decay(
    values: Array, slope: Any, least: Any, terms: Any, bias: Any, shift: Any, bits: Array, scales: Array
) -> None:
    for i in range(len(values)):
        line = values[i]
        for j in range(len(line)):
            power = slope * line[j]
            live = power > least
            power = power if live else least
            whole = np.rint(power)
            rest, total = power - whole, terms[0]
            for term in terms[1:]:
                total = total * rest + term
            line[j] = total
            bits[j] = (np.int32(whole) + bias) << shift if live else 0
        # `scales` is `bits` read as floating-point numbers: whole powers of two.
        for j in range(len(line)):
            line[j] *= scales[j]


@kernel
def _cosine(angles: Array, to_turns: Any, phases: Array, quarter: Any, terms: Any) -> None:
    for i in range(len(angles)):
        line = angles[i]
        for j in range(len(line)):
            turns = line[j] * to_turns + phases[j]
            rest = quarter - abs(turns - np.rint(turns))
            square, total = rest * rest, terms[0]
            for term in terms[1:]:
                total = total * square + term
            line[j] = total * rest
