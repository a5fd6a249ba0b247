"""A fitted attribute with a value for each row, which stays in scratch space until it is asked for."""

from typing import Any

import dask
import dask.array as da
import numpy as np

from dml.engine.budget import Budget
from dml.storage.scratch.kept_array import KeptArray, pickles_need_values
from dml.storage.scratch.vectors import ScratchVector


class KeepsRows:
    """List it before `BaseEstimator`. Saving and pickling take the values along."""

    _kept_rows: dict[str, list[KeptArray]]

    def _keep_rows(self, name: str, vector: ScratchVector) -> None:
        self._kept_rows = {name: vector.kept_arrays()}

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())  # type: ignore[call-overload]
        if "_kept_rows" in state and pickles_need_values():
            state["_kept_rows"] = {
                name: [piece.by_value for piece in pieces] for name, pieces in self._kept_rows.items()
            }
        return state


class KeptAttribute:
    """A NumPy array from its first use on, if it fits in half of the memory limit. Otherwise a Dask array.

    An array that is set under its name takes precedence.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: KeepsRows | None, owner: type) -> Any:
        if model is None:
            return self
        if (pieces := vars(model).get("_kept_rows", {}).get(self._name)) is None:
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}")
        shape, dtype = (sum(piece.shape[0] for piece in pieces), *pieces[0].shape[1:]), pieces[0].dtype
        if 2 * np.prod(shape) * dtype.itemsize > Budget.here().limit:
            loads = (dask.delayed(piece.load, pure=False)() for piece in pieces)
            return da.concatenate(
                [da.from_delayed(load, piece.shape, dtype) for load, piece in zip(loads, pieces, strict=True)]
            )
        values, top = np.empty(shape, dtype), 0
        for piece in pieces:
            values[top : top + piece.shape[0]] = piece.load()
            top += piece.shape[0]
        vars(model)[self._name] = values
        del model._kept_rows
        return values
