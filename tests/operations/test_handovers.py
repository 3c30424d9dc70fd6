"""A request includes its streamed body, and the thread that does its work."""

import json
import socket
import time
from collections import Counter

import pytest

import rbsample
from tests.operations.conftest import running
from tests.operations.support import APPS, free_port, snapshot, threads_once
from tests.support.scripts import ERAS, on_rubies, script
from tests.support.stacks import SYSTEM


def send(server, path):
    client = socket.create_connection(("127.0.0.1", server.port), 30)
    client.sendall(b"GET %s HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n" % path.encode())
    return client


def fetch(server, path):
    with send(server, path) as client, client.makefile("rb") as response:
        assert b" 200 " in response.readline()
        response.read()


def seconds_of(recording, name, is_wanted=lambda _: True):
    samples = (it for it in recording.samples("wall") if it.thread.operation == name)
    return sum(it.duration for it in samples if is_wanted(it.thread))


def computes(thread):
    return any(frame.name.endswith("#compute") for frame in thread.frames)


def test_rails(every_stack, postgres, tmp_path):
    port = free_port()
    env = {"RAILS_ENV": "production", "DATABASE_URL": f"postgresql://test@127.0.0.1:{postgres.port}/postgres"}
    command = every_stack.command("puma", "-t", "2:2", "-b", f"tcp://127.0.0.1:{port}", APPS / "waits.ru")
    computed = ["live#export", "live#feed", "pages#stream", "pages#join"]
    names = computed + ["pages#later"] * (every_stack.name != SYSTEM)  # load_async came with Rails 7
    with running(tmp_path, command, port, env=env) as server:
        fetch(server, "/" + names[-1].partition("#")[2])
        with rbsample.attach(server.pid) as sampler:
            began = time.monotonic()
            fetch(server, "/export")  # the tick that first meets Rails' code is slow
            warm = time.monotonic() - began
            next(it for it in sampler.samples("wall") if it.start > warm + 0.1)
            for name in names:
                fetch(server, "/" + name.partition("#")[2])
            sampler.stop()
            recording = sampler.record()

        with send(server, "/events"), send(server, "/events"):
            threads = threads_once(server.pid, lambda it: sum(bool(each["operation"]) for each in it) == 4)
            assert json.loads(snapshot(server.pid, "--json"))["server"]["busy"] == 2

    assert [it.name for it in recording.operations()] == names
    for operation in recording.operations():
        # No moment is lost, and none counts twice.
        assert seconds_of(recording, operation.name) == pytest.approx(operation.duration, abs=0.06)
    for name in computed:
        # While it sends the headers of a stream, the request may have to wait for its own action's GVL.
        waited = seconds_of(recording, name, lambda it: it.state == "gvl-wait") * (name == "live#feed")
        assert seconds_of(recording, name, computes) + waited == pytest.approx(0.4, abs=0.1), name
    if "pages#later" in names:
        waited = seconds_of(recording, "pages#later", lambda it: it.query == "SELECT pg_sleep(?)")
        assert waited == pytest.approx(0.3, abs=0.1)

    assert all(0 < it["operation"]["seconds"] < 30 for it in threads if it["operation"])
    details = Counter(it["operation"]["detail"] for it in threads if it["operation"])
    assert list(details.values()) == [2, 2]
    assert {it["operation"]["name"] for it in threads if it["operation"]} == {"live#events"}


@pytest.mark.parametrize("name", ["puma", "unicorn"])
def test_only_a_streamed_body_outlasts_the_call(name, serve, tmp_path):
    (tmp_path / "config.ru").write_text("""
    require "rack/body_proxy"
    run(lambda do |env|
      sleep 0.2
      body = env["PATH_INFO"] == "/streamed" ? Enumerator.new { |out| sleep 0.2; out << "ok" } : ["ok"]
      [200, {}, Rack::BodyProxy.new(body) { sleep 0.2 if env["PATH_INFO"] == "/whole" }]
    end)
    """)
    port = free_port()
    flags = ["-b", f"tcp://127.0.0.1:{port}"] if name == "puma" else ["-E", "none", "-l", f"127.0.0.1:{port}"]
    server = serve(name, *flags, port=port)
    fetch(server, "/")
    with rbsample.attach(server.pid, subprocesses=True) as sampler:
        next(it for it in sampler.samples("wall") if it.start > 0.3)  # past the slow first ticks
        for path in ("/", "/streamed", "/whole"):
            fetch(server, path)
        sampler.stop()
        operations = sampler.record().operations()
    assert [(it.name, it.duration) for it in operations if it.name != "GET /"] == [
        ("GET /streamed", pytest.approx(0.4, abs=0.08)),
        ("GET /whole", pytest.approx(0.2, abs=0.08)),
    ]


@on_rubies(ERAS[0], ERAS[-1])
def test_a_joined_thread(start, every_ruby, either_core):
    source = """
    def compute() sleep 0.3 end
    class App
      def call(env) Thread.new { compute }.join end
    end
    named("bystander") { loop { compute } }
    puts "ready"
    $stdin.gets
    App.new.call("REQUEST_METHOD" => "GET", "PATH_INFO" => "/")
    ready "done"
    """
    program = script(start, every_ruby, source)
    with rbsample.attach(program.pid) as sampler:
        next(sampler.samples("wall"))
        program.tell("")
        assert program.line() == "done"
        sampler.stop()
        recording = sampler.record()
    assert seconds_of(recording, "GET /", computes) == pytest.approx(0.3, abs=0.08)
    assert seconds_of(recording, "GET /", lambda it: it.name) < 0.08


def test_a_joined_thread_keeps_operations_of_its_own(start, ruby):
    source = """
    def compute() sleep 0.2 end
    class App
      def call(env) env["PATH_INFO"] == "/inner" ? compute : Thread.new { get("/inner"); compute }.join end
    end
    def get(path) App.new.call("REQUEST_METHOD" => "GET", "PATH_INFO" => path) end
    puts "ready"
    $stdin.gets
    get("/outer")
    ready "done"
    """
    program = script(start, ruby, source)
    with rbsample.attach(program.pid) as sampler:
        next(sampler.samples("wall"))
        program.tell("")
        assert program.line() == "done"
        sampler.stop()
        recording = sampler.record()
    found = [seconds_of(recording, "GET /inner", computes), seconds_of(recording, "GET /outer", computes)]
    found.append(seconds_of(recording, "GET /outer", lambda it: it.waits_on == "thread"))
    assert found == pytest.approx([0.2] * 3, abs=0.08)
