"""A stripped Ruby on musl, read by the executable from inside its container."""

import json

import pytest

from tests.lanes.containers.recipes import shell
from tests.support.executable import backtraces_in
from tests.support.tools import ROOT


@pytest.fixture
def on_musl(start):
    def run(*words):
        mounts = [
            f"--volume={ROOT / 'tests/ruby/programs'}:/programs:ro",
            f"--volume={ROOT / 'dist'}:/dist:ro",
        ]
        return start(
            "docker",
            "run",
            "--name=app",
            "-i",
            "-e",
            "LANG=C.UTF-8",
            *mounts,
            "musl",
            "ruby",
            "--disable-gems",
            *words,
        )

    yield run
    shell("docker rm --force --time 0 --all")


def rbsample(words):
    return json.loads(shell(f"docker exec app /dist/rbsample {words} -p 1 --json"))


def test_names_paths_and_lines_equal_the_backtrace(on_musl):
    oracle = json.loads(on_musl("-W0", "/programs/every_frame.rb").line())
    assert "ld-musl" in shell("docker exec app cat /proc/1/maps")
    assert len(oracle) > 50
    assert backtraces_in(rbsample("snapshot --show-secrets"), oracle) == oracle


def test_threads_locks_and_the_collector(on_musl):
    script = """
    require "json"
    lock = Mutex.new.lock
    waiter = Thread.new { lock.lock }
    Thread.pass until waiter.stop?
    3.times { GC.start }
    GC.disable
    $stdout.syswrite "#{[waiter.native_thread_id, GC.count].to_json}\\n"
    $stdin.read
    """
    tid, collections = json.loads(on_musl("-e", script).line())
    main, waiter = rbsample("snapshot")["threads"]
    assert (waiter["tid"], waiter["mutex_owner"]) == (tid, main["number"])
    assert rbsample("stat")["gc"]["count"] == collections
