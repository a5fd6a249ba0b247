"""Files of intermediate results: data only, checksummed, and read by the release that wrote them.

A file is the length of a JSON header, the header, the bytes of its arrays, and a SHA-256 of all that.
"""

import hashlib
import json
import math
import sys
from collections.abc import Iterator
from enum import Enum
from typing import Any

import numpy as np
import scipy.sparse

from dml.numerics.arrays import Array

_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_SPARSE = {f"{layout}_array": getattr(scipy.sparse, f"{layout}_array") for layout in ("csr", "csc")}
# Objects of these packages can reach files, so a record never holds one.
_NOT_DATA = ("dml.cli", "dml.engine", "dml.io", "dml.launch", "dml.plotting", "dml.storage")
_DATA_ALL_THE_SAME = ("dml.engine.tasks.job.Partial", "dml.engine.report.Reads")
_LENGTH_BYTES, _SUM_BYTES, _READ_BYTES = 8, 32, 1 << 20


class NotDataError(TypeError):
    """A value that no record can hold, such as a function or another library's estimator."""


def encode(value: Any, name: str) -> Iterator[Any]:
    """The bytes of a record, in pieces. It can be read only as `name`."""
    arrays: list[Array] = []
    tree = _flatten(value, arrays)
    by_columns = [array.ndim == 2 and array.strides[0] < array.strides[1] for array in arrays]
    arrays = [array.T if turned else array for array, turned in zip(arrays, by_columns, strict=True)]
    forms = [(_flatten(np.lib.format.dtype_to_descr(array.dtype), []), array.shape) for array in arrays]
    header = json.dumps([tree, forms, by_columns]).encode()

    def pieces() -> Iterator[Any]:
        total = hashlib.sha256(name.encode())
        start = len(header).to_bytes(_LENGTH_BYTES, "little") + header
        total.update(start)
        yield start
        for array in arrays:
            total.update(stored := _bytes_of(np.ascontiguousarray(array)))
            yield stored
        yield total.digest()

    return pieces()


def is_intact(file: Any, size: int, name: str) -> bool:
    """Whether a record's checksum holds. It takes little memory."""
    total = hashlib.sha256(name.encode())
    for start in range(0, size - _SUM_BYTES, _READ_BYTES):
        total.update(file.read(min(_READ_BYTES, size - _SUM_BYTES - start)))
    return file.read() == total.digest()


def decode(file: Any, size: int, name: str) -> Any:
    """Raises `ValueError` if the record is damaged. No constructor runs, and no module is imported."""
    try:
        start = file.read(_LENGTH_BYTES)
        header = file.read(min(int.from_bytes(start, "little"), size))
        total, left = hashlib.sha256(name.encode() + start + header), size - len(start) - len(header)
        tree, forms, by_columns = json.loads(header)
        arrays = []
        for (description, shape), turned in zip(forms, by_columns, strict=True):
            dtype = np.lib.format.descr_to_dtype(_rebuild(description, []))
            left -= math.prod(shape) * dtype.itemsize
            if left < 0 or dtype.hasobject:
                raise ValueError("an array does not fit the file")
            array = np.empty(shape, dtype)
            file.readinto(stored := _bytes_of(array))
            total.update(stored)
            arrays.append(array.T if turned else array)
        if file.read() != total.digest():
            raise ValueError("the checksum differs")
        return _rebuild(tree, arrays)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"The record {name} is damaged: {error}") from None


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _flatten(value: Any, arrays: list[Array]) -> Any:
    """JSON's scalars stand for themselves, and anything else is a list that starts with its kind."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | np.generic) and not np.ma.isMA(value) and not value.dtype.hasobject:
        arrays.append(np.asarray(value))
        return ["array" if isinstance(value, np.ndarray) else "scalar", len(arrays) - 1]
    if isinstance(value, np.dtype):
        return ["dtype", _flatten(np.lib.format.dtype_to_descr(value), arrays)]
    tag, parts = kind.__name__, value
    if kind is dict:
        parts = [part for item in value.items() for part in item]
    elif kind in (range, slice):
        parts = value.start, value.stop, value.step
    elif kind in _SPARSE.values():
        parts = value.data, value.indices, value.indptr, value.shape
    elif kind not in _CONTAINERS.values():
        tag = f"{kind.__module__}.{kind.__name__}"
        if _data_class(tag) is not kind or not (isinstance(value, tuple) or hasattr(value, "__dict__")):
            raise NotDataError(f"it holds a {tag}")
        if not isinstance(value, tuple):
            parts = [value.value if isinstance(value, Enum) else vars(value)]
    return [tag, *(_flatten(part, arrays) for part in parts)]


def _rebuild(node: Any, arrays: list[Array]) -> Any:
    if not isinstance(node, list):
        return node
    tag, parts = node[0], [_rebuild(part, arrays) for part in node[1:]]
    if tag in _CONTAINERS:
        return _CONTAINERS[tag](parts)
    if tag in _SPARSE:
        matrix = _SPARSE[tag](tuple(parts[:3]), shape=parts[3])
        # SciPy's kernels trust the indices.
        matrix.check_format()
        return matrix
    match tag:
        case "array":
            return arrays[parts[0]]
        case "scalar":
            return arrays[parts[0]][()]
        case "dtype":
            return np.lib.format.descr_to_dtype(parts[0])
        case "dict":
            return dict(zip(parts[::2], parts[1::2], strict=True))
        case "range" | "slice":
            return (range if tag == "range" else slice)(*parts)
    if (kind := _data_class(tag)) is None:
        raise ValueError(f"it names {tag}")
    if issubclass(kind, tuple):
        return tuple.__new__(kind, parts)
    if issubclass(kind, Enum):
        return kind(parts[0])
    built = object.__new__(kind)
    vars(built).update(parts[0])
    return built


def _data_class(tag: str) -> type | None:
    module, _, name = tag.rpartition(".")
    if tag not in _DATA_ALL_THE_SAME and (not tag.startswith("dml.") or tag.startswith(_NOT_DATA)):
        return None
    kind = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return kind if isinstance(kind, type) and kind.__module__ == module else None
