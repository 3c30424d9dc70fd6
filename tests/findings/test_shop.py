"""A few planted causes in a real Rails app. `ci/test --explain` runs them all."""

import pytest

from tests.findings.planting import APP, CAUSES, Shop, beyond_the_machine
from tests.support.tools import rbsample


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Shop(tmp_path_factory.mktemp("shop")) as shop:
        yield shop.start()


def test_planted_causes_are_found_with_their_lines(shop):
    assert beyond_the_machine(shop.explain([], 3)["findings"]) == []
    names = ["n_plus_one", "slow_query", "stuck"]
    findings = beyond_the_machine(shop.explain(names, 8)["findings"])
    assert [name for name in names if not any(map(CAUSES[name].is_found_in, findings))] == [], findings


def test_lines_that_only_pass_control_on_are_not_blamed(shop, tmp_path):
    """They are Rack middleware, an around_action and Sidekiq's middleware, around much of the framework."""
    passing = [
        f"{path.name}:{number}"
        for path in APP.rglob("*.r[bu]")
        for number, text in enumerate(path.read_text().splitlines(), 1)
        if text.endswith("# passes on")
    ]
    flags = ("-s", "-p", shop.puma, "-p", shop.sidekiq, "-d", 6, "-r", 499, "--raw-file", tmp_path / "raw")
    with shop.planted([]):
        done = rbsample("record", *flags, "--mode", "busy", "--blame", "-o", "collapsed", "-f", "-")
    stacks = [line.rpartition(" ") for line in done.stdout.splitlines()]
    blamed = [(stack.rpartition(";")[2], int(count)) for stack, _, count in stacks]
    in_framework = sum(count for line, count in blamed if line.startswith("(gem "))
    passed_on = sum(count for line, count in blamed if any(each in line for each in passing))
    assert len(passing) == 3 and in_framework > 50 and passed_on < in_framework / 5, blamed
