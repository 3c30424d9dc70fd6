"""The rate that a budget of CPU settles on."""

from itertools import pairwise

import pytest

from rbsample.sampling.budget import Budget


def simulate(cost_at, seconds=1200):
    """The rate and the cost of each second."""
    budget, cpu, history = Budget(0.02, 19, 0, 0), 0, []
    for second in range(1, seconds + 1):
        history.append((budget.rate, cost := cost_at(second, budget.rate)))
        budget.update(second, cpu := cpu + cost)
    return history


def test_a_cheap_machine_keeps_the_whole_rate_through_a_costly_report():
    history = simulate(lambda second, rate: 0.0005 * rate + 2 * (second == 100))
    assert {rate for rate, _ in history} == {19}


@pytest.mark.parametrize("spike", [0, 0.25])
def test_a_costly_one_stays_just_within_the_budget_and_seldom_changes_its_rate(spike):
    history = simulate(lambda second, rate: 0.004 + 0.002 * rate + spike * (second % 60 == 0))[100:]
    assert 0.016 < sum(cost for _, cost in history) / len(history) <= 0.02
    assert sum(a != b for (a, _), (b, _) in pairwise(history)) < len(history) / 60


def test_the_rate_falls_within_seconds_and_comes_back():
    rates = [rate for rate, _ in simulate(lambda second, rate: (0.01 if second < 60 else 0.0005) * rate, 200)]
    assert rates[10] < 2 and rates[-1] == 19
