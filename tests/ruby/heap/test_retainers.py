"""The paths to objects in every kind of holder."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.heap.objspace import Objspace
from rbsample.ruby.heap.retainers import find_retainers
from rbsample.target.process import LiveProcess
from tests.support.rubies import foreign_root
from tests.support.scripts import on_rubies, script, since
from tests.support.situations import gcore, run, unprivileged
from tests.support.terminal import terminal  # noqa: F401
from tests.support.tools import RBSAMPLE, rbsample, tool

HOLDERS = Path(__file__).with_name("holders.rb")
PATHS = """
$global -> Array[]
CLOSURE -> Proc local outer in nested (holders.rb) -> Array[]
DEFAULT -> Hash default -> Proc local captured in with_default (holders.rb) -> Array[]
ERRATIC -> Erratic @last -> Array[]
FIBER -> Fiber local kept in park (holders.rb) -> Array[]
LIST -> Node ... -> Node .value -> Array[]
RING -> Array[] -> Array[]
Registry @@all -> Array[]
Registry method peek -> Proc local captured in define (holders.rb) -> Array[]
Shop @hidden -> Array[]
Shop @memo -> Array[]
Shop::ANONYMOUS -> (anonymous subclass of Object) class -> Class @list -> Array[]
Shop::CONSTANT -> Array[]
Shop::DELETED -> Hash value
Shop::KEYS -> Hash key
Shop::LARGE -> Hash value
Shop::METHOD -> Method receiver -> Array[]
Shop::PAIR -> Shop::Pair .right -> Array[]
Shop::QUEUE -> Thread::Queue[]
Shop::SLICED -> Array[]
Shop::TAGGED -> Shop::Pair @tag -> Array[]
Shop::TIME -> Time @tag -> Array[]
WIDE -> Wide @last -> Array[]
thread "worker" Thread.current[:trail] -> Array[]
thread "worker" local kept in wait (holders.rb) -> Array[]
thread "worker" variables -> Hash value -> Array[]
""".strip().splitlines()

SESSIONS = """
class Session
  def initialize() @token = "hunter2" * 1000 end
end
module Cache
  STORE = Hash.new { |store, key| store[key] = [] }
