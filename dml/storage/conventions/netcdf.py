"""The missing values of netCDF that xarray leaves in: the type's default fill, and invalid numbers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dml.storage.encoding import LIMITS, Encoding, cf_encoding

# What a cell holds that was never written. Bytes have none: every value of theirs may be data.
_DEFAULT_FILLS = {
    "i2": -(2**15) + 1,
    "i4": -(2**31) + 1,
    "i8": -(2**63) + 2,
    "u2": 2**16 - 1,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}
_PACKING = "scale_factor", "add_offset", "_Unsigned"


def default_fill(dtype: np.dtype) -> dict[str, Any]:
    """The attribute that a netCDF variable without `_FillValue` implies."""
    code = dtype.str[1:]
    return {"_FillValue": _DEFAULT_FILLS[code]} if code in _DEFAULT_FILLS else {}


def variable_encoding(data: Any, dtype: np.dtype) -> Encoding:
    """What is still to be decoded in a DataArray whose values have `dtype`.

    xarray moves the attributes that it has applied into `encoding`, and arithmetic drops that.
    """
    what, applied = "the DataArray", data.encoding
    # Limits are about stored numbers, but stay among the attributes of an anomaly, or of other units.
    left = cf_encoding({key: data.attrs[key] for key in data.attrs.keys() - LIMITS}, dtype, None, what)
    stored = np.dtype(applied.get("dtype", object))
    if stored.kind not in "iuf":
        return left
    is_netcdf = "source" in applied and "_FillValue" not in applied
    attributes = (default_fill(stored) if is_netcdf else {}) | data.attrs
    packing = {name: applied[name] for name in _PACKING if name in applied}
    if not packing:
        return cf_encoding(attributes, stored, None, what)
    found = cf_encoding(attributes | packing, stored, None, what)
    limited = found.valid is not None
    numbers = _unpacked([*found.missing, *(found.valid or ())], stored, packing)
    low_and_high = (min(numbers[-2:]), max(numbers[-2:])) if limited else None
    return replace(left, missing=tuple(numbers[: len(found.missing)]), valid=low_and_high)


def _unpacked(numbers: list[float], stored: np.dtype, packing: Mapping[str, Any]) -> list[float]:
    """By xarray itself, so that they are rounded as the values were."""
    import xarray

    # The cast wraps unsigned limits round, to the signed numbers that stand for them.
    packed = np.array([np.array(number).astype(stored) for number in numbers], stored)
    return xarray.decode_cf(xarray.Dataset({"v": ("i", packed, dict(packing))})).v.values.tolist()
