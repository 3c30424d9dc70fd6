import random

import pytest

from rbsample.profile.analysis.comparison import Comparison, identities
from rbsample.profile.frames import Frame
from tests.support.profiles import MAIN, add, new_profile


def profile_of(samples):
    profile = new_profile()
    for name, count in samples.items():
        if count:
            add(profile, [MAIN, Frame(name, "x.rb", 1)], count)
    return profile


def real_changes(before, after):
    methods = Comparison(profile_of(before), profile_of(after)).methods()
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
