"""From the quantities that radar files hold to rain rate in mm/h."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from prediff.errors import InputError

MARSHALL_PALMER = (200.0, 1.6)  # a and b in Z = a R^b
NO_ECHO_DBZ = -31.5  # The bottom of the usual 8-bit scale, and all below it.
FILL_BELOW_DBZ = -100.0
FILL_ABOVE_RATE = 5000.0  # mm/h, or 82 dBZ

_MILLIMETRES = {"mm": 1.0, "kgm-2": 1.0, "kg/m2": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4}
_HOURS = {"s": 1 / 3600, "sec": 1 / 3600, "min": 1 / 60, "h": 1, "hr": 1, "hour": 1, "day": 24}
_DEPTH, _TIME = "|".join(_MILLIMETRES), "|".join(_HOURS)
_UNITS = re.compile(
    rf"(?P<depth>{_DEPTH})(?:(?:/|per)(?P<count>[1-9]\d*)?(?P<over>{_TIME})|(?P<per>{_TIME})-1)?"
)


@dataclass(frozen=True)
class Units:
    """`factor` takes a rate to mm/h, or an amount to mm."""

    kind: Literal["rate", "amount", "reflectivity"]
    factor: float = 1.0


def parse_units(text: str) -> Units | None:
    """Understand spellings such as "mm/hr", "kg m**-2 s**-1", "mm" and "dBZ"; else None."""
    compact = re.sub(r"[\s*^.]", "", text.lower())
    compact = re.sub("millimet(er|re)s?", "mm", re.sub("inch(es)?", "in", compact))
    if compact == "dbz":
        return Units("reflectivity")
    match = _UNITS.fullmatch(compact)
    if not match:
        return None
    depth, time = _MILLIMETRES[match["depth"]], match["over"] or match["per"]
    if not time:
        return Units("amount", depth)
    return Units("rate", depth / (_HOURS[time] * int(match["count"] or 1)))


def require_units(text: str | None, owner: object) -> Units:
    """Like `parse_units`, but refuses other units in the name of `owner`."""
    units = parse_units(text) if text else None
    if units is None:
        found = f"units {text!r} are not those of rain" if text else "no units are given"
        raise InputError(f"{owner}: {found}; state them with --units (mm/h, mm, dBZ, ...)")
    return units


def to_rate(
    values: np.ndarray, units: Units, hours: float, zr: tuple[float, float] = MARSHALL_PALMER
) -> tuple[np.ndarray, int]:
    """Float32 mm/h, and the number of impossible values, which become NaN.

    Amounts fell over `hours`. Impossible values are negative rates, infinities and fill values.
    """
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, copy=False)
        if units.kind == "reflectivity":
            rate = np.exp(values * np.float32(np.log(10) / 10 / zr[1])) * zr[0] ** (-1 / zr[1])
            rate[values <= NO_ECHO_DBZ] = 0
            impossible = (values < FILL_BELOW_DBZ) & (values > -np.inf)
        else:
            rate = values * np.float32(units.factor / (hours if units.kind == "amount" else 1))
            impossible = rate < 0
    impossible |= rate > FILL_ABOVE_RATE
    rate[impossible] = np.nan
    return rate, int(np.count_nonzero(impossible))
