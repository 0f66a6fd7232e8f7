"""A scenario file in words, for reports and pictures."""

import numpy as np
import pandas as pd
import xarray as xr

# How often real catchment totals passed the amounts to which the default model gave these
# probabilities. scripts/benchmark_guidance.py prints it; update it with the default weights.
OBSERVED_SHARES = {0.1: 0.061, 0.01: 0.0041, 0.001: 0.002}
MOST_TABLES = 3


def summarise(scenario: xr.Dataset) -> str:
    """A scenario's report for a person: each request, its members, and its probability."""
    count = scenario.sizes["constraint"]
    parts = [_request(scenario.isel(constraint=n), count <= MOST_TABLES) for n in range(count)]
    return "\n\n".join([*parts, _probability(scenario)])


def request_in_words(one: xr.Dataset) -> str:
    """Such as "Total over Aare: at least 5 mm", for one constraint of a scenario."""
    label, relation = one["constraint_label"].item(), one["constraint_relation"].item()
    amount = _amount(one, float(one["requested"]))
    return f"{label[:1].upper()}{label[1:]}: {f'{relation} {amount}'.removeprefix('exactly ')}"


def chance_in_words(chance: float, beside: float = 0) -> str:
    """Such as "45%" or "1 in 4,500", in the form that suits a larger chance `beside` it too."""
    if max(chance, beside) >= 0.2:
        return f"{100 * chance:.2g}%" if chance < 0.1 else f"{chance:.0%}"
    return f"1 in {float(f'{1 / chance:.2g}'):,.0f}"


def _request(one: xr.Dataset, with_table: bool) -> str:
    requested, mean, deviation = (
        float(one[name]) for name in ("requested", "unguided_mean", "unguided_deviation")
    )
    values = one["unguided_ensemble"].values
    sigmas = f"{(requested - mean) / deviation:+.1f} sigma from" if deviation else "against"
    lines = [
        request_in_words(one),
        f"That is {sigmas} the unguided mean of {_amount(one, mean)}, and above "
        f"{np.sum(values < requested)} of {len(values)} unguided members.",
    ]
    units = f" ({one['constraint_units'].item()})".removesuffix(" ()")
    columns = {
        f"Without guidance{units}": one["unguided"].values,
        f"With guidance{units}": one["achieved"].values,
    }
    if with_table:
        table = pd.DataFrame({"Member": one["realization"].values, **columns})
        lines.append(table.to_string(index=False, float_format="{:.4g}".format))
    else:
        lines += [f"{name}: {v.min():.4g} to {v.max():.4g}" for name, v in columns.items()]
    return "\n".join(lines)


def _probability(scenario: xr.Dataset) -> str:
    about = scenario["probability"].attrs
    if "side" not in about:
        return f"No probability: {about['comment']}."
    one = scenario.isel(constraint=0)
    value, low, high = (
        chance_in_words(float(one[f"probability{end}"]), float(one["probability_high"]))
        for end in ("", "_low", "_high")
    )
    caution = "Real rain may pass such amounts more often."
    if scenario.attrs["model"] == "default":
        said, seen = (
            ", ".join(f"{100 * share:.2g}%" for share in shares)
            for shares in (OBSERVED_SHARES, OBSERVED_SHARES.values())
        )
        caution = f"Real catchment totals passed its levels of {said} in {seen} of cases."
    return (
        f"Probability of {_amount(one, float(one['requested']))} {about['side']}: {value} "
        f"(95% interval: {low} to {high}).\nThis is the model's own probability. {caution}"
    )


def _amount(one: xr.Dataset, value: float) -> str:
    return f"{value:.4g} {one['constraint_units'].item()}".rstrip()
