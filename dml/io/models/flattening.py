"""An estimator as a tree of JSON values plus arrays. `rebuilding` is the way back.

None, booleans, integers, finite floats, strings and lists stand for themselves. Anything else is an object
whose "type" says what it is (docs/formats.md).
"""

import dataclasses
import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch

from dml.io.models import catalog
from dml.numerics.arrays import Array
from dml.storage.output.zarr_writer import is_plain
from dml.storage.scratch.kept_array import KeptArray, name_by_content

COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
# A file apiece would make a forest take minutes, so smaller arrays below the top level share one.
_OWN_ARRAY_BYTES = 1 << 20


class Flattener:
    """Turns values into JSON trees, and gathers their arrays."""

    def __init__(self) -> None:
        # Arrays to be stored under their own name, each with its node, in which the writer notes the chunks.
        self.members: dict[str, tuple[Array | KeptArray, dict[str, Any]]] = {}
        self.packed = bytearray()

    def flatten(self, value: Any, place: str) -> Any:
        """`place` is how the user would reach `value`, such as "PCA.mean_"."""
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"type": "float", "value": repr(value)}
        if kind is np.ndarray or kind is np.memmap:
            return self._array(value, place)
        if kind is KeptArray:
            return self._kept(value)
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
            return {"type": "masked", **self._fields(parts, place)}
        if scipy.sparse.issparse(value):
            return self._sparse(value, place)
        if kind is np.random.RandomState:
            return {"type": "RandomState", "state": self.flatten(value.get_state(legacy=False), place)}
        if kind is np.random.Generator:
            return {"type": "Generator", "state": self.flatten(value.bit_generator.state, place)}
        family = getattr(value, "dist", None)
        if family is not None and type(family) is type(catalog.distribution(getattr(family, "name", None))):
            parts = {"name": family.name, "args": value.args, "kwds": value.kwds}
            return {"type": "distribution", **self._fields(parts, place)}
        return self._named(value, place)

    def _items(self, values: Iterable[Any], place: str) -> list[Any]:
        return [
            value if type(value) in (str, int) else self.flatten(value, f"{place}[{index}]")
            for index, value in enumerate(values)
        ]

    def _fields(self, values: Mapping[str, Any], place: str) -> dict[str, Any]:
        return {name: self.flatten(value, f"{place}.{name}") for name, value in values.items()}

    def _dtype(self, dtype: np.dtype, place: str) -> Any:
        if hasattr(dtype, "na_object"):
            raise TypeError(f"Cannot save {place}, which has the dtype {dtype}. Use dtype=object.")
        if dtype.names is None:
            return "T" if dtype.kind == "T" else dtype.str
        return self.flatten(np.lib.format.dtype_to_descr(dtype), place)

    def _array(self, values: Array, place: str) -> dict[str, Any]:
        node = {"type": "array", "dtype": self._dtype(values.dtype, place), "shape": list(values.shape)}
        if values.flags.fnc:
            # BLAS rounds differently for the other order, and a loaded model should give the same bits.
            node["order"] = "F"
        attribute = place.partition(".")[2]
        is_top_level = attribute.isidentifier() and attribute.endswith("_") and not attribute.startswith("_")
        if values.dtype.hasobject or values.dtype.kind == "T":
            node["items"] = self._items(values.ravel().tolist(), place)
        elif values.ndim and is_plain(values.dtype) and (is_top_level or values.nbytes >= _OWN_ARRAY_BYTES):
            name = (
                attribute if is_top_level and attribute not in self.members else f"array-{len(self.members)}"
            )
            node["member"] = name
            self.members[name] = values, node
        else:
            node["offset"] = len(self.packed)
            self.packed += values.tobytes()
        return node

    def _kept(self, kept: KeptArray) -> dict[str, Any]:
        """Stored once, however many members of an ensemble hold it."""
        name = kept.name or name_by_content(kept.load())
        node = {"type": "kept", "dtype": kept.dtype.str, "shape": list(kept.shape), "member": name}
        return self.members.setdefault(name, (kept, node))[1]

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
            **self._fields(parts, place),
        }

    def _named(self, value: Any, place: str) -> dict[str, Any]:
        kind = type(value)
        is_definition = inspect.isclass(value) or inspect.isroutine(value) or kind is np.ufunc
        thing = value if is_definition else kind
        name = catalog.name_of(thing)
        if name and is_definition:
            return {"type": "name", "name": name}
        if name and isinstance(value, BaseEstimator):
            parameters = value.get_params(deep=False)
            state = {key: item for key, item in vars(value).items() if key not in parameters}
        elif name and catalog.is_splitter(kind):
            # The repeated splitters keep some of their parameters in `cvargs`.
            held = {**getattr(value, "cvargs", {}), **vars(value)}
            parameters, state = {key: held[key] for key in inspect.signature(kind).parameters}, {}
        elif name and dataclasses.is_dataclass(kind):
            fields = dataclasses.fields(kind)
            parameters = {field.name: getattr(value, field.name) for field in fields if field.init}
            state = {field.name: getattr(value, field.name) for field in fields if not field.init}
        elif name and catalog.is_record(kind):
            parameters, state = value._asdict(), {}
        else:
            label = f"{getattr(thing, '__module__', None) or ''}.{getattr(thing, '__name__', thing)}"
            raise TypeError(
                f"Cannot save {place}, which is {'' if is_definition else 'a '}{label.lstrip('.')}. A saved "
                "model holds no code: only data, dml's estimators and functions, NumPy's ufuncs, and "
                "scikit-learn's Pipeline and splitters."
            )
        return {
            "type": "object",
            "class": name,
            "parameters": self._fields(parameters, place),
            "state": self._fields(state, place),
        }
