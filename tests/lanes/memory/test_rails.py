"""The Rails app under load: its graph, the division of its memory, and each verdict."""

import os
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from ci.benchmarks.rails import ARTICLE, ARTICLES, rails_server
from tests.ruby.heap.dumps import check_paths, graph_and_dump
from tests.support.allocators import preloading
from tests.support.scripts import on_rubies
from tests.support.situations import repeating

pytestmark = pytest.mark.timeout(600)


@contextmanager
def loaded_worker():
    with rails_server(workers=1) as server, ExitStack() as stack:
        for page in (ARTICLES, ARTICLE, "/preview"):
            stack.enter_context(repeating(lambda page=page: server.get(page), 0))
        for _ in range(100):  # until then, Rails fills caches of its own
            server.get("/leak/none")
        yield server, psutil.Process(server.pid).children()[0].pid


@on_rubies("debian")
def test_its_survivors_have_paths(start, every_ruby, tmp_path):
    program, environment = (
        Path(__file__).with_name("booted_rails.rb"),
        os.environ | {"BLOG_DATA": str(tmp_path)},
    )
    check_paths(*graph_and_dump(start, every_ruby, program, tmp_path, env=environment))


@pytest.mark.parametrize("allocator", ["glibc", "jemalloc"])
def test_a_healthy_one_is_explained_and_nothing_grows(heap, monkeypatch, allocator):
    if allocator != "glibc":
        monkeypatch.setenv("LD_PRELOAD", preloading(allocator)["LD_PRELOAD"])
    with loaded_worker() as (_, pid):
        census = heap("-p", pid)
        assert census["malloc"]["allocator"] == allocator
        assert census["division"]["unexplained"] <= 0.05 * census["resident_bytes"]
        assert census["malloc"]["lost_bytes"] < 1 << 20
        for _ in range(3):
            verdict = heap("-p", pid, "--watch", 3)["verdict"]
            assert verdict["kind"] == "nothing", verdict


@pytest.mark.parametrize(
    ("page", "requests", "kind", "name", "holder"),
    [
        ("/preview?{}", 500, "ruby_objects", "PreviewsController::Preview", "PreviewsController @cache"),
        ("/leak/documents", 100, "c_memory", "Nokogiri::XML::Document", "LeaksController::TITLES"),
        ("/leak/c", 100, "c_leak", None, None),
        ("/leak/burst", 40, "fragmentation", None, None),
    ],
)
def test_a_planted_cause_is_the_verdict(heap, tmp_path, page, requests, kind, name, holder):
    """Between two censuses, as --watch takes them, but after a count of requests and not of seconds."""
    with loaded_worker() as (server, pid):
        heap("-p", pid, "--save", tmp_path / "before")
        for number in range(requests):
            server.get(page.format(number))
        verdict = heap("-p", pid, tmp_path / "before")["verdict"]
    assert (verdict["kind"], verdict["name"]) == (kind, name), verdict
    assert (verdict["holder"] and verdict["holder"]["steps"][0]) == holder
