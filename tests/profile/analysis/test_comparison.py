import random

import pytest

from rbsample.profile.analysis.diff.comparison import Comparison, Measure
from rbsample.profile.analysis.diff.matching import identities
from rbsample.profile.analysis.selection import Selection, select
from rbsample.profile.frames import Frame
from rbsample.profile.operations import TEST
from tests.support.profiles import EACH, FIND, MAIN, SLEEP, add, new_profile, operation, tagged


def profile_of(samples):
    profile = new_profile()
    for name, count in samples.items():
        if count:
            add(profile, [MAIN, Frame(name, "x.rb", 1)], count)
    return profile


def real_changes(before, after, measure=Measure.SHARE):
    methods = Comparison(profile_of(before), profile_of(after), measure).methods()
    return {m.frame.name: round(m.own.size, 3) for m in methods if m.own.is_real or m.total.is_real}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("/srv/releases/20240101/app/models/user.rb", "/srv/releases/20240102/app/models/user.rb"),
        ("/srv/shop-1a2b3c/worker.rb", "/var/www/current/worker.rb"),
        ("lib/job.rb", "/app/v2/lib/job.rb"),
        ("/a/3.3.0/gems/rack-3.0.1/lib/rack.rb", "/b/3.4.0/gems/rack-3.1.8/lib/rack.rb"),
        ("/a/gems/rack-3.0.1/lib/rack.rb", "/a/bundler/gems/rack-0123456789ab/lib/rack.rb"),
        ("/usr/lib/ruby/3.1.0/csv/row.rb", "/opt/lib/ruby/gems/3.4.0/gems/csv-3.3.2/lib/csv/row.rb"),
        ("(eval at /r/1/lib/x.rb:10)", "(eval at /r/2/lib/x.rb:14)"),
    ],
)
def test_a_method_matches_after_a_deploy(before, after):
    old, new = Frame("call", before, 10, first_line=8), Frame("call", after, 25, first_line=21)
    same = identities([old], [new])
    assert same[old] == same[new]


def test_compiled_templates_match():
    old, new = (Frame(f"_app_views_a_html_erb__{end}", "a.html.erb", 1) for end in ("123_45", "_678_90"))
    assert len(set(identities([old], [new]).values())) == 1


def test_namesakes_stay_apart():
    def frames(release):
        paths = ["app/views/users/index.erb", "app/views/posts/index.erb", "gems/kit-1.0/lib/index.erb"]
        return [Frame("block in render", f"/srv/{release}/{path}", 1) for path in paths]

    same = identities(frames("old"), frames("new"))
    assert [same[frame] for frame in frames("old")] == [same[frame] for frame in frames("new")]
    assert len(set(same.values())) == 3


def test_the_same_shift_is_noise_in_few_samples_and_real_in_many():
    assert real_changes({"a": 50, "b": 50}, {"a": 55, "b": 45}) == {}
    assert real_changes({"a": 5000, "b": 5000}, {"a": 11_000, "b": 9000}) == {"a": 0.05, "b": -0.05}


def test_methods_that_came_or_went():
    assert real_changes({"a": 900, "old": 100}, {"a": 900, "new": 100}) == {"old": -0.1, "new": 0.1}


def test_two_draws_of_one_program_seldom_differ():
    chance = random.Random(1)
    names = [f"m{rank}" for rank in range(60)]

    def draw(samples):
        drawn = chance.choices(names, [1 / (rank + 1) for rank in range(60)], k=samples)
        return {name: drawn.count(name) for name in names}

    assert sum(bool(real_changes(draw(1000), draw(3000))) for _ in range(40)) <= 3
    assert sum(bool(real_changes(draw(1000), draw(1000), Measure.SECONDS)) for _ in range(40)) <= 3


def test_an_unchanged_sleep_is_unchanged_in_seconds():
    before, after = {"sleep": 100, "work": 1190}, {"sleep": 101, "work": 400}
    assert real_changes(before, after)["sleep"] > 0.12
    assert real_changes(before, after, Measure.SECONDS) == {"work": -7.9, "<main>": 0}


def suite(*examples, named=False):
    """Each example is its first line, what it calls and its samples."""
    profile = new_profile()
    for line, callee, samples, *name in examples:
        block = Frame(
            "block (2 levels) in <top (required)>", "/app/spec/a_spec.rb", line + 1, first_line=line
        )
        with operation(profile, name[0] if named else "", kind=TEST if named else "task"):
            add(profile, [block, callee], samples)
    return tagged(profile)


def blocks(before, after):
    """The hundredths of a second of each block, by the line that it is shown at."""
    methods = Comparison(before, after, Measure.SECONDS).methods()
    return {
        (m.frame.line, "(before)" in m.frame.name): (round(100 * m.total.before), round(100 * m.total.after))
        for m in methods
        if m.frame.name.startswith("block")
    }


def test_blocks_of_one_name_stay_apart_when_lines_shift():
    before = suite((10, SLEEP, 100), (14, SLEEP, 20), (25, SLEEP, 30))
    after = suite((14, SLEEP, 100), (18, SLEEP, 220), (29, SLEEP, 30))
    assert blocks(before, after) == {(14, False): (100, 100), (18, False): (20, 220), (29, False): (30, 30)}


def test_a_block_that_was_inserted_is_told_by_what_it_calls():
    before = suite((10, SLEEP, 100), (14, FIND, 20))
    after = suite((10, SLEEP, 100), (14, EACH, 50), (18, FIND, 20))
    assert blocks(before, after) == {(10, False): (100, 100), (14, False): (0, 50), (18, False): (20, 20)}


def test_look_alikes_are_told_by_their_tests():
    before = suite((10, SLEEP, 100, "a"), (14, SLEEP, 20, "b"), named=True)
    after = suite((10, SLEEP, 25, "b"), named=True)
    assert blocks(before, after) == {(10, False): (20, 25), (10, True): (100, 0)}


def test_blamed_lines_match_when_they_shift():
    sides = suite((10, FIND, 100), (20, FIND, 10)), suite((13, FIND, 100), (23, FIND, 90))
    comparison = Comparison(*(select(side, Selection(blame=True)) for side in sides), Measure.SECONDS)
    grown = {m.frame.name: round(m.own.size, 2) for m in comparison.methods() if m.own.size}
    assert grown == {"spec/a_spec.rb:24, in ActiveRecord": 0.8}
