"""`rbsample record` on real servers, workers and test runners."""

import gzip
import os
import signal
import subprocess
import time
import uuid
from collections import Counter
from contextlib import contextmanager

import pytest

import rbsample as api
from rbsample.formats.registry import FORMATS
from rbsample.profile.io.loading import load
from tests.operations.support import (
    APPS,
    PLANTED,
    REQUEST_ID,
    finish,
    free_port,
    threads_once,
    wait_for,
)
from tests.support.sampling import share, stack_times
from tests.support.scripts import on_rubies, script
from tests.support.stacks import SYSTEM
from tests.support.tools import RBSAMPLE, rbsample

NAP = 0.1  # how long the slow parts of the apps take


@contextmanager
def recording(pid, raw, *flags):
    command = [*RBSAMPLE, "record", "-p", str(pid), "--raw-file", raw, "-f", raw.with_suffix(".svg"), *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as recorder:
        try:
            wait_for(lambda: recorder.poll() is not None or (raw.exists() and raw.stat().st_size))
            yield recorder
        finally:
            recorder.send_signal(signal.SIGINT)
            messages = recorder.communicate(timeout=60)[1]
    assert recorder.returncode == 0, messages
    assert PLANTED not in messages


def record_command(tmp_path, *command, **options):
    raw = tmp_path / "run.raw"
    done = rbsample("record", "--raw-file", raw, "-f", "run.svg", "--", *command, cwd=tmp_path, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return load([raw])


def slow_ones(profile):
    """In order. Whether a very short one is seen is a matter of chance."""
    operations = sorted(profile.operations.values(), key=lambda it: it.start_ns)
    return [it for it in operations if it.duration_ns > NAP * 0.5e9]


def seconds_by(profile, *keys):
    times = Counter()
    for run in profile.runs:
        labels = dict(profile.labels[run.labels])
        times[tuple(labels.get(key) for key in keys)] += run.duration_ns / 1e9
    return times


def assert_holds_no_secret(raw, formats=("operations",)):
    profile = load([raw])
    assert PLANTED not in repr((profile.operations, list(profile.labels), profile.processes))
    assert PLANTED not in raw.with_suffix(".svg").read_text()
    tags = ["--by-tag", "operation", "--by-tag", "query", "--by-tag", "call", "--by-tag", "waits_on"]
    for name in formats:
        done = rbsample("report", "-i", raw, "--mode", "wall", "-f", name, "-o", "-", *tags, text=False)
        assert done.returncode == 0, done.stderr
        text = gzip.decompress(done.stdout) if done.stdout.startswith(b"\x1f\x8b") else done.stdout
        assert PLANTED.encode() not in text + done.stderr, name


def test_rails_on_puma_with_postgres(rails, postgres, peer, tmp_path):
    server = rails(f"postgresql://test@127.0.0.1:{postgres.port}/postgres")
    server.get("/report")
    raw = tmp_path / "rails.raw"
    with recording(server.pid, raw):
        for path in ("/orders/7", "/copied/8", "/quick/before", "/quick/after", "/report"):
            assert server.get(path) == 200
        server.get("/fail")
        client = server.send("/pay/planted", "POST", {"X-Request-Id": REQUEST_ID})
        peer.accept()
        threads_once(server.pid, lambda it: any(each["operation"] for each in it))
        peer.answer()
        finish(client)
    profile = load([raw])
    seen = [(it.name, *it.detail.rsplit(" ", 1)) for it in slow_ones(profile)]
    assert seen[-1][2] == REQUEST_ID
    assert len({uuid.UUID(request_id) for *_, request_id in seen}) == len(seen)
    assert [(name, path) for name, path, _ in seen if path != "GET /fail"] == [
        ("orders#show", "GET /orders/:id"),  # and not the route whose constraint was tried first
        ("admin/order_items#show", "GET /copied/:id"),
        ("orders#quick", "GET /quick/:when"),
        ("orders#quick", "GET /quick/:when"),
        ("orders#report", "GET /report"),
        ("orders#pay", "POST /pay/:token"),
    ]
    (failed,) = (name for name, path, _ in seen if path == "GET /fail")
    assert failed in ("orders#fail", "GET /fail")  # and not the error page
    times = seconds_by(profile, "operation", "query", "waits_on")
    assert times["orders#show", None, "sleep"] > NAP  # in the router, and then in the view
    query = "SELECT pg_sleep(?) WHERE ? IN (?)"
    assert times["orders#report", query, f"tcp 127.0.0.1:{postgres.port}"] > NAP / 2
    assert times["orders#pay", None, f"tcp 127.0.0.1:{peer.port}"] > NAP / 2
    text = rbsample("report", "-i", raw, "-f", "operations").stdout
    assert f"query {query}\n" in text
    assert_holds_no_secret(raw, FORMATS)


def test_a_waiting_request_outweighs_the_housekeeping_threads_of_puma(rails, peer, tmp_path):
    server, raw = rails(f"sqlite3:{tmp_path}/db.sqlite3"), tmp_path / "rails.raw"
    client = server.send("/pay")
    peer.accept()
    for flags in ((), ("--no-operations",)):
        done = rbsample("record", "-p", server.pid, "-d", 2, "--raw-file", raw, "-f", os.devnull, *flags)
        assert done.returncode == 0, done.stderr
        assert share(stack_times(load([raw])), lambda stack: "OrdersController#pay" in stack) > 90, flags
    peer.answer()
    finish(client)


def test_rails_with_sqlite_and_one_request_after_another(rails, tmp_path):
    server = rails(f"sqlite3:{tmp_path}/db.sqlite3")
    server.get("/count")  # Rails loads code within its first query, which a cold disk makes the slowest
    raw, paths = tmp_path / "rails.raw", [f"/copied/{number}" for number in range(8)]
    with recording(server.pid, raw):
        server.get("/count")
        connection = server.send(paths[0])
        for path in paths[1:]:  # on one connection, which puma serves from one thread with no pause
            connection.getresponse().read()
            connection.request("GET", path)
        finish(connection)
    profile = load([raw])
    details = [it.detail.split() for it in slow_ones(profile)]
    assert [path for _, path, _ in details] == ["/count", *["/copied/:id"] * len(paths)]
    assert len({request_id for *_, request_id in details}) == len(details)
    counting = {query: seconds for (query,), seconds in seconds_by(profile, "query").items() if query}
    assert max(counting, key=counting.get) == (
        "WITH RECURSIVE numbers(n) AS (SELECT ? UNION ALL SELECT n + ? FROM numbers WHERE n < ?) "
        "SELECT count(*) FROM numbers WHERE n != ?"
    )
    assert_holds_no_secret(raw)


def test_sinatra_grape_and_bare_rack_on_unicorn(serve, stack, tmp_path):
    port, raw = free_port(), tmp_path / "unicorn.raw"
    server = serve("unicorn", "-E", "production", "-l", f"127.0.0.1:{port}", APPS / "sinatra.ru", port=port)
    names = {
        "/bare/9": "GET /bare/:id",
        "/api/users/7/posts": "GET /api/users/:login/posts",
        "/api/users/bare/posts": "GET /api/users/:login/posts",  # a word of the program, but as a parameter
        "/api/files/planted/a.txt": "GET /api/files/*",
        "/api/hook/planted0Token4": "GET /api/hook/:id",
        "/api/late/planted": "GET /api/late/:name",
        "/shop/v1/carts/planted.json": "GET /shop/:version/carts/:code",
        "/bare/checkout/planted": "GET /bare/checkout/:id",
    }
    if stack.name != SYSTEM:  # later releases of Debian have no Grape
        del names["/shop/v1/carts/planted.json"]
    server.get("/bare")
    server.get("/shop/v1/carts/1")
    with recording(server.pid, raw, "-s"):
        for path in names:
            assert server.get(path) == 200
    assert [(it.kind, it.name, it.detail) for it in slow_ones(load([raw]))] == [
        ("request", name, name) for name in names.values()
    ]
    assert_holds_no_secret(raw)


def test_sidekiq(sidekiq, tmp_path):
    worker, enqueue = sidekiq
    raw, names = tmp_path / "sidekiq.raw", ["NapJob", "Mail::DigestJob"] * 10
    threads_once(worker.pid, lambda it: len(it) > 8)
    with recording(worker.pid, raw):
        ids = enqueue(*names)
        for _ in range(2):
            threads_once(worker.pid, lambda it: not any(each["operation"] for each in it))
    jobs = sorted((it.detail, it.name) for it in load([raw]).operations.values())
    assert jobs == sorted(zip(ids, names, strict=True))
    assert_holds_no_secret(raw)


def test_active_job_without_sidekiq(tmp_path, stack):
    source = """
    require "active_job"
    ActiveJob::Base.logger = nil
    class MailJob < ActiveJob::Base
      def perform = sleep(0.1)
    end
    File.write("ids", Array.new(2) { MailJob.new.tap(&:perform_now).job_id }.join(" "))
    """
    profile = record_command(tmp_path, *stack.command("ruby", "-e", source))
    ids = (tmp_path / "ids").read_text().split()
    assert [(it.kind, it.name, it.detail) for it in slow_ones(profile)] == [
        ("job", "MailJob", it) for it in ids
    ]


def test_rspec(tmp_path, stack):
    (tmp_path / "cart_spec.rb").write_text("""\
    class App; def call(env) = sleep(0.1); end
    RSpec.describe "Cart" do
      context("when empty") { it("costs nothing") { sleep 0.1 } }
      it("is served") { App.new.call("REQUEST_METHOD" => "GET", "PATH_INFO" => "/") }
    end
    """)
    profile = record_command(tmp_path, *stack.command("rspec", "cart_spec.rb"))
    assert [(it.kind, it.name, it.detail) for it in slow_ones(profile)] == [
        ("test", "Cart is served", "./cart_spec.rb:4"),  # with the request that it makes
        ("test", "Cart when empty costs nothing", "./cart_spec.rb:3"),
    ]


WAITS = {
    "sleep": "sleep 0.05",
    "Queue": "queue = Queue.new; Thread.new { sleep 0.05; queue << 1 }; queue.pop",
    "ConditionVariable": "Thread.new { ConditionVariable.new.wait(Mutex.new.lock, 0.05) }.join",
    "pipe": "IO.select([$reader], nil, nil, 0.05)",
}


@on_rubies("2.7.2", "debian", "4.0.6")
def test_every_wait_within_one_request_is_tagged(every_ruby, tmp_path):
    steps = "; ".join(f"i = 0; i += 1 while i < 500_000; {wait}" for wait in WAITS.values())
    source = f"""
    $reader, $writer = IO.pipe
    class App; def call(env) 8.times {{ {steps} }} end end
    App.new.call("REQUEST_METHOD" => "GET", "PATH_INFO" => "/")
    """
    times = seconds_by(record_command(tmp_path, every_ruby.path, "-e", source), "operation", "waits_on")
    assert {what for what in WAITS if times["GET /", what] > 0.25} == WAITS.keys()


def test_minitest_within_rake(tmp_path, stack):
    (tmp_path / "Rakefile").write_text("""
    require "minitest"
    require "minitest/spec"
    class CartTest < Minitest::Test
      def test_total = sleep(0.1)
    end
    describe("Cart") { it("adds") { sleep 0.1 } }
    namespace(:db) { task(:seed) { sleep 0.1 } }
    task(default: "db:seed") { sleep 0.1; Minitest.run; sleep 0.1 }
    """)
    profile = record_command(tmp_path, *stack.command("rake"))
    tests = ["Cart#test_0001_adds", "CartTest#test_total"]
    assert sorted(it.name for it in slow_ones(profile)) == [*tests, "rake db:seed", "rake default"]
    times = seconds_by(profile, "operation", "waits_on")
    assert times["rake default", "sleep"] > 1.5 * NAP
    assert min(times[name, "sleep"] for name in tests) > NAP / 2


APP = """
class App
  def call(env)
    raise "retry" if env["PATH_INFO"] == "/rescued"
    work(env)
  rescue RuntimeError
    work(env)
  end

  def work(env)
    return sleep(0.1) unless env["fiber"]
    3.times { sleep 0.04; Fiber.yield }
  end
end
def get(path, more = {}) App.new.call({ "REQUEST_METHOD" => "GET", "PATH_INFO" => path }.merge(more)) end
puts "ready"
gets
"""


def record_script(start, ruby, tmp_path, source, *flags):
    program = script(start, ruby, f"{APP}{source}\nready")
    with recording(program.pid, tmp_path / "app.raw", *flags):
        program.tell()
        program.line()
    return load([tmp_path / "app.raw"])


@on_rubies("2.5.7", "3.4.8", "4.0.6")
def test_requests_fibers_and_unknown_shapes(start, every_ruby, tmp_path):
    source = """
    get("/plain"); get("/rescued")
    fibers = %w[/a /b].map { |path| Fiber.new { get(path, "fiber" => true) } }
    4.times { fibers.each(&:resume) }
    App.new.call("PATH_INFO" => "/no/method")
    App.new.call(Struct.new(:PATH_INFO, :fiber).new)
    """
    profile = record_script(start, every_ruby, tmp_path, source)
    operations = sorted(profile.operations.values(), key=lambda it: it.start_ns)
    assert [it.name for it in operations] == ["GET /plain", "GET /rescued", "GET /a", "GET /b"]
    assert all(it.is_whole for it in operations)
    times = seconds_by(profile, "operation")
    for fiber in operations[2:]:  # each lasts while the other runs, but has only its own samples
        assert NAP / 2 < times[fiber.name,] < 0.8 * fiber.duration_ns / 1e9


def test_the_parameters_of_hanamis_router(start, ruby, tmp_path):
    source = """
    module Hanami
      class Router
        def call(env) params = { "login" => "plain" }; sleep 0.1 end
      end
    end
    class App; def work(env) Hanami::Router.new.call(env) end end
    get("/members/plain/#{%w[un known].join}")
    """
    (request,) = record_script(start, ruby, tmp_path, source).operations.values()
    assert request.name == "GET /members/:login/:id"


def test_operations_and_samples_agree_when_ticks_are_late(start, ruby, tmp_path):
    source = 'class App; def work(_) sleep 0.03 end end; loop { get("/busy"); Kernel.sleep 0.03 }'
    program, raw = script(start, ruby, APP + source), tmp_path / "late.raw"
    program.tell()
    with recording(program.pid, raw) as recorder:
        for number in [signal.SIGSTOP, signal.SIGCONT] * 8:
            recorder.send_signal(number)
            time.sleep(0.045)
    samples = [it for it in api.load(raw).samples("wall") if it.thread.state == "blocked"]
    pairs = {(it.thread.frames[0].name, it.thread.operation) for it in samples}
    assert ("Kernel#sleep", "GET /busy") in pairs
    assert ("Kernel.sleep", "GET /busy") not in pairs


def test_no_operations(start, ruby, tmp_path):
    profile = record_script(start, ruby, tmp_path, 'get("/plain")', "--no-operations")
    assert (profile.operations, set(seconds_by(profile, "operation", "waits_on"))) == ({}, {(None, None)})


def test_a_tag_of_the_same_name_wins(start, ruby, tmp_path):
    source = 'get("/plain"); Thread.current[:operation] = Thread.current[:waits_on] = "mine"; get("/tagged")'
    profile = record_script(start, ruby, tmp_path, source, "--tag", "operation", "--tag", "waits_on")
    seen = set(seconds_by(profile, "operation", "waits_on"))
    assert {("GET /plain", "sleep"), ("mine", "mine")} <= seen
    assert "GET /tagged" not in {operation for operation, _ in seen}


def test_the_api(start, ruby):
    program = script(start, ruby, APP + 'puts "go"; get("/stuck/7", "fiber" => nil) while true')
    program.tell()
    program.line()
    (thread,) = wait_for(lambda: [it for it in api.snapshot(program.pid) if it.waits_on])
    assert (thread.operation, thread.query, thread.waits_on) == ("GET /stuck/:id", "", "sleep")
    for operations, expected in ((True, "GET /stuck/:id"), (False, None)):
        with api.attach(program.pid, duration=0.3, operations=operations) as sampler:
            names = Counter(
                it.tags.get("operation") for it in sampler.samples("wall") for _ in range(it.count)
            )
        assert names.most_common(1)[0][0] == expected


@pytest.mark.parametrize("work", ["ready", 'puts "go"; spin'])
def test_one_that_outlasts_the_recording(start, ruby, tmp_path, work):
    program = script(start, ruby, APP + f'class App; def work(_) {work} end end; get("/forever")')
    program.tell()
    program.line()
    rbsample("record", "-p", program.pid, "-d", 0.2, "--raw-file", "a.raw", "-f", "a.svg", cwd=tmp_path)
    (operation,) = load([tmp_path / "a.raw"]).operations.values()
    assert (operation.began_earlier, operation.unfinished) == (True, True)
