"""A value as a tree of JSON values plus arrays. `rebuilding` is the way back.

None, booleans, integers, finite floats, strings and lists stand for themselves. Anything else is an object
whose "type" says what it is (docs/formats.md).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import Bunch

from dml.numerics.arrays import Array

COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}


class Flattener(ABC):
    """Knows the values of Python, NumPy and SciPy. A subclass stores the arrays, and knows other objects."""

    @abstractmethod
    def keep_array(self, values: Array, node: dict[str, Any], place: str) -> None:
        """Store an array of numbers, and note in its `node` where to find it."""

    @abstractmethod
    def flatten_object(self, value: Any, place: str) -> dict[str, Any]:
        """The node of any other value. Raises `TypeError` if it cannot be stored."""

    def flatten(self, value: Any, place: str) -> Any:
        """`place` is how the user would reach `value`, such as "PCA.mean_"."""
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"type": "float", "value": repr(value)}
        if kind is np.ndarray or kind is np.memmap:
            return self._array(value, place)
        if isinstance(value, np.generic):
            return {"type": "scalar", "value": self._array(np.asarray(value), place)}
        if kind is list:
            return self._items(value, place)
        if kind in COLLECTIONS.values():
            return {"type": kind.__name__, "items": self._items(value, place)}
        if kind is dict or kind is Bunch:
            return {
                "type": kind.__name__.lower(),
                "keys": self._items(value, f"the keys of {place}"),
                "values": [self.flatten(item, f"{place}[{key!r}]") for key, item in value.items()],
            }
        if kind is slice or kind is range:
            return {"type": kind.__name__, "items": self._items((value.start, value.stop, value.step), place)}
        if kind is complex:
            return {"type": "complex", "items": self._items((value.real, value.imag), place)}
        if kind is bytes:
            return {"type": "bytes", "value": value.hex()}
        if isinstance(value, np.dtype):
            return {"type": "dtype", "value": self._dtype(value, place)}
        if kind is np.ma.MaskedArray:
            parts = {"data": np.asarray(value.data), "mask": value.mask, "fill_value": value.fill_value}
            return {"type": "masked", **self.fields(parts, place)}
        if scipy.sparse.issparse(value):
            return self._sparse(value, place)
        if kind is np.random.RandomState:
            return {"type": "RandomState", "state": self.flatten(value.get_state(legacy=False), place)}
        if kind is np.random.Generator:
            return {"type": "Generator", "state": self.flatten(value.bit_generator.state, place)}
        return self.flatten_object(value, place)

    def _items(self, values: Iterable[Any], place: str) -> list[Any]:
        return [
            value if type(value) in (str, int) else self.flatten(value, f"{place}[{index}]")
            for index, value in enumerate(values)
        ]

    def fields(self, values: Mapping[str, Any], place: str) -> dict[str, Any]:
        return {name: self.flatten(value, f"{place}.{name}") for name, value in values.items()}

    def _dtype(self, dtype: np.dtype, place: str) -> Any:
        if hasattr(dtype, "na_object"):
            raise TypeError(f"Cannot save {place}, which has the dtype {dtype}. Use dtype=object.")
        if dtype.names is None:
            return "T" if dtype.kind == "T" else dtype.str
        return self.flatten(np.lib.format.dtype_to_descr(dtype), place)

    def _array(self, values: Array, place: str) -> dict[str, Any]:
        node = {"type": "array", "dtype": self._dtype(values.dtype, place), "shape": list(values.shape)}
        if values.flags.fnc or (
            values.ndim == 2 and values.strides[0] < values.strides[1] and not values.flags.c_contiguous
        ):
            # BLAS rounds differently for the other order, and what is loaded should give the same bits.
            node["order"] = "F"
        if values.dtype.hasobject or values.dtype.kind == "T":
            node["items"] = self._items(values.ravel().tolist(), place)
        else:
            self.keep_array(values, node, place)
        return node

    def _sparse(self, matrix: Any, place: str) -> dict[str, Any]:
        if matrix.format in ("csr", "csc"):
            parts = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
        else:
            entries = matrix.tocoo()
            parts = {"data": entries.data, "coords": entries.coords}
        return {
            "type": "sparse",
            "format": matrix.format,
            "matrix": isinstance(matrix, scipy.sparse.spmatrix),
            "shape": [int(length) for length in matrix.shape],
            **self.fields(parts, place),
        }
