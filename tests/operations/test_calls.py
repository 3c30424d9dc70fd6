"""The tag `call`, on real clients."""

import json
from collections import Counter

import rbsample as api
from rbsample.profile.io.loading import load
from rbsample.profile.model import TICKS
from tests.operations.support import APPS, PLANTED, debian, free_port, snapshot, threads_once
from tests.operations.test_recording import assert_holds_no_secret, record_command, seconds_by
from tests.support.scripts import ERAS, on_rubies, script
from tests.support.terminal import terminal  # noqa: F401
from tests.support.tools import rbsample


def named(threads, key):
    return {it["name"]: it[key] for it in threads if it["name"] and it[key]}


def recorded(pid, raw, key="call"):
    """By the name of each thread, the tag's value that it had for longest."""
    for seconds in (0.3, 1, 3):  # a busy machine may leave the first with hardly a tick
        done = rbsample("record", "-p", pid, "-d", seconds, "--raw-file", raw, "-f", raw.with_suffix(".svg"))
        assert done.returncode == 0, done.stderr
        profile, times = load([raw]), Counter()
        if profile.counters[TICKS] >= 15:
            break
    for run in profile.runs:
        times[profile.threads[run.thread].name, dict(profile.labels[run.labels]).get(key)] += run.duration_ns
    longest = dict(pair for pair, _ in reversed(times.most_common()))
    return {name: value for name, value in longest.items() if name and value}


def assert_calls(pid, wanted, tmp_path):
    """Of a snapshot, the API and a recording."""
    threads_once(pid, lambda it: named(it, "call") == wanted)
    assert {it.name: it.call for it in api.snapshot(pid) if it.name and it.call} == wanted
    raw = tmp_path / "calls.raw"
    assert recorded(pid, raw) == wanted
    assert_holds_no_secret(raw)
    text = snapshot(pid, "--thread", "*")
    assert all(f"\n  > call {call}\n" in text for call in wanted.values())
    assert PLANTED not in text


def test_http_redis_and_memcached(serve, start, stack, peer, tmp_path):
    port = free_port()
    serve("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", port=port)
    program = start(*stack.command("ruby", APPS / "clients.rb", peer.port, port))
    peer.accept(5)
    wanted = {
        "net_http": "HTTP GET localhost",
        "tls": "HTTP connect 127.0.0.1",
        "faraday": "HTTP POST localhost",
        "redis": "redis BLPOP",
        "pipeline": "redis pipeline",
        "dalli": "memcached get",
        "dalli_multi": "memcached get_multi",
    }
    assert_calls(program.pid, wanted, tmp_path)


CHILDREN = """
require "open3"
cat = ["/bin/cat", "-", "planted-argument"]
asleep(
  named("system") { system("PGPASSWORD='planted password' cat - planted-argument") },
  named("environment") { system({ "KEY" => "planted" }, "head", "-c1", "-", "planted") },
  named("splat") { Kernel.system(*cat) },
  named("backticks") { `tail -n1 - planted` },
  named("popen") { IO.popen(cat, &:read) },
  named("open3") { Open3.popen2({ "KEY" => "planted" }, "sort", "-") { |_, output| output.read } },
  named("pair") { system(["/bin/cat", "planted-title"], "-") },
  named("expanded") { system("KEY=$(echo planted more) cat") },
)
ready
"""


@on_rubies(*ERAS, "3.3.6")
def test_child_processes(start, every_ruby, tmp_path):
    programs = {"system": "cat", "environment": "head", "splat": "cat", "backticks": "tail", "popen": "cat"}
    programs |= {"open3": "sort", "pair": "cat", "expanded": ""}
    wanted = {name: f"child process {program}".rstrip() for name, program in programs.items()}
    assert_calls(script(start, every_ruby, CHILDREN, cwd=tmp_path).pid, wanted, tmp_path)


@on_rubies("3.3.6", "4.0.6")
def test_an_argument_that_yjit_has_pushed(start, every_ruby, tmp_path):
    source = """
    def run(program, file) system(program, file) end
    3.times { run("true", "planted") }
    asleep(named("compiled") { run("cat", "-") })
    ready
    """
    program = script(start, every_ruby, source, "--yjit", "--yjit-call-threshold=1")
    assert_calls(program.pid, {"compiled": "child process cat"}, tmp_path)


# The resolver is a socket of the program's own that never answers, in a network of its own.
LOOKUPS = """
require "rbconfig"
require "net/http"
require "resolv"
mute = UDPSocket.new
mute.bind("127.0.0.1", 53)
full = Socket.new(:INET, :STREAM)
full.bind(Addrinfo.tcp("127.0.0.1", 80))
full.listen(0)
first = TCPSocket.new("127.0.0.1", 80)
asleep(
  named("getaddrinfo") { Addrinfo.getaddrinfo("billing.test", 80) },
  named("new") { TCPSocket.new("billing.test", 80) },
  named("tcp") { Socket.tcp("billing.test", 80) },
  named("resolv") { Resolv.getaddress("billing.test") },
  named("http") { Net::HTTP.get(URI("http://plan" + "ted.shops.example/")) },
  named("connects") { Net::HTTP.get(URI("http://found.test/")) },
)
ready
"""
_ISOLATE = """
ip link set lo up
printf 'nameserver 127.0.0.1\\noptions timeout:30\\n' >resolv.conf
printf '127.0.0.1 found.test\\n' >hosts
mount --bind resolv.conf /etc/resolv.conf && mount --bind hosts /etc/hosts && exec "$@"
"""


