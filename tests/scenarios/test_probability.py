"""A request's probability, against exact answers for one pixel of the lognormal model."""

import re

import numpy as np
import pytest
from scipy import stats

import prediff
from prediff import MeanIntensity, Peak, Total
from prediff.errors import UnmetRequest
from prediff.geometry.boxes import Box
from prediff.models.block import Draw

PIXEL = {"region": (16_200, 16_200), "minutes": (0, 10)}


@pytest.fixture
def exact(toy, drizzle):
    """The distribution of the pixel's first lead: its logarithm is linear in the white noise."""
    inputs, leads = toy.prepare(drizzle, 1, 10, 0)
    rollout = toy.rollout(inputs, Box.of((32, 32)), leads, 0)
    draw = Draw(0, range(1))
    process = toy.model.process(rollout.first_condition, rollout.blocks[0], draw)
    process.white.requires_grad_()
    process.rain()[0, 0, 15, 16].log().backward()
    return stats.lognorm(float(process.white.grad.norm()), scale=4)


@pytest.mark.parametrize(
    ("kind", "chance", "wet"),
    [
        ("target", 1e-3, True),
        ("target", 1e-4, False),
        ("at_least", 1e-6, True),
        ("at_least", 0.7, True),
        ("at_most", 0.02, False),
    ],
)
def test_the_probability_is_that_of_being_as_extreme(toy, drizzle, exact, kind, chance, wet):
    level = exact.isf(chance) if wet else exact.ppf(chance)
    found = toy.forecast(drizzle, 1, 10, guidance=MeanIntensity(**{kind: level}, **PIXEL))
    assert found["probability_low"] < chance < found["probability_high"]
    assert found["probability"] == pytest.approx(chance, rel=0.3)
    assert found["probability"].side == ("or more" if wet else "or less")


@pytest.mark.parametrize("kind", [MeanIntensity, Peak])
def test_a_chance_finds_its_amount_and_the_curve(toy, drizzle, exact, kind):
    found = toy.forecast(drizzle, 2, 10, guidance=kind(chance=1e-3, **PIXEL), probability=False)
    true_chance = exact.sf(found["requested"].item())
    assert true_chance == pytest.approx(1e-3, rel=0.35)
    assert found["probability_low"] < true_chance < found["probability_high"]
    np.testing.assert_allclose(found["achieved"], found["requested"].item(), rtol=0.01)
    assert found["probability_low"] < found["probability"] == pytest.approx(1e-3)
    ratio = found["curve_probability"] / exact.sf(found["curve_amount"])
    assert 0.7 < ratio.median() < 1.4


@pytest.mark.parametrize(("wet", "sampler"), [(1, None), (0, None), (1, "multistep")])
def test_the_unimaginable_is_refused_with_a_value_that_is_not(
    make_toy, drizzle, exact, wet, sampler
):
    def ask(level):
        wanted = MeanIntensity(level, **PIXEL)
        return make_toy(sampler=sampler).forecast(
            drizzle, 2, 10, guidance=wanted, probability=False
        )

    with pytest.raises(UnmetRequest, match="probability under 1e-07") as error:
        ask(exact.isf(1e-9) if wet else exact.ppf(1e-9))
    named = float(re.search(r"still plausible is ([\d.]+) mm/h", str(error.value))[1])
    assert 5e-8 < (exact.sf if wet else exact.cdf)(named) < 3e-7
    np.testing.assert_allclose(ask(named)["achieved"], named, rtol=0.02)


@pytest.mark.parametrize(
    ("sampler", "guidance", "options", "reason"),
    [
        (None, [Total(5), Peak(at_most=90)], {}, "one constraint on one place"),
        ("multistep", Total(5), {}, "one-step sampler"),
        (None, Total(5), {"probability": False}, "not asked for"),
        (None, prediff.WaterBudget(at_most=1e-3), {}, "too small to estimate"),
    ],
)
def test_a_missing_probability_says_why(make_toy, drizzle, sampler, guidance, options, reason):
    found = make_toy(sampler=sampler).forecast(drizzle, 1, guidance=guidance, **options)
    assert np.isnan([found[f"probability{end}"] for end in ("", "_low", "_high")]).all()
    assert reason in found["probability"].comment
