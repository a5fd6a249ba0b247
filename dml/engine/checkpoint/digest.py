"""A name for a computation that is the same in any process, and differs if its result could."""

import dataclasses
import hashlib
from enum import Enum
from types import BuiltinFunctionType
from typing import Any

import numpy as np
import scipy.sparse

from dml.engine import settings
from dml.engine.checkpoint.code_parts import Code, code_parts
from dml.engine.report import Meter, Report
from dml.engine.view import View
from dml.numerics.arrays import Array
from dml.storage.fs.shared_folder import SharedFolder
from dml.storage.row_vectors import HeldVector, StoredVector
from dml.storage.scratch.folder import ScratchFolder
from dml.storage.scratch.vectors import ScratchVector
from dml.storage.source import Source
from dml.storage.workspace import Workspace
from dml.storage.zarr.fingerprints import Fingerprint, fingerprint, mapped_file
from dml.storage.zarr.location import ZarrPath

_BY_TEXT = frozenset({type(None), type(...), bool, int, float, complex, str, bytes, range, slice})
# They hold times and leftovers, on which no result depends.
_IGNORED = Meter, Report, Workspace
_COPIED_BYTES = 4_000_000


class OpaqueError(TypeError):
    """A value whose content cannot be seen, such as an open file."""


class UnknownJobError(ValueError):
    """A rerun could not tell whether it is the same job."""


class Digests:
    """The digests of one job. Its input is looked at once, by `of_job`."""

    def __init__(self) -> None:
        self._inputs: dict[Source, str] = {}
        self._is_job = self._by_parameters = False
        # Whether the user's word stands for the input.
        self.has_token = False
        # The scratch folders among the last value: a pass that is given one fills it.
        self.folders: list[ScratchFolder] = []

    def of_job(self, view: View, arguments: Any) -> str:
        """Estimators count by their parameters alone, since a fit is about to replace the rest."""
        data = self._input(view)
        self._by_parameters = True
        try:
            return self.of((data, arguments))
        finally:
            self._by_parameters = False

    def _input(self, value: View | Source) -> str:
        before = self._is_job, self._by_parameters
        self._is_job, self._by_parameters = True, False
        try:
            return self.of(value)
        finally:
            self._is_job, self._by_parameters = before

    def of(self, value: Any) -> str:
        self.folders = []
        try:
            return self._apart(value, [])
        except RecursionError:
            raise OpaqueError("a value that is nested too deeply") from None

    def _apart(self, value: Any, inside: list[int]) -> str:
        total = hashlib.sha256()
        self._add(value, total, inside, {})
        return total.hexdigest()

    def _add(self, value: Any, total: Any, inside: list[int], arrays: dict[int, tuple[Array, str]]) -> None:
        kind = type(value)
        if kind in _BY_TEXT:
            total.update(f"{value!r};".encode())
        elif kind in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            # Many trees or folds name one y. The array is kept, so that its id stays its own.
            if id(value) not in arrays:
                arrays[id(value)] = value, _array_digest(value, value.dtype)
            total.update(arrays[id(value)][1].encode())
        elif id(value) in inside:
            total.update(f"^{inside.index(id(value))};".encode())
        else:
            inside.append(id(value))
            total.update(f"{kind.__module__}.{kind.__qualname__}(".encode())
            for part in self._parts(value, inside):
                self._add(part, total, inside, arrays)
            total.update(b")")
            inside.pop()

    def _parts(self, value: Any, inside: list[int]) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            return value
        if kind is dict:
            return value.items()
        if kind in (set, frozenset):
            return sorted(self._apart(member, inside) for member in value)
        if isinstance(value, ScratchFolder):
            if value not in self.folders:
                self.folders.append(value)
            return [self.folders.index(value)]
        if isinstance(value, HeldVector):
            return [value.values]
        if isinstance(value, ScratchVector):
            return [value.shape, value.dtype, value.names]
        if isinstance(value, StoredVector):
            return [value.shape, (self._input if self._by_parameters else self._source)(value.source)]
        if isinstance(value, Source):
            return [self._source(value)]
        if isinstance(value, ZarrPath):
            return fingerprint(value)
        if isinstance(value, Fingerprint):
            return [value.name, value.stamp or self._token(f"{value.name} (which lists no times or ETags)")]
        if kind.__module__.startswith(("dml.engine.matrix", "dml.io")) and isinstance(
            getattr(value, "view", 0), View
        ):
            # A matrix, less its names.
            return [value.view]
        if isinstance(value, tuple) and kind.__module__.startswith("dml."):
            return value
        if self._by_parameters and hasattr(kind, "get_params"):
            return [value.get_params(deep=False)]
        if isinstance(value, _IGNORED):
            return []
        return _content(value)

    def _source(self, source: Source) -> str:
        if source in self._inputs:
            return self._inputs[source]
        identity = source.identity()
        if identity is None:
            identity = self._token("a Dask array or data frame")
        digest = self._apart((source.edges, source.dtype, source.density, identity), [])
        if self._is_job:
            self._inputs[source] = digest
        return digest

    def _token(self, what: str) -> str:
        if not self._is_job:
            # The token names the user's input, and nothing else.
            raise OpaqueError(what)
        if (token := settings.checkpoint_token()) is None:
            raise UnknownJobError(
                f"dml.checkpoint is set, but on a rerun dml could not tell whether {what} still holds the "
                "same values. Pass the path of a Zarr store, or set dml.checkpoint-token "
                "(DASK_DML__CHECKPOINT_TOKEN) to a text that you change whenever the values change."
            )
        self.has_token = True
        return token


