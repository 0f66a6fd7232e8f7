"""Times in file names."""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np

from prediff.errors import InputError

_CALENDAR = re.compile(r"(?<!\d)(\d{4})-?(\d\d)-?(\d\d)\D?(\d\d)[:-]?(\d\d)(?:[:-]?(\d\d))?(?!\d)")
_METEOSWISS = re.compile(r"[A-Z]{3}(\d{9})\D")  # year, day of the year, hour and minute


def time_in_name(path: Path) -> np.datetime64 | None:
    with suppress(ValueError):
        if match := _CALENDAR.search(path.name):
            return np.datetime64("{}-{}-{}T{}:{}:{}".format(*match.groups("00")), "s")
        if match := _METEOSWISS.match(path.name):
            return np.datetime64(datetime.strptime(match[1], "%y%j%H%M"), "s")
    return None


def require_time_in_name(path: Path) -> np.ndarray:
    time = time_in_name(path)
    if time is None:
        raise InputError(
            f"{path}: holds no time, so its name needs one (UTC), such as 20250327T2050"
        )
    return np.array([time])
