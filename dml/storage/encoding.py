"""How stored numbers stand for values: markers of missing data, and the packing of the CF conventions."""

import base64
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dml.numerics.arrays import FLOAT64, Array, exact_dtype

LIMITS = "valid_range", "valid_min", "valid_max"
CF_ATTRIBUTES = "_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned", *LIMITS


@dataclass(frozen=True)
class Encoding:
    """A value is stored * scale + offset, or NaN if the stored number is in `missing` or is not `valid`."""

    missing: tuple[float, ...] = ()
    scale: float = 1.0
    offset: float = 0.0
    # NetCDF 3 has no unsigned integers, so it stores them as signed ones.
    unsigned: bool = False
    # The least and the greatest stored number that is data.
    valid: tuple[float, float] | None = None

    @property
    def packed(self) -> bool:
        return self.scale != 1 or self.offset != 0

    @property
    def changes_values(self) -> bool:
        return bool(self.missing) or self.packed or self.unsigned or self.valid is not None

    def decoded_dtype(self, stored: np.dtype) -> np.dtype:
        return FLOAT64 if self.packed else exact_dtype(stored)

    def is_missing(self, stored: Array) -> Array:
        mask = np.zeros_like(stored, bool)
        # Python numbers take the array's precision, so 1e20 finds its float32 neighbour.
        with np.errstate(over="ignore"):
            for marker in self.missing:
                mask |= stored == marker
        if self.valid is not None:
            numbers = self._numbers(stored)
            mask |= (numbers < self.valid[0]) | (numbers > self.valid[1])
        return mask

    def means_missing(self, number: Any, dtype: np.dtype) -> bool:
        stored = np.array([number], dtype.newbyteorder("="))
        return bool(np.isnan(stored[0]) or self.is_missing(stored)[0])

    def _numbers(self, stored: Array) -> Array:
        return stored.view(f"u{stored.itemsize}") if self.unsigned else stored

    def decode(self, stored: Array, out: Array) -> Array:
        out[...] = self._numbers(stored)
        if self.packed:
            out *= self.scale
            out += self.offset
        if self.missing or self.valid:
            np.copyto(out, np.nan, where=self.is_missing(stored))
        return out


def markers(missing_value: Any) -> tuple[float, ...]:
    """None, a number or several, as Python numbers. NaN needs no marker."""
    if missing_value is None:
        return ()
    values = np.ravel(missing_value)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"missing_value must be a number or a list of numbers, not {missing_value!r}.")
    return tuple(values[~np.isnan(values)].tolist())


def cf_encoding(attributes: Mapping[str, Any], dtype: np.dtype, v2_fill: Any, what: str) -> Encoding:
    """The encoding that an array's attributes declare. `v2_fill` is a Zarr v2 array's fill value, or None."""
    try:
        scale = float(np.asarray(attributes.get("scale_factor", 1)).item())
        offset = float(np.asarray(attributes.get("add_offset", 0)).item())
        missing = _declared(attributes.get("_FillValue")) + _declared(attributes.get("missing_value"))
    except (TypeError, ValueError, struct.error) as error:
        raise ValueError(
            f"Cannot decode {what}: scale_factor, add_offset, _FillValue and missing_value "
            f"must be numbers ({error})."
        ) from None
    # xarray keeps the marker of a v2 array in its fill value. Other writers just default that to 0.
    packed = scale != 1 or offset != 0
    if dtype.kind != "b" and v2_fill != 0 and ("_ARRAY_DIMENSIONS" in attributes or packed):
        missing += markers(v2_fill)
    unsigned = dtype.kind == "i" and str(attributes.get("_Unsigned")).lower() == "true"
    return Encoding(missing, scale, offset, unsigned, _valid(attributes, dtype, unsigned))


def _valid(attributes: Mapping[str, Any], dtype: np.dtype, unsigned: bool) -> tuple[float, float] | None:
    both, low, high = (_as_stored(attributes.get(name), dtype, unsigned) for name in LIMITS)
    if len(both) == 2:
        return both[0], both[1]
    if not low and not high:
        return None
    kind = np.dtype(f"u{dtype.itemsize}") if unsigned else dtype
    least, most = (-np.inf, np.inf) if kind.kind == "f" else (np.iinfo(kind).min, np.iinfo(kind).max)
    return low[0] if low else least, high[0] if high else most


def _as_stored(limit: Any, dtype: np.dtype, unsigned: bool) -> list[float]:
    """Empty if `dtype` cannot hold the limit. It is then not about stored numbers, and netCDF4 ignores it."""
    given = np.ravel(limit)
    if given.dtype.kind not in "iuf" or dtype.kind not in "iuf":
        return []
    with np.errstate(all="ignore"):
        stored = given.astype(dtype.newbyteorder("="))
    if not np.array_equal(stored, given):
        return []
    return (stored.view(f"u{dtype.itemsize}") if unsigned else stored).tolist()


def _declared(value: Any) -> tuple[float, ...]:
    if isinstance(value, str):
        # xarray writes a float as the base64 of its 8 bytes.
        value = struct.unpack("<d", base64.b64decode(value)) if value.endswith("=") else float(value)
    return markers(value)