def _array_digest(values: Array, dtype: Any) -> str:
    total = hashlib.sha256(repr((values.shape, dtype)).encode())
    if (mapped := mapped_file(values)) is not None:
        total.update(repr(mapped).encode())
    elif values.dtype.names:
        # The padding between fields holds anything.
        for name in values.dtype.names:
            total.update(_array_digest(values[name], values[name].dtype).encode())
    elif values.size:
        values = np.atleast_1d(values)
        step = max(_COPIED_BYTES * len(values) // max(values.nbytes, 1), 1)
        for start in range(0, len(values), step):
            total.update(np.ascontiguousarray(values[start : start + step], dtype).view(np.uint8))
    return total.hexdigest()


def _content(value: Any) -> Any:
    """The values that make up `value`."""
    kind = type(value)
    if isinstance(value, np.dtype | Enum):
        return [repr(value)]
    if isinstance(value, SharedFolder):
        # Its address, less its credentials.
        return [str(value)]
    if isinstance(value, np.generic):
        return [np.asarray(value)]
    if kind is np.ndarray:
        return [value.shape, value.tolist()]
    if scipy.sparse.issparse(value) and value.format in ("csr", "csc"):
        return [value.shape, value.data, *(_array_digest(at, "i8") for at in (value.indices, value.indptr))]
    if isinstance(value, Code):
        return code_parts(value)
    if kind.__module__.startswith("numba."):
        return [getattr(value, "py_func", None) or getattr(value, "__wrapped__", None) or repr(value)]
    if isinstance(value, np.ufunc) and vars(np).get(value.__name__) is value:
        return [repr(value)]
    if isinstance(value, np.ufunc) and "O" in "".join(value.types) and len(value.types) == 1:
        raise OpaqueError("a function made by numpy.frompyfunc")
    if dataclasses.is_dataclass(value) and kind.__module__.startswith("dml."):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        raise OpaqueError(f"a {kind.__module__}.{kind.__qualname__}") from None
    if isinstance(reduced, str):
        owner = value.__self__ if kind is BuiltinFunctionType else None
        return [getattr(value, "__module__", None), reduced, owner, getattr(value, "__wrapped__", None)]
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
