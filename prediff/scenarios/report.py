"""A scenario's report in words and a table."""

import pandas as pd
import xarray as xr

from prediff.scenarios.scenario import REFERENCE_MEMBERS


def summarise(scenario: xr.Dataset) -> str:
    """Rain has heavy tails, so the place in the ensemble is a count, never a probability."""
    lines, columns = [], {"member": scenario["realization"].values}
    for index in range(scenario.sizes["constraint"]):
        one = scenario.isel(constraint=index)
        requested, mean, deviation = (
            float(one[name]) for name in ("requested", "unguided_mean", "unguided_deviation")
        )
        units = f" {one['constraint_units'].item()}".rstrip()
        sigmas = f", {(requested - mean) / deviation:+.1f} sigma from" if deviation else ", against"
        below = round(float(one["unguided_share_below"]) * REFERENCE_MEMBERS)
        lines.append(
            f"{index + 1}. {one['constraint_description'].item()}: "
            f"requested {requested:.4g}{units}{sigmas} the unguided mean of {mean:.4g}; "
            f"above {below} of {REFERENCE_MEMBERS} unguided members"
        )
        columns |= {f"{name} {index + 1}": one[name].values for name in ("unguided", "achieved")}
    table = pd.DataFrame({**columns, "push": scenario["push"].round(2)})
    return "\n".join([*lines, table.to_string(index=False, float_format="{:.4g}".format)])
