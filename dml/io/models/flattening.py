"""An estimator as a tree of JSON values, and the arrays of its Zarr group."""

import dataclasses
import inspect
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from dml.io.models import catalog
from dml.numerics.arrays import Array
from dml.storage.output.zarr_writer import is_plain
from dml.storage.scratch.kept_array import KeptArray, name_by_content
from dml.storage.serialising.flattening import Flattener

# A file apiece would make a forest take minutes, so smaller arrays below the top level share one.
_OWN_ARRAY_BYTES = 1 << 20


class ModelFlattener(Flattener):
    def __init__(self) -> None:
        # Arrays to be stored under their own name, each with its node, in which the writer notes the chunks.
        self.members: dict[str, tuple[Array | KeptArray, dict[str, Any]]] = {}
        self.packed = bytearray()

    def keep_array(self, values: Array, node: dict[str, Any], place: str) -> None:
        attribute = place.partition(".")[2]
        is_top_level = attribute.isidentifier() and attribute.endswith("_") and not attribute.startswith("_")
        if values.ndim and is_plain(values.dtype) and (is_top_level or values.nbytes >= _OWN_ARRAY_BYTES):
            is_free = is_top_level and attribute not in self.members
            node["member"] = attribute if is_free else f"array-{len(self.members)}"
            self.members[node["member"]] = values, node
        else:
            node["offset"] = len(self.packed)
            self.packed += values.tobytes()

    def flatten_object(self, value: Any, place: str) -> dict[str, Any]:
        if type(value) is KeptArray:
            return self._kept(value)
        family = getattr(value, "dist", None)
        if family is not None and type(family) is type(catalog.distribution(getattr(family, "name", None))):
            parts = {"name": family.name, "args": value.args, "kwds": value.kwds}
            return {"type": "distribution", **self.fields(parts, place)}
        return self._named(value, place)

    def _kept(self, kept: KeptArray) -> dict[str, Any]:
        """Stored once, however many members of an ensemble hold it."""
        name = kept.name or name_by_content(kept.load())
        node = {"type": "kept", "dtype": kept.dtype.str, "shape": list(kept.shape), "member": name}
        return self.members.setdefault(name, (kept, node))[1]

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
            "parameters": self.fields(parameters, place),
            "state": self.fields(state, place),
        }