@on_rubies(*ERAS, "3.3.6", "3.4.8")
def test_name_lookups(start, every_ruby, tmp_path):
    prefix = "unshare", "--map-root-user", "--net", "--mount", "sh", "-c", _ISOLATE, "sh"
    pid = script(start, every_ruby, LOOKUPS, prefix=prefix, cwd=tmp_path).pid
    wanted = dict.fromkeys(("getaddrinfo", "new", "tcp", "resolv"), "name lookup billing.test")
    wanted |= {"http": "name lookup *.shops.example", "connects": "HTTP connect found.test"}
    assert_calls(pid, wanted, tmp_path)
    waits = named(json.loads(snapshot(pid, "--json"))["threads"], "waits_on")
    assert waits["connects"].endswith("tcp 127.0.0.1:80")
    assert {waits[name] for name in ("getaddrinfo", "new", "http")} <= {"name lookup", "udp 127.0.0.1:53"}


def test_a_flood_of_hosts_is_bounded_and_crowds_out_no_internal_one(ruby, tmp_path, either_core):
    source = """
    require "net/http"
    class Net::HTTP
      def connect = nil
      def transport_request(*) = sleep(0.004)
    end
    400.times { |n| Net::HTTP.get_response(URI("http://plan" + "ted.site#{n}.example/")) }
    200.times { Net::HTTP.get_response(URI("http://billing.internal/")) }
    """
    command = "--rate", 500, "--", ruby.path, "-W0", "-e", source
    assert rbsample("record", "--raw-file", "x.raw", "-f", "x.svg", *command, cwd=tmp_path).returncode == 0
    calls = {call for (call,) in seconds_by(load([tmp_path / "x.raw"]), "call") if call and "GET" in call}
    assert len(calls) == 102
    assert {"HTTP GET (other hosts)", "HTTP GET billing.internal"} < calls
    assert PLANTED not in repr(calls)


def test_top_shows_the_call(terminal, start, ruby):  # noqa: F811
    source = """
    class App; def call(env) system("cat", "-", "planted") end end
    asleep(Thread.new { App.new.call("REQUEST_METHOD" => "GET", "PATH_INFO" => "/") })
    ready
    """
    terminal.run("top", "-p", script(start, ruby, source).pid)
    terminal.expect("GET /|Kernel#system")
    terminal.press("e")
    terminal.expect("child process cat")


RANKED = """
require "connection_pool"
require "net/http"
require "pg"
pg = PG.connect(host: "127.0.0.1", port: ARGV[0], user: "test", dbname: "postgres")
server = TCPServer.new("127.0.0.1", 0)
Thread.new { it = server.accept; it.recv(999); sleep 0.5; it << "HTTP/1.0 200 OK\\r\\n\\r\\n"; it.close }
pool = ConnectionPool.new(size: 1) { 1 }
App = Struct.new(:work) { def call(env) = work.call }
def serve(path, &work) = App.new(work).call("REQUEST_METHOD" => "GET", "PATH_INFO" => path)
serve("/cart") { pg.exec("SELECT pg_sleep(0.6)") }
serve("/pay") do
  pg.transaction do
    pg.exec("SELECT pg_sleep(0.3)")
    Net::HTTP.get("127.0.0.1", "/", server.addr[1])
  end
end
holder = Thread.new { pool.with { sleep 0.3 } }
Thread.pass until pool.available == 0
serve("/queue") { pool.with {} }
"""


def test_reports_rank_queries_and_calls_and_show_pools_apart(postgres, tmp_path):
    (tmp_path / "app.rb").write_text(RANKED)
    record_command(tmp_path, debian("ruby"), "app.rb", postgres.port)
    text = rbsample("report", "-i", tmp_path / "run.raw", "-f", "operations").stdout
    ranking = text.partition("queries, calls and other waits\n")[2].splitlines()
    assert [line[20:] for line in ranking[:6:2]] == [
        "SELECT pg_sleep(?)",
        "HTTP GET 127.0.0.1",
        "connection pool",
    ]
    assert ranking[1].lstrip().startswith("GET /cart (") and ") and 1 other; " in ranking[1]
    assert ranking[3].lstrip().startswith("GET /pay; ") and ranking[3].endswith(" with a transaction open")
    headings, *rows = (line.split() for line in text.split("\n\n")[1].splitlines())
    (queued,) = (row for row in rows if row[-1] == "/queue")
    assert int(queued[headings.index("pool") - len(headings) - 1].rstrip("%")) > 80
    assert "  call HTTP GET 127.0.0.1\n" in text
    markdown = rbsample("report", "-i", tmp_path / "run.raw", "-f", "markdown", "-o", "-").stdout
    assert "| pool wait |" in markdown
    assert markdown.index("| `SELECT pg_sleep(?)` | `GET /cart") < markdown.index("| `HTTP GET 127.0.0.1` ")
