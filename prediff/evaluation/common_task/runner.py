"""The program in an entry's own process. It answers the referee's requests, one line each.

Its working folder holds only the entry's file and the context of the present request.
"""

import json
import math
import os
import resource
import shutil
import signal
import traceback
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import IO, Any

import numpy as np
import xarray as xr

from prediff.errors import InputError
from prediff.evaluation.common_task.entries import Status
from prediff.evaluation.exchange import saved_forecasts
from prediff.evaluation.request import InvalidForecast, Request, as_array, asking, import_named

CONTEXT_FILE, FORECAST_FILE = "context.nc", "forecast.npy"
GRACE_SECONDS = 5
LONGEST_ERROR = 500


def main() -> None:
    folder = Path.cwd()
    # The entry gets neither pipe: it reads nothing, and what it prints goes to the log.
    incoming, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    messages: SimpleQueue[dict[str, Any]] = SimpleQueue()
    Thread(target=_listen, args=(incoming, messages, folder), daemon=True).start()
    setup, predict = messages.get(), None
    resource.setrlimit(resource.RLIMIT_FSIZE, (setup["largest_file"],) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    xr.DataArray(
        [0], [("x", [0])]
    )  # xarray's first use imports more, which is not the entry's time.
    replies.write("{}\n")
    while message := messages.get():
        # If the referee is killed, this ends even a loop that lets no other thread run.
        signal.alarm(math.ceil(message.pop("seconds_left")) + GRACE_SECONDS)
        try:
            predict = predict or _load(setup)
            request = Request(
                context=xr.load_dataarray(folder / CONTEXT_FILE, engine="netcdf4"), **message
            )
            np.save(folder / FORECAST_FILE, as_array(predict(request), setup["name"]))
            reply = {}
        except BaseException as error:
            reply = _failure(error, setup)
        signal.alarm(0)
        replies.write(json.dumps(reply) + "\n")


def _listen(incoming: IO[str], messages: SimpleQueue[dict[str, Any]], folder: Path) -> None:
    for line in incoming:
        messages.put(json.loads(line))
    # The pipe closes when the referee dies.
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


def _load(setup: dict[str, Any]) -> Callable[[Request], Any]:
    if setup["function"]:
        name = f"{setup['source']}:{setup['function']}"
        return asking(import_named(name), name)
    return saved_forecasts(Path(setup["source"]), setup["protocol"], setup["window_ids"]).predict


def _failure(error: BaseException, setup: dict[str, Any]) -> dict[str, str]:
    if isinstance(error, InputError if not setup["function"] else InvalidForecast):
        status, text = Status.INVALID, str(error).replace(f"{setup['source']}/", "")
        text = text.removeprefix(f"{setup['source']}: ")
    else:
        status = Status.OUT_OF_MEMORY if isinstance(error, MemoryError) else Status.CRASHED
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).name == setup["source"]]
        place = f"{setup['source']}, line {own[-1].lineno}: " if own else ""
        text = f"{place}{type(error).__name__}: {error}"
    return {"status": status, "error": text[:LONGEST_ERROR]}


if __name__ == "__main__":
    main()
