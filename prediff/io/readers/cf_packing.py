"""How a CF variable's stored numbers become values: scale, fill values and valid range."""

import numpy as np
import xarray as xr

from prediff.io.readers.source import Encoding
from prediff.io.units import Units

MRMS_NO_ECHO = -99


def is_unsigned(field: xr.Variable) -> bool:
    """Whether unsigned numbers are stored as signed ones, as classic NetCDF must."""
    return str(field.encoding.get("_Unsigned")).lower() == "true"


def as_unsigned(codes: np.ndarray) -> np.ndarray:
    """The same bits as unsigned integers."""
    return codes.view(codes.dtype.str.replace("i", "u"))


def scan_encoding(field: xr.Variable, units: Units | None, stored: bool) -> Encoding:
    """That of the numbers in the file if `stored`, or else of those that xarray gives."""
    attrs = field.encoding | field.attrs
    dtype = np.dtype(attrs.get("dtype", field.dtype))

    def numbers(key: str) -> list[float]:
        values = np.ravel(attrs[key] if attrs.get(key) is not None else [])
        unsigned = is_unsigned(field) and values.dtype.kind == "i"
        return (as_unsigned(values.astype(dtype)) if unsigned else values).astype(float).tolist()

    gain, offset = (*numbers("scale_factor"), 1.0)[0], (*numbers("add_offset"), 0.0)[0]
    lowest, highest = (*numbers("valid_min"), -np.inf)[0], (*numbers("valid_max"), np.inf)[0]
    valid = np.array(numbers("valid_range") or [lowest, highest])
    # The limits are packed like the data, unless their type shows that they are not.
    stated = [attrs[key] for key in ("valid_range", "valid_min", "valid_max") if key in attrs]
    if stated and dtype.kind != "f" and np.asarray(stated[0]).dtype.kind == "f":
        valid = np.rint((valid - offset) / gain)
    # xarray moves to the encoding what it has applied.
    packing = {"scale_factor", "add_offset"}
    if not stored and (
        field.encoding.keys() & packing or not field.attrs.keys() & {*packing, "_FillValue"}
    ):
        slack = np.array([-0.5, 0.5]) * (dtype.kind != "f")  # for the rounding in unpacking
        low, high = (valid + slack) * gain + offset
        return Encoding(valid=(float(low), float(high)) if stated else None)

    fill, missing = numbers("_FillValue"), numbers("missing_value")
    if not fill and dtype.kind in "iu" and dtype.itemsize > 1:  # NetCDF's own, where unwritten
        fill = [np.iinfo(dtype).max if dtype.kind == "u" else np.iinfo(dtype).min + 1]
    if units and units.kind == "reflectivity":
        dry = {MRMS_NO_ECHO} & set(missing) - set(fill)
    else:  # Zarr's default fill value is 0, and no rain is never missing.
        dry = {0} & {*fill, *missing} if not offset else set()
    low, high = valid.tolist()
    no_coverage = tuple(code for code in {*fill, *missing} - dry if not np.isnan(code))
    return Encoding(gain, offset, tuple(dry), no_coverage, (low, high) if stated else None)
