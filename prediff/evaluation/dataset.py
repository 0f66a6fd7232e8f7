"""Results as labelled xarray."""

import re
from typing import Any

import numpy as np
import xarray as xr

from prediff.evaluation.results_file import thresholds_of

_BY_THRESHOLD = re.compile(r"csi|pod|far|frequency_bias|hss|fss|brier|roc_area|reliability")
_WITH_UNITS = re.compile(r"crps|mae|rmse|mean_error|interval_width")
_NO_SCORES = ("intervals", "differences", "by_lead", "by_event", "by_factor", "maps")


def to_dataset(results: dict[str, Any]) -> xr.Dataset:
    """The contents of a results file, laid out as `prediff.evaluate` describes."""
    names, protocol = list(results["models"]), results["protocol"]
    each = [_of_model(results, name) for name in names]
    dataset = xr.concat(each, "model", data_vars="all", coords="minimal", join="outer")
    for key, variable in dataset.data_vars.items():
        if _WITH_UNITS.match(str(key)):
            variable.attrs["units"] = protocol["units"]
    dataset["lead"].attrs["units"] = "min"
    return dataset.assign_coords(model=names).assign_attrs(
        protocol=protocol["name"],
        data=results["data"]["name"],
        subset=int(results["data"]["subset"]),
        events=len(results["events"]),
        windows=results["windows"],
        seed=results["seed"],
    )


def _of_model(results: dict[str, Any], name: str) -> xr.Dataset:
    model, lead = results["models"][name], {"lead": results["protocol"]["lead_minutes"]}
    bound, others = {"bound": ["low", "high"]}, list(results["models"])
    variables = {
        key: _labelled(results, key, value)
        for key, value in model.items()
        if key not in _NO_SCORES and np.asarray(value).dtype.kind != "U"
    }
    for key, value in model["by_lead"].items():
        variables[f"{key}_by_lead"] = _labelled(results, key, value, lead)
    for key, value in model["by_event"].items():
        variables[f"{key}_by_event"] = _labelled(results, key, value, {"event": results["events"]})
    for key, value in model["intervals"].items():
        variables[f"{key}_interval"] = _array(value or [None] * 2, bound)
        paired = [model["differences"].get(other, {}).get(key) or [None] * 2 for other in others]
        variables[f"{key}_difference_interval"] = _array(paired, {"other": others} | bound)
    variables["note"] = xr.DataArray(model.get("note", ""))
    return xr.Dataset(
        dict(zip(variables, xr.align(*variables.values(), join="outer"), strict=True))
    )


def _labelled(
    results: dict[str, Any], key: str, value: Any, leading: dict[str, Any] | None = None
) -> xr.DataArray:
    axes, protocol = dict(leading or {}), results["protocol"]
    shape = np.shape(value)[len(axes) :]
    own: dict[str, Any] = {}
    if key in protocol.get("own_thresholds", {}) or _BY_THRESHOLD.match(key):
        own["threshold"] = np.array(thresholds_of(key, protocol), float)
    if key.startswith("reliability") and shape:
        own["probability"] = np.linspace(0, 1, shape[-1]).round(9)
    elif key in ("coverage", "interval_width"):
        own["interval"] = results["axes"]["intervals"]
    elif "spectrum" in key:
        own["wavelength"] = results["axes"]["wavelengths"]
    elif key == "rank_histogram":
        own["rank"] = np.arange(shape[0])
    if tuple(map(len, own.values())) != shape:
        own = {f"{key}_axis{axis}": np.arange(size) for axis, size in enumerate(shape)}
    return _array(value, axes | own)


def _array(value: Any, axes: dict[str, Any]) -> xr.DataArray:
    return xr.DataArray(np.array(value, float), axes, list(axes))
