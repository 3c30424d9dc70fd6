"""Ten planted leaks under heavy garbage: --watch must find each class, and --retainers its holder."""

import itertools
from pathlib import Path

import pytest

from ci.benchmarks.rails import PUMA, rails_server
from tests.support.rubies import LATEST, find_ruby
from tests.support.situations import repeating
from tests.support.tools import missing

LEAKS = Path(__file__).with_name("leaks.rb")
WARM_UP_REQUESTS = 200


def check(heap, pid, seconds, name, holder):
    """For longer on a busy machine, until the program has leaked enough to tell."""
    while (growth := heap("-p", pid, "--watch", seconds))["verdict"][
        "kind"
    ] != "ruby_objects" and seconds < 15:
        seconds *= 2
    assert growth["compared"] == "reachable objects"
    assert name in [row["name"] for row in growth["classes"][:10]]
    assert growth["verdict"]["kind"] == "ruby_objects"
    steps = growth["verdict"]["holder"]["steps"]
    assert steps[0].startswith(holder.split(" -> ")[0])
    assert steps[-1] in (name, "Proc")
    retainers = heap("-p", pid, "--retainers", name)
    path = retainers["paths"][0]
    assert " -> ".join(path["steps"]).startswith(holder)
    # Those that were made after their holder had been read have no path, but they are young.
    assert path["count"] > 0.5 * retainers["count"]
    assert retainers["no_path"]["old_count"] < 0.1 * retainers["count"]


@pytest.mark.parametrize(
    ("version", "way", "name", "holder"),
    [
        (LATEST, "constant", "ConstantLeak", "Cache::STORE -> Hash value -> Array[] -> ConstantLeak"),
        ("debian", "global", "GlobalLeak", "$audit -> Array[] -> GlobalLeak"),
        ("3.2.2", "class variable", "ClassVariableLeak", "Registry @@all -> Array[]"),
        ("3.4.8", "memoisation", "MemoLeak", "Prices @memo -> Hash value"),
        ("2.7.2", "closure", "ClosureLeak", "RECORDER -> Proc local seen in make_recorder"),
        ("3.3.6", "thread-local", "ThreadLocalLeak", "main thread Thread.current[:trail] -> Array[]"),
        (LATEST, "subscriber list", "SubscriberLeak", "BUS -> Bus @subscribers -> Array[] -> Proc self"),
        ("3.4.8", "parked thread", "ParkedLeak", 'thread "hoarder" local held in hoard'),
        ("debian", "variable on a String", "OnStringLeak", "BANNER -> String @notes -> Array[]"),
    ],
)
def test_a_planted_leak(start, heap, version, way, name, holder):
    ruby = find_ruby(version)
    program = start(
        ruby.path, "--disable-gems", *["--yjit"] * (version == "3.4.8" and ruby.has_yjit), LEAKS, way
    )
    program.line()
    check(heap, program.pid, 0.5, name, holder)


def test_an_unbounded_cache_in_rails(heap):
    if not Path(PUMA).exists():
        missing("puma")
    with rails_server(workers=0) as server:
        for _ in range(WARM_UP_REQUESTS):  # until then, Rails fills caches of its own
            server.get("/preview")
        numbers = itertools.count()
        with repeating(lambda: server.get(f"/preview?utm_source={next(numbers)}"), 0):
            holder = "PreviewsController @cache -> Concurrent::Map @backend -> Hash value"
            check(heap, server.pid, 2, "PreviewsController::Preview", holder)
