"""Tables and call trees of random, recursive stacks, against sums made the obvious way."""

import random
from collections import Counter

import pytest

from rbsample.profile.analysis.calltree import CallTree
from rbsample.profile.analysis.names import method_of
from rbsample.profile.analysis.tables import Table
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.frames import Frame
from rbsample.profile.samples import Runs
from tests.support.profiles import PERIOD_NS, add, counts, new_profile
from tests.support.readers import expected


@pytest.fixture(params=range(5))
def profile(request):
    chance, profile = random.Random(request.param), new_profile()
    for _ in range(200):
        frames = [
            Frame(chance.choice("abcd"), "x.rb", chance.randint(1, 2)) for _ in range(chance.randint(1, 7))
        ]
        add(profile, frames, chance.randint(1, 5))
    return profile


def columns(table):
    rows = table.rows()
    assert all(row.total_ns == row.total_samples * PERIOD_NS for row in rows)
    own = Counter({row.frame.name: row.self_samples for row in rows})
    return own, Counter({row.frame.name: row.total_samples for row in rows})


def test_table(profile):
    assert columns(Table(profile.stacks, profile.runs)) == expected(profile)


def test_runs_can_be_taken_back(profile):
    runs = list(profile.runs)
    table, weights = Table(profile.stacks, profile.runs), Weights(profile.stacks, profile.runs)
    for each in (table, weights):
        each.add(Runs(runs[:150]), sign=-1)
    profile.runs = Runs(runs[150:])
    assert columns(table) == expected(profile)
    assert sorted(weights.walk()) == sorted(Weights(profile.stacks, profile.runs).walk())


def test_call_tree(profile):
    tree = CallTree(Weights(profile.stacks, profile.runs))
    found = {}
    pending = [(node, node.frame.name) for node in tree.children(tree.root())]
    for node, path in pending:
        children = tree.children(node)
        assert node.total_ns == node.self_ns + sum(child.total_ns for child in children)
        pending += [(child, f"{path};{child.frame.name}") for child in children]
        if node.self_samples:
            found[path] = node.self_samples
    assert found == counts(profile)
    assert len(list(tree.walk())) == len(pending)


def test_a_rails_template_is_one_method_in_every_worker():
    names = (
        "_app_views_a_html_erb__371171088403401045_8860",
        "_app_views_a_html_erb___2002467637013866447_9",
    )
    methods = {method_of(Frame(name, "a.html.erb", 3)) for name in names}
    assert [method.name for method in methods] == ["_app_views_a_html_erb"]
