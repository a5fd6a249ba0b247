"""Products of columns, in order of degree and then of their factors.

Term 0 is the constant. The children of term `t` are its products with the columns from `firsts[t]` on, and
all children follow term 0 in the order of their parents.
"""

from math import comb

import numpy as np

from dml.numerics.arrays import Array
from dml.numerics.jit import kernel


def term_count(columns: int, degree: int, distinct: bool) -> int:
    """The terms of at most that degree. With `distinct`, no column is a factor twice."""
    if distinct or degree < 0:
        return sum(comb(columns, size) for size in range(degree + 1))
    return comb(columns + degree, degree)


def first_factors(columns: int, degree: int, distinct: bool) -> Array:
    """`firsts`, for the terms below that degree."""
    levels = [np.zeros(min(degree, 1), np.intp)]
    for _ in range(degree - 1):
        children = columns - levels[-1]
        last = np.arange(children.sum()) - np.repeat(np.cumsum(children) - columns, children)
        levels.append(last + distinct)
    return np.concatenate(levels)


@kernel
def dense_terms(values: Array, firsts: Array, out: Array) -> None:
    for i in range(len(values)):
        terms, end = out[i], 1
        terms[0] = 1
        for parent in range(len(firsts)):
            factors, value = values[i, firsts[parent] :], terms[parent]
            children = terms[end : end + len(factors)]
            for j in range(len(factors)):
                children[j] = value * factors[j]
            end += len(factors)


@kernel
def sparse_terms(
    data: Array, indices: Array, starts: Array, firsts: Array, bases: Array, out: Array, out_terms: Array
) -> None:
    """The terms of each CSR row's entries, row after row. Child `j` of term `t` is term `bases[t] + j`."""
    end = 0
    for i in range(len(starts) - 1):
        parent, entry = end, starts[i]
        out[end], out_terms[end] = 1, 0
        end += 1
        while parent < end and out_terms[parent] < len(firsts):
            term, value = out_terms[parent], out[parent]
            while entry > starts[i] and indices[entry - 1] >= firsts[term]:
                entry -= 1
            while entry < starts[i + 1] and indices[entry] < firsts[term]:
                entry += 1
            count = starts[i + 1] - entry
            factors, columns = data[entry : entry + count], indices[entry : entry + count]
            children, child_terms, base = out[end : end + count], out_terms[end : end + count], bases[term]
            for j in range(count):
                children[j], child_terms[j] = value * factors[j], base + columns[j]
            parent, end = parent + 1, end + count
