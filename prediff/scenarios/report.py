"""What a scenario asked for, what it reached and how likely it is, as the variables of its file."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from prediff_guidance import Tail

if TYPE_CHECKING:
    from prediff.scenarios.scenario import Scenario


def report(scenario: Scenario, probability: bool) -> xr.Dataset:
    """The variables of a scenario file besides its images, once all members are made."""
    requests, reference = scenario.requests, scenario.reference
    requested = np.array([goal.level for goal in scenario.goals], float)
    each, both = ("constraint",), ("constraint", "realization")
    variables: dict[str, tuple[tuple[str, ...], Any, str]] = {
        "requested": (each, requested, "the target or bound"),
        "achieved": (both, scenario.achieved.T, "the guided member's value"),
        "unguided": (both, scenario.unguided.T, "the member's value without guidance"),
        "unguided_ensemble": (
            ("constraint", "unguided_member"),
            reference.T,
            "the values of the unguided ensemble",
        ),
        "unguided_mean": (each, reference.mean(0), "mean of the unguided ensemble"),
        "unguided_deviation": (each, reference.std(0, ddof=1), "its standard deviation"),
        "unguided_share_below": (
            each,
            (reference < requested).mean(0),
            "share of its members below the requested value",
        ),
        "push": (("realization",), scenario.push, "size of the shift, in standard deviations"),
    }
    for name, text, words in (
        ("description", "the constraint as given", [str(r.constraint) for r in requests]),
        ("label", "what is measured, and where", [str(r) for r in requests]),
        ("relation", "exactly, at least or at most", [r.relation for r in requests]),
        ("units", "the units of its values", [r.units for r in requests]),
    ):
        variables[f"constraint_{name}"] = (each, np.array(words, object), text)
    chance = requests[0].constraint.chance
    tail = scenario.tail() if probability or chance else "it was not asked for"
    if isinstance(tail, Tail):
        estimate = np.array(tail.probability(requested[0]))
        # The sample's own steps pass a chance that was asked for only closely.
        if chance:
            estimate *= chance / estimate[0]
        estimate = estimate.clip(max=1)
        comment = "or more" if tail.sign > 0 else "or less"
        variables |= _curve(tail)
    else:
        estimate, comment = np.full(3, np.nan), tail
    variables |= {
        "probability": ((), estimate[0], "probability that an unguided member is as extreme"),
        "probability_low": ((), estimate[1], "lower end of its 95% interval"),
        "probability_high": ((), estimate[2], "upper end of its 95% interval"),
    }
    result = xr.Dataset({n: (dims, v, {"long_name": t}) for n, (dims, v, t) in variables.items()})
    result["probability"].attrs["side" if isinstance(tail, Tail) else "comment"] = comment
    return result


def _curve(tail: Tail) -> dict[str, tuple[tuple[str, ...], Any, str]]:
    amounts = np.unique(tail.values)
    values, lows, highs = np.array([tail.probability(amount) for amount in amounts]).T
    return {
        "curve_amount": (("curve",), amounts, "values of the constraint's measure"),
        "curve_probability": (("curve",), values, "probability of being as extreme as each"),
        "curve_low": (("curve",), lows, "lower end of its 95% interval"),
        "curve_high": (("curve",), highs, "upper end of its 95% interval"),
    }
