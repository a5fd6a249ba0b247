"""A value from the tree that `flattening` made."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import Bunch

from dml.numerics.arrays import Array
from dml.storage.serialising.flattening import COLLECTIONS

_FROM_ITEMS: dict[str, Callable[..., Any]] = {"slice": slice, "range": range, "complex": complex}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_SPARSE_FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")


class Rebuilder(ABC):
    """The counterpart of a `Flattener`."""

    @abstractmethod
    def kept_array(self, node: dict[str, Any], dtype: np.dtype) -> Array:
        """The array that `Flattener.keep_array` stored, in any shape."""

    @abstractmethod
    def rebuild_object(self, node: dict[str, Any]) -> Any:
        """The value that `Flattener.flatten_object` described. Raises `ValueError` if it is not allowed."""

    def rebuild(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.rebuild(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "array":
                return self._array(node)
            case "scalar":
                return self._array(node["value"])[()]
            case "float":
                return float(node["value"])
            case "bytes":
                return bytes.fromhex(node["value"])
            case "dtype":
                return self.dtype(node["value"])
            case "dict" | "bunch" as kind:
                entries = dict(zip(self.rebuild(node["keys"]), self.rebuild(node["values"]), strict=True))
                return entries if kind == "dict" else Bunch(**entries)
            case kind if kind in COLLECTIONS:
                return COLLECTIONS[kind](self.rebuild(node["items"]))
            case kind if kind in _FROM_ITEMS:
                return _FROM_ITEMS[kind](*self.rebuild(node["items"]))
            case "masked":
                parts = {name: self.rebuild(node[name]) for name in ("data", "mask", "fill_value")}
                return np.ma.MaskedArray(**parts)
            case "sparse":
                return self._sparse(node)
            case "RandomState" | "Generator":
                return self._random(node)
        return self.rebuild_object(node)

    def dtype(self, node: Any) -> np.dtype:
        return np.dtype(node) if isinstance(node, str) else np.lib.format.descr_to_dtype(self.rebuild(node))

    def _array(self, node: dict[str, Any]) -> Array:
        dtype, shape = self.dtype(node["dtype"]), node["shape"]
        if "items" in node:
            values = np.fromiter(self.rebuild(node["items"]), dtype, math.prod(shape))
        else:
            values = self.kept_array(node, dtype)
        return np.asarray(values.reshape(shape), order=node.get("order", "C"))

    def _sparse(self, node: dict[str, Any]) -> Any:
        layout, suffix = node["format"], "matrix" if node["matrix"] else "array"
        if layout not in _SPARSE_FORMATS:
            raise ValueError(f"it holds a sparse matrix of the unknown format {layout!r}")
        parts = tuple(
            self.rebuild(node[name]) for name in ("data", "coords", "indices", "indptr") if name in node
        )
        kind = getattr(scipy.sparse, f"{'coo' if 'coords' in node else layout}_{suffix}")
        matrix = kind(parts, shape=tuple(node["shape"]))
        if "indptr" in node:
            # SciPy's kernels trust the indices.
            matrix.check_format()
        return matrix.asformat(layout)

    def _random(self, node: dict[str, Any]) -> Any:
        state = self.rebuild(node["state"])
        if state["bit_generator"] not in _BIT_GENERATORS:
            raise ValueError(f"it holds the unknown random generator {state['bit_generator']!r}")
        bits = getattr(np.random, state["bit_generator"])(0)
        if node["type"] == "Generator":
            bits.state = state
            return np.random.Generator(bits)
        generator = np.random.RandomState(bits)
        generator.set_state(state)
        return generator
