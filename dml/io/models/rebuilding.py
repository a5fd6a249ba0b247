"""An estimator from the tree that `flattening` made. Only what the catalog lists is ever built."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from dml.engine.budget import Budget
from dml.io.models import catalog
from dml.io.models.flattening import COLLECTIONS
from dml.numerics.arrays import Array
from dml.storage.scratch.kept_array import SHARE_IN_MEMORY, KeptArray

_FROM_ITEMS: dict[str, Callable[..., Any]] = {"slice": slice, "range": range, "complex": complex}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_SPARSE_FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")


class Rebuilder:
    """Turns JSON trees back into values. `read_member(node, dtype)` reads an array that is stored apart."""

    def __init__(self, packed: Array, read_member: Callable[[dict[str, Any], np.dtype], Array]) -> None:
        self._packed = packed
        self._read_member = read_member
        self._kept: dict[str, KeptArray] = {}
        self._kept_bytes = 0

    def rebuild(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.rebuild(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "array":
                return self._array(node)
            case "kept":
                return self._kept.get(node["member"]) or self._keep(node)
            case "scalar":
                return self._array(node["value"])[()]
            case "float":
                return float(node["value"])
            case "bytes":
                return bytes.fromhex(node["value"])
            case "dtype":
                return self._dtype(node["value"])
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
            case "distribution" if family := catalog.distribution(node["name"]):
                return family(*self.rebuild(node["args"]), **self.rebuild(node["kwds"]))
            case "name":
                return _find(node["name"])
            case "object":
                return self._object(node)
        raise ValueError(f"it holds a value of the unknown type {node['type']!r}")

    def _dtype(self, node: Any) -> np.dtype:
        return np.dtype(node) if isinstance(node, str) else np.lib.format.descr_to_dtype(self.rebuild(node))

    def _array(self, node: dict[str, Any]) -> Array:
        dtype, shape = self._dtype(node["dtype"]), node["shape"]
        count = math.prod(shape)
        if "member" in node:
            values = self._read_member(node, dtype)
        elif "items" in node:
            values = np.fromiter(self.rebuild(node["items"]), dtype, count)
        else:
            # frombuffer refuses types that hold pointers.
            values = np.frombuffer(self._packed, dtype, count, node["offset"]).copy()
        return np.asarray(values.reshape(shape), order=node.get("order", "C"))

    def _keep(self, node: dict[str, Any]) -> KeptArray:
        """Read now while there is room, and otherwise whenever it is needed."""
        dtype, shape, name = self._dtype(node["dtype"]), tuple(node["shape"]), node["member"]
        read = partial(self._read_member, node, dtype)
        self._kept_bytes += math.prod(shape) * dtype.itemsize
        fits = self._kept_bytes <= SHARE_IN_MEMORY * Budget.here().limit
        self._kept[name] = KeptArray(shape, dtype, read() if fits else None, name, None if fits else read)
        return self._kept[name]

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

    def _object(self, node: dict[str, Any]) -> Any:
        kind = _find(node["class"])
        is_estimator = isinstance(kind, type) and issubclass(kind, BaseEstimator)
        if not (is_estimator or catalog.is_splitter(kind) or catalog.is_record(kind)):
            raise ValueError(f"{node['class']} is not a class that models are built from")
        # Through the constructor, so that a parameter newer than the model takes its default.
        built = kind(**{name: self.rebuild(value) for name, value in node["parameters"].items()})
        for name, value in node["state"].items():
            if name.startswith("__") or callable(getattr(kind, name, None)):
                raise ValueError(f"it would replace the method {name} of {node['class']}")
            object.__setattr__(built, name, self.rebuild(value))
        return built


def _find(name: str) -> Any:
    if (thing := catalog.find(name)) is None:
        raise ValueError(f"it names {name}, which this release does not have or does not allow in a model")
    return thing
