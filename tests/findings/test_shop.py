"""A few planted causes in a real Rails app. `ci/test --explain` runs them all."""

import pytest

from tests.findings.planting import CAUSES, Shop, beyond_the_machine


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Shop(tmp_path_factory.mktemp("shop")) as shop:
        yield shop.start()


def test_planted_causes_are_found_with_their_lines(shop):
    assert beyond_the_machine(shop.explain([], 3)["findings"]) == []
    names = ["n_plus_one", "slow_query", "stuck"]
    findings = beyond_the_machine(shop.explain(names, 8)["findings"])
    assert [name for name in names if not any(map(CAUSES[name].is_found_in, findings))] == [], findings
