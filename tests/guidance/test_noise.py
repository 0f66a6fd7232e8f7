"""Guidance in white noise, and rare events, on models whose distributions are known exactly."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from prediff_guidance import Goal, NoiseGuide, OneStep, RareEvents, Tail

SIZE = 40
RNG = np.random.default_rng(0)
FACTOR, MEAN = (torch.from_numpy(RNG.normal(size=shape)) for shape in ((8, SIZE), 8))
COVARIANCE, ROWS = FACTOR @ FACTOR.T, torch.from_numpy(RNG.normal(size=(2, 8)))
CENTRE, DEVIATION = float(ROWS[0] @ MEAN), float(ROWS[0] @ COVARIANCE @ ROWS[0]) ** 0.5


def model_of(function, seed=0, batch_size=64):
    def white(numbers):
        rows = [np.random.default_rng([seed, number]).normal(size=SIZE) for number in numbers]
        return torch.from_numpy(np.array(rows))

    return OneStep(white, lambda numbers, white: function(white), batch_size)


def linear(white):
    return MEAN + white @ FACTOR.T


def guided(model, goals, count, **options):
    trials = NoiseGuide(model, goals, **options).members(range(count))
    return torch.stack([trial.result for trial in trials])


@pytest.mark.parametrize("count", [1, 2])
def test_guided_members_have_the_exact_conditional_distribution(count):
    rows, targets = ROWS[:count], torch.tensor([CENTRE + 3 * DEVIATION, -4.0]).double()[:count]
    goals = [Goal(row.dot, float(y), float(y)) for row, y in zip(rows, targets, strict=True)]
    model = model_of(linear)
    members = guided(model, goals, 400, tolerance=1e-8)
    gain = torch.linalg.solve(rows @ COVARIANCE @ rows.T, rows @ COVARIANCE)
    free = linear(model.white(range(400)))
    torch.testing.assert_close(members, free + (targets - free @ rows.T) @ gain, atol=1e-5, rtol=0)
    spread = (COVARIANCE - COVARIANCE @ rows.T @ gain).diag().sqrt()
    assert ((members.mean(0) - MEAN - (targets - rows @ MEAN) @ gain).abs() < 0.2 * spread).all()
    torch.testing.assert_close(members.std(0), spread, rtol=0.12, atol=0)


def test_a_bound_leaves_alone_the_members_that_keep_it():
    model, bound = model_of(linear), CENTRE + 0.3 * DEVIATION
    free, members = linear(model.white(range(20))), guided(model, [Goal(ROWS[0].dot, bound)], 20)
    kept = free @ ROWS[0] >= bound
    assert 0 < kept.sum() < 20
    torch.testing.assert_close(members[kept], free[kept])
    assert (members @ ROWS[0] >= bound).all()


def test_a_dry_member_with_no_gradient_of_its_own_is_guided_too():
    model = model_of(lambda white: (white[:, :4].mean(1, keepdim=True) + 0.2).relu())
    assert (model.values([torch.sum], range(20)) == 0).any()
    np.testing.assert_allclose(guided(model, [Goal(torch.sum, 1.5, 1.5)], 20), 1.5, rtol=0.01)


def test_rain_is_found_where_99_in_100_members_are_dry():
    model = model_of(lambda white: (white[:, :4].sum(1, keepdim=True) / 2 - 2.4).relu())
    np.testing.assert_allclose(guided(model, [Goal(torch.sum, 0.7, 0.7)], 8), 0.7, rtol=0.01)
    found = RareEvents(model, torch.sum).tail(level=0.7).probability(0.7)
    assert found.low < stats.norm.sf(3.1) < found.high < 5 * found.low


def test_members_are_run_in_batches_and_do_not_depend_on_them():
    sizes, goals = [], [Goal(torch.max, 12, 12)]

    def skewed(white):
        sizes.append(len(white))
        return (linear(white) / 6).exp()

    together = guided(model_of(skewed), goals, 6)
    assert sizes.count(6) >= 3
    np.testing.assert_allclose(together.amax(1), 12, rtol=0.01)
    torch.testing.assert_close(guided(model_of(skewed), goals, 1), together[:1])


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("chance", [0.1, 1e-3, 1e-7])
def test_a_linear_models_tail_is_the_normal_one(sign, chance):
    events = RareEvents(model_of(linear), ROWS[0].dot, sign)
    rarity = stats.norm.isf(chance)
    level = CENTRE + sign * rarity * DEVIATION
    found = events.tail(level=level).probability(level)
    assert found.low < chance < found.high < 3 * found.low
    assert found.value == pytest.approx(chance, rel=0.25)
    inverse = events.tail(chance=chance).level(chance)
    assert sign * (inverse - CENTRE) / DEVIATION == pytest.approx(rarity, abs=0.06)
    assert events.reaches(level) == (chance > 1e-6)


def bent(white):
    """Only four fifths of its variance lie along any one direction."""
    return (white[:, :1] + 0.12 * white[:, 1:9].square().sum(1, keepdim=True)).exp()


def bent_chance(level):
    return integrate.quad(
        lambda s: stats.chi2.pdf(s, 8) * stats.norm.sf(np.log(level) - 0.12 * s), 0, 150
    )[0]


def two_storms(white):
    return white[:, :2].amax(1, keepdim=True)


@pytest.mark.parametrize(
    ("function", "level", "exact"),
    [
        (bent, 90, bent_chance(90)),
        (two_storms, 3, 1 - stats.norm.cdf(3) ** 2),
    ],
)
def test_other_tails_are_unbiased_and_inside_their_intervals(function, level, exact):
    tails = [
        RareEvents(model_of(function, s), torch.sum, seed=s).tail(level=level) for s in range(20)
    ]
    value, low, high = np.array([tail.probability(level) for tail in tails]).T
    assert value.mean() == pytest.approx(exact, rel=0.25)
    assert np.mean((low < exact) & (exact < high)) >= 0.8
    assert np.mean((value > exact / 2) & (value < 2 * exact)) >= 0.8


def test_a_probability_costs_under_300_members():
    cost = []

    def counted(white):
        cost.append(len(white) * (3 if white.requires_grad else 1))
        return bent(white)

    RareEvents(model_of(counted), torch.sum).tail(level=90)
    assert sum(cost) <= 300


@given(st.integers(1, 60), st.integers(0, 60))
def test_counting_gives_wilsons_interval(count, hits):
    hits = min(hits, count)
    found = Tail.counted((np.arange(count) < hits).astype(float)).probability(1)
    exact = stats.binomtest(hits, count).proportion_ci(method="wilson")
    np.testing.assert_allclose(found, [hits / count, *exact], atol=1e-4)
