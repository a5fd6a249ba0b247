"""Array type names, and the rules for converting between them."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
# A 2-D NumPy array, or a SciPy CSR or CSC array.
Values: TypeAlias = Any

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
EPS64 = float(np.finfo(FLOAT64).eps)


def result_dtype(dtype: DTypeLike) -> np.dtype:
    """The type of results: float32 stays float32, and integers give float64."""
    dtype = np.dtype(dtype)
    return FLOAT32 if dtype.kind == "f" and dtype.itemsize <= 4 else FLOAT64


def exact_dtype(dtype: DTypeLike) -> np.dtype:
    """The smaller of float32 and float64 that holds the values of `dtype` unchanged."""
    return FLOAT32 if np.can_cast(dtype, FLOAT32) else FLOAT64


def all_finite(values: Array) -> bool:
    """Whether there is no NaN or infinity."""
    if values.dtype.char in "fd" and values.flags.forc:
        # One sweep that writes nothing. Only if the squares overflow is a second one needed.
        flat = values.ravel("K")
        with np.errstate(all="ignore"):
            if np.isfinite(flat @ flat):
                return True
    return values.dtype.kind != "f" or bool(np.isfinite(values).all())


def row_major(values: Values) -> Values:
    """Sparse values as a CSR array, and dense ones in C order."""
    return scipy.sparse.csr_array(values) if scipy.sparse.issparse(values) else np.ascontiguousarray(values)


def as_dense(values: Values) -> Array:
    """Sparse values as a NumPy array, and dense ones as they are."""
    return values.toarray() if scipy.sparse.issparse(values) else values
