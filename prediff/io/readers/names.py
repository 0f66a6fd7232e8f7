"""What file names say: a time, and which files belong together."""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import PurePath

import numpy as np

from prediff.errors import InputError

_CALENDAR = re.compile(r"(?<!\d)(\d{4})-?(\d\d)-?(\d\d)\D?(\d\d)[:-]?(\d\d)(?:[:-]?(\d\d))?(?!\d)")
# Ten digits could as well be a year of four and an hour, so only DWD's own names are trusted.
_RADOLAN = re.compile(r"(?:raa\d\d-.*_\d{5}-|DE\d{4}_[A-Z]{2}|[RWF][A-Z])(\d{10})(?!\d)")
METEOSWISS = re.compile(r"[A-Z]{3}(\d{9})(?:\D|\d_)")  # year, day of the year, hour and minute


def time_in_name(path: PurePath) -> np.datetime64 | None:
    """The time in a file's name, such as 20250327T2050, or None."""
    with suppress(ValueError):
        if match := _CALENDAR.search(path.name):
            return np.datetime64("{}-{}-{}T{}:{}:{}".format(*match.groups("00")), "s")
        for pattern, layout in ((METEOSWISS, "%y%j%H%M"), (_RADOLAN, "%y%m%d%H%M")):
            if match := pattern.match(path.name):
                return np.datetime64(datetime.strptime(match[1], layout), "s")
    return None


def require_time_in_name(name: str) -> np.datetime64:
    """The time in the name of a file that holds none."""
    time = time_in_name(PurePath(name))
    if time is None:
        raise InputError(
            f"{name}: holds no time, so its name needs one (UTC), such as 20250327T2050"
        )
    return time


def name_pattern(path: PurePath) -> str:
    """A name without its numbers, which the files of one product share."""
    return re.sub(r"\d+", "#", path.name)


def name_order(name: str) -> list[str]:
    """A key that sorts frame9 before frame10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