end
1200.times { |n| Cache::STORE["secret key #{n % 7}"] << Session.new }
Thread.new { Thread.current.name = "<b>\\e[31m"; kept = Session.new; sleep }.then { |thread| asleep thread }
GC.start
ready
"""


def holders(start, ruby, *arguments):
    program = start(ruby.path, HOLDERS, *arguments)
    program.line()
    return program


def counts(retainers):
    return {re.sub(r":\d+\)", ")", " -> ".join(path["steps"])): path["count"] for path in retainers["paths"]}


def check_every_holder(retainers):
    assert counts(retainers) == {f"{path} -> Held": 3 for path in PATHS}
    assert retainers["no_path"]["count"] == 0


@on_rubies(*since(2, 7), "debian")
def test_every_kind_of_holder_is_named(start, every_ruby, heap):
    check_every_holder(heap("-p", holders(start, every_ruby).pid, "--retainers", "Held"))


@on_rubies("debian")
def test_from_a_core_after_a_compaction(start, every_ruby, heap, tmp_path):
    core = gcore(holders(start, every_ruby, "compact").pid, tmp_path / "core")
    check_every_holder(heap("--core", core, "--retainers", "Held"))


@on_rubies("debian", "4.0.6", *since(4, 1))
def test_a_weak_or_removed_reference_holds_nothing(start, every_ruby, heap):
    retainers = heap("-p", holders(start, every_ruby).pid, "--retainers", "Loose")
    assert retainers["paths"] == []
    slot = 32 if every_ruby.series >= (4, 1) else 40
    assert retainers["no_path"] == {"count": 100, "old_count": 0, "bytes": 100 * slot, "share": 1}


def test_the_holders_of_later_rubies(start, ruby, heap):
    source = """
    Held = Class.new
    SET = Set.new(Array.new(40) { Held.new })
    VALUE = Data.define(:item).new(Held.new)
    Thread.new { Fiber[:user] = Held.new; sleep }.then { |thread| asleep thread }
    ready
    """
    if ruby.series < (4, 0):
        pytest.skip("Set is a core class from Ruby 4.0")
    assert counts(heap("-p", script(start, ruby, source).pid, "--retainers", "Held")) == {
        "SET -> Set member -> Held": 40,
        "VALUE -> (anonymous subclass of Data) .item -> Held": 1,
        "unnamed thread Fiber[:user] -> Held": 1,
    }


def test_the_text_and_the_flamegraph_give_retained_bytes_and_no_strings(start, ruby, tmp_path):
    picture = tmp_path / "heap.svg"
    done = rbsample("heap", "-p", script(start, ruby, SESSIONS).pid, "--retainers", "Session", "-o", picture)
    assert "8.10 MiB  99.9%     0 B  Cache::STORE -> Hash value -> Array[] -> Session (1,200)" in done.stdout
    assert 'thread "<b>\\e[31m" local kept' in done.stdout
    titles = "\n".join(each.text or "" for each in ElementTree.parse(picture).iter())
    assert all(step in titles for step in ("Cache::STORE", "Session @token", "1,200 objects"))
    assert not re.search("hunter2|secret key|\x1b", done.stdout + picture.read_text())


def test_the_roots_of_the_whole_heap_add_up_to_its_census(start, ruby, heap, tmp_path):
    pid = script(start, ruby, SESSIONS).pid
    roots, census = heap("-p", pid, "-o", tmp_path / "heap.svg"), heap("-p", pid)
    assert roots["paths"][0]["steps"] == ["Cache::STORE"]
    for key, more in (("count", 0), ("bytes", sum(path["shared_bytes"] for path in roots["paths"]))):
        whole = census["totals"][key] + census["internal_totals"][key]
        assert sum(path[key] for path in roots["paths"]) + more + roots["no_path"][key] == whole


SHARING = """
class Ticket; def initialize(config) @config, @note = config, "n" * 100_000 end; end
class Voucher < Ticket; end
REGISTRY = { a: { b: { c: ["x" * 50_000_000] } } }
TICKET = Ticket.new(REGISTRY[:a][:b][:c])
VOUCHERS = Array.new(3) { Voucher.new(nil) }
GC.start
ready
"""


def test_what_another_holder_keeps_is_shared_and_not_retained(start, ruby, heap, tmp_path):
    pid = script(start, ruby, SHARING).pid
    ticket, vouchers = heap("-p", pid, "--retainers", "Ticket")["paths"][::-1]
    assert (ticket["steps"], ticket["bytes"], ticket["shared_bytes"]) == (
        ["TICKET", "Ticket"],
        100_081,
        50_000_081,
    )
    assert (vouchers["steps"][-1], vouchers["bytes"], vouchers["shared_bytes"]) == ("Voucher", 300_243, 0)
    assert re.search(
        r"97.7 KiB +25.0% +47.7 MiB +TICKET", rbsample("heap", "-p", pid, "--retainers", "Ticket").stdout
    )

    roots = heap("-p", pid, "-o", tmp_path / "heap.svg")["paths"]
    assert (roots[0]["steps"], roots[0]["bytes"], roots[0]["shared_bytes"]) == (
        ["TICKET"],
        100_081,
        50_000_081,
    )
    with LiveProcess(pid) as process:
        boxes = {box.steps: box.bytes for box in find_retainers(Objspace(attach(process)), None, None).tree}
    assert boxes["(shared)", "TICKET", "Ticket @config", "Array[]", "String"] == 50_000_041
    assert boxes["TICKET", "Ticket @note", "String"] == 100_041


@on_rubies("debian", "4.0.6", *since(4, 1))
def test_holders_that_only_c_code_knows(start, every_ruby, heap):
    source = """
    class Held; end
    def capture(kept = Held.new) proc { kept } end
    FINISHED = Array.new(3) { Thread.new { Thread.current[:context] = Held.new; nil }.join }
    Thread.new { TracePoint.new(:class, &capture).enable; at_exit(&capture); nil }.join
    asleep named("mapper") { (0..4).map { |index| index == 4 ? sleep : Held.new } }
    GC.start
    ready
    """
    found = counts(heap("-p", script(start, every_ruby, source).pid, "--retainers", "Held"))
    assert sum(found.pop(path) for path in list(found) if path.startswith('thread "mapper" C stack')) == 4
    found = {path.replace(" -> Ractor (C data)", ""): count for path, count in found.items()}  # until 4.1
    assert found == {
        "FINISHED -> Array[] -> Thread Thread.current[:context] -> Held": 3,
        "(the VM) -> TracePoint (C data) -> Proc local kept in capture (-e) -> Held": 1,
        "(the VM) -> Proc local kept in capture (-e) -> Held": 1,
    }


@on_rubies("debian", "4.0.6", *since(4, 1))
def test_an_array_that_is_used_as_a_queue_meanwhile(start, every_ruby, heap):
    source = """
    class Conn; end
    POOL = Array.new(10_000) { Conn.new }
    puts "ready"
    loop { 100.times { POOL.push(POOL.shift) }; sleep 0.001 }
    """
    pid = script(start, every_ruby, source).pid
    for _ in range(3):
        assert counts(heap("-p", pid, "--retainers", "Conn"))["POOL -> Array[] -> Conn"] >= 9_990


@on_rubies("debian", "4.0.6", *since(4, 1))
@pytest.mark.parametrize("collector", ["GC.enable", "GC.disable"], ids=["in old pages", "in new pages"])
def test_holders_that_are_replaced_meanwhile(start, every_ruby, heap, collector):
    source = """
    class Item; end
    def items() Array.new(2000) { Item.new } end
    module Store
      @list, @map, $all = items, { a: items }, items
      def self.step() @list, @map, $all = @list + [], { a: @map[:a].dup }, $all.dup end
    end
    4.times { GC.start }
    COLLECTOR
    Array.new(GC.stat(:heap_free_slots)) { [] }
    puts "ready"
    loop { Store.step; 30.times { "x" * 30 }; sleep 0.002 }
    """
    pid = script(start, every_ruby, source.replace("COLLECTOR", collector)).pid
    for _ in range(3):  # a reader that loses its CPU is outrun, and then says that it found no path
        found = heap("-p", pid, "--retainers", "Item")
        if not found["no_path"]["count"]:
            break
    assert found["no_path"]["count"] == 0
    assert {"Store @list", "Store @map", "$all"} <= {path["steps"][0] for path in found["paths"]}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--retainers", "Sesion"], "Did you mean Session?"),
        (["--retainers", "Session", "--max-memory", 50], "the limit is 50 MB"),
    ],
)
def test_a_refusal_names_the_cure(start, ruby, flags, message):
    done = rbsample("heap", "-p", script(start, ruby, SESSIONS).pid, *flags)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_aarch64_under_an_emulator(start, heap):
    root = foreign_root("arm64")
    program = start(tool("qemu-aarch64"), "-L", root, root / "usr/bin/ruby", "--disable-gems", HOLDERS)
    program.line()
    check_every_holder(heap("-p", program.pid, "--retainers", "Held"))


def test_the_process_s_own_user_needs_no_privilege(start, ruby):
    program = script(start, ruby, SESSIONS, prefix=unprivileged())
    done = run(*unprivileged() or ["env"], *RBSAMPLE, "heap", "-p", program.pid, "--retainers", "Session")
    assert "Session (1,200)" in done


def test_a_big_heap_shows_its_progress_on_a_terminal(start, ruby, terminal):  # noqa: F811
    program = script(start, ruby, "class Item; end; ITEMS = Array.new(3_000_000) { [Item.new] }; ready")
    terminal.run("heap", "-p", program.pid, "--retainers", "Item")
    terminal.expect(r"Reading references .*\d+%")
    terminal.expect(r"ITEMS -> .*3,000,000", absent="Reading references")
