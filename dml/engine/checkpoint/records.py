"""The files of a checkpoint: data only, checksummed, and read by the release that wrote them.

A file is a series of .npy arrays, of which the first holds the JSON tree, and then a SHA-256 of them.
"""

import hashlib
import json
import sys
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np

from dml.numerics.arrays import Array
from dml.storage.serialising.flattening import Flattener
from dml.storage.serialising.rebuilding import Rebuilder

# Objects of these packages can reach files, so a record never holds one, but for two that hold only data.
_NOT_DATA = ("dml.cli", "dml.engine", "dml.io", "dml.launch", "dml.plotting", "dml.storage")
_ENGINE_DATA = ("dml.engine.tasks.job.Partial", "dml.engine.report.Reads")
_SUM_BYTES, _READ_BYTES = 32, 1 << 20


def write(file: Any, value: Any, name: str) -> None:
    """Raises `TypeError` if `value` holds anything but data. The record can be read only as `name`."""
    flattener, total = _StateFlattener(), hashlib.sha256(name.encode())
    tree = json.dumps([flattener.flatten(value, "a result"), len(flattener.arrays)])

    def put(data: bytes) -> None:
        total.update(data)
        file.write(data)

    for array in (np.frombuffer(tree.encode(), np.uint8), *flattener.arrays):
        np.lib.format.write_array(SimpleNamespace(write=put), array, allow_pickle=False)
    file.write(total.digest())


def is_intact(file: Any, size: int, name: str) -> bool:
    """Whether a record's checksum holds. It takes little memory."""
    total = hashlib.sha256(name.encode())
    for start in range(0, size - _SUM_BYTES, _READ_BYTES):
        total.update(file.read(min(_READ_BYTES, size - _SUM_BYTES - start)))
    return file.read() == total.digest()


def read(file: Any, size: int, name: str) -> Any:
    """Raises `ValueError` if the record is damaged. No constructor of dml runs, and no module is imported."""
    if not is_intact(file, size, name):
        raise ValueError(f"The record {name} is damaged")
    file.seek(0)
    tree, count = json.loads(np.lib.format.read_array(file).tobytes())
    return _StateRebuilder([np.lib.format.read_array(file) for _ in range(count)]).rebuild(tree)


class _StateFlattener(Flattener):
    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def keep_array(self, values: Array, node: dict[str, Any], place: str) -> None:
        node["position"] = len(self.arrays)
        self.arrays.append(values)

    def flatten_object(self, value: Any, place: str) -> dict[str, Any]:
        name = f"{type(value).__module__}.{type(value).__name__}"
        if _data_class(name) is not type(value):
            raise TypeError(f"{place} is a {name}, which is not data")
        content = (
            tuple(value)
            if isinstance(value, tuple)
            else value.value
            if isinstance(value, Enum)
            else vars(value)
        )
        return {"type": "object", "class": name, "content": self.flatten(content, place)}


class _StateRebuilder(Rebuilder):
    def __init__(self, arrays: list[Array]) -> None:
        self._arrays = arrays

    def kept_array(self, node: dict[str, Any], dtype: np.dtype) -> Array:
        return self._arrays[node["position"]]

    def rebuild_object(self, node: dict[str, Any]) -> Any:
        if (kind := _data_class(node["class"])) is None:
            raise ValueError(f"A record names {node['class']}, which is not data")
        content = self.rebuild(node["content"])
        if issubclass(kind, tuple):
            return tuple.__new__(kind, content)
        if issubclass(kind, Enum):
            return kind(content)
        built = object.__new__(kind)
        vars(built).update(content)
        return built


def _data_class(name: str) -> type | None:
    module, _, short = name.rpartition(".")
    if name not in _ENGINE_DATA and (not name.startswith("dml.") or name.startswith(_NOT_DATA)):
        return None
    kind = getattr(sys.modules.get(module), "__dict__", {}).get(short)
    return kind if isinstance(kind, type) and kind.__module__ == module else None
