"""An estimator from the tree that `flattening` made. Only what the catalog lists is ever built."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from dml.engine.budget import Budget
from dml.io.models import catalog
from dml.numerics.arrays import Array
from dml.storage.scratch.kept_array import SHARE_IN_MEMORY, KeptArray
from dml.storage.serialising.rebuilding import Rebuilder


class ModelRebuilder(Rebuilder):
    """`read_member(node, dtype)` reads an array that is stored apart."""

    def __init__(self, packed: Array, read_member: Callable[[dict[str, Any], np.dtype], Array]) -> None:
        self._packed = packed
        self._read_member = read_member
        self._kept: dict[str, KeptArray] = {}
        self._kept_bytes = 0

    def kept_array(self, node: dict[str, Any], dtype: np.dtype) -> Array:
        if "member" in node:
            return self._read_member(node, dtype)
        # frombuffer refuses types that hold pointers.
        return np.frombuffer(self._packed, dtype, math.prod(node["shape"]), node["offset"]).copy()

    def rebuild_object(self, node: dict[str, Any]) -> Any:
        match node["type"]:
            case "kept":
                return self._kept.get(node["member"]) or self._keep(node)
            case "distribution" if family := catalog.distribution(node["name"]):
                return family(*self.rebuild(node["args"]), **self.rebuild(node["kwds"]))
            case "name":
                return _find(node["name"])
            case "object":
                return self._object(node)
        raise ValueError(f"it holds a value of the unknown type {node['type']!r}")

    def _keep(self, node: dict[str, Any]) -> KeptArray:
        """Read now while there is room, and otherwise whenever it is needed."""
        dtype, shape, name = self.dtype(node["dtype"]), tuple(node["shape"]), node["member"]
        read = partial(self._read_member, node, dtype)
        self._kept_bytes += math.prod(shape) * dtype.itemsize
        fits = self._kept_bytes <= SHARE_IN_MEMORY * Budget.here().limit
        self._kept[name] = KeptArray(shape, dtype, read() if fits else None, name, None if fits else read)
        return self._kept[name]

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
