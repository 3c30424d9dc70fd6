import pytest

from rbsample.native.capture.registers import SP
from rbsample.native.unwind.unwinder import MAX_FRAMES, PreviousStack, unwind
from tests.native.unwinding import Resting, gdb_backtraces, holds_in_a_row, names
from tests.support.rubies import DEBIAN, LATEST, find_ruby

BLOCKED_IN_MANY_WAYS = """
require "socket"
lock, queue, (reader, _writer) = Mutex.new.lock, Queue.new, IO.pipe
ways = [
  -> { sleep }, -> { queue.pop }, -> { lock.lock }, -> { reader.read }, -> { IO.select([reader]) },
  -> { [2, 1].sort_by { Ext.outer { sleep } } }, -> { Ext.crossing { Ext.crossing { sleep } } },
  -> { Fiber.new { "a".gsub(/a/) { sleep } }.resume },
]
threads = ways.map { |way| Thread.new { way.call } }
Thread.pass until threads.all? { |thread| thread.status == "sleep" }
Ext.outer { Ext.rest }
"""
REST = ["rest", "fp_block", "fp_read", "read"]


@pytest.mark.parametrize("name", [DEBIAN, "2.7.2", "3.4.8", LATEST])
def test_blocked_threads_equal_gdbs_backtraces(name, extension, start, tmp_path):
    program = start(*extension(find_ruby(name)), "-e", BLOCKED_IN_MANY_WAYS)
    resting = Resting(program)
    expected = gdb_backtraces(program.pid, tmp_path)
    assert len(expected) >= 9
    for tid, pcs in expected.items():
        stack = resting.stack(tid)
        assert pcs_of(stack) == pcs, names(stack)
        assert stack.is_whole, names(stack)


def pcs_of(stack):
    *callers, innermost = (site.address for site in stack.sites)
    return [*(address + 1 for address in callers), innermost]


def test_libffi_is_crossed_though_its_frame_pointer_is_not_where_compilers_put_it(start, tmp_path):
    script = """
    lock = Fiddle::Function.new(Fiddle.dlopen(nil)["pthread_mutex_lock"], [Fiddle::TYPE_VOIDP], 0)
    lock.call(mutex = "\\0" * 64)
    puts :ready; $stdout.flush
    lock.call(mutex)
    """
    program = start(find_ruby(DEBIAN).path, "-rfiddle", "-e", script)
    resting = Resting(program)
    expected = gdb_backtraces(program.pid, tmp_path)[program.pid]
    stack = resting.stack()
    assert "ffi_call" in names(stack)
    assert pcs_of(stack) == expected, names(stack)


def test_a_stack_is_cut_where_its_caller_would_be_a_guess(ruby, extension, start):
    resting = Resting(start(*extension(ruby), "-e", "Ext.littered(1000)"))
    stack = resting.stack()
    assert (names(stack), stack.is_whole) == (["ext_littered", "read"], False)


def test_every_ruby_unwinds_to_the_root_of_a_fiber_in_a_thread(every_ruby, extension, start):
    script = "Thread.new { Fiber.new { Ext.outer { Ext.rest } }.resume }.join"
    resting = Resting(start(*extension(every_ruby), "-e", script))
    stacks = [resting.stack(tid) for tid in resting.process.task_ids()]
    assert [stack.is_whole for stack in stacks] == [True] * len(stacks)
    assert REST in [names(stack)[-4:] for stack in stacks]


def test_frame_pointers_are_crossed_twice_in_one_stack(ruby, extension, start):
    stack = Resting(start(*extension(ruby), "-e", "Ext.crossing { Ext.rest }")).stack()
    assert holds_in_a_row(names(stack), ["ext_crossing", "fp_outer", "fp_inner", "yield_to_ruby"])
    assert names(stack)[-4:] == REST
    assert [site.rule for site in stack.sites if site.symbol.startswith("fp_")] == [None] * 4
    assert stack.is_whole


def test_a_signal_handler_leads_back_to_what_it_interrupted(ruby, extension, start):
    stack = Resting(start(*extension(ruby), "-e", "Ext.signalled")).stack()
    assert holds_in_a_row(names(stack), ["ext_signalled", "raise"])
    assert names(stack)[-5:] == ["on_signal", *REST]
    assert stack.is_whole


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        (DEBIAN, ["--yjit", "--yjit-call-threshold=1"]),
        ("3.4.8", ["--yjit", "--yjit-call-threshold=1"]),
        (LATEST, ["--zjit", "--zjit-call-threshold=2"]),
    ],
)
def test_jit_code_is_crossed(name, flags, extension, start):
    script = "def b(n) Ext.outer { Ext.rest if n == 9 } end; def a(n) b(n); n end; 10.times { |n| a(n) }"
    stack = Resting(start(*extension(find_ruby(name)), *flags, "-e", script)).stack()
    assert "(JIT code)" in names(stack)
    assert "ruby_run_node" in names(stack)
    assert stack.is_whole


def test_a_deep_stack_keeps_its_innermost_frames(ruby, extension, start):
    stack = Resting(start(*extension(ruby), "-e", "Ext.descend(5000)")).stack()
    assert names(stack) == [*["descend"] * (MAX_FRAMES - 4), *REST]
    assert not stack.is_whole


def test_past_the_copy_the_process_is_read(ruby, extension, start):
    resting = Resting(start(*extension(ruby), "-e", "Ext.rest"))
    capture = resting.capture()
    stack = unwind(capture._replace(stack=capture.stack[:40]), resting.regions)
    assert stack.is_whole
    assert names(stack) == names(resting.stack())


def test_a_process_that_has_exited_gives_a_cut_stack(ruby, extension, start):
    program = start(*extension(ruby), "-e", "Ext.rest")
    resting = Resting(program)
    capture = resting.capture()
    program.end()
    assert not unwind(capture, resting.regions).is_whole


def test_a_library_that_is_loaded_late_is_found(ruby, extension, start):
    library = extension(ruby)[-1]
    script = "$stdout.sync = true; puts :ready; $stdin.gets; require ARGV[0]; Ext.rest"
    program = start(ruby.path, "--disable-gems", "-e", script, library)
    resting = Resting(program)
    program.tell()
    assert program.line() == "ready"
    assert names(resting.stack())[-4:] == REST


def test_the_previous_stack_changes_no_answer(ruby, extension, start):
    resting = Resting(start(*extension(ruby), "-e", "Ext.outer { Ext.crossing { Ext.rest } }"))
    capture, previous = resting.capture(), PreviousStack()
    whole = unwind(capture, resting.regions, previous)
    assert unwind(capture, resting.regions, previous) == whole
    for registers in whole.registers[:-1]:  # each return address in turn is no longer the same
        at = registers[SP] - 8 - capture.registers[SP]
        changed = capture._replace(stack=capture.stack[:at] + bytes([1] * 8) + capture.stack[at + 8 :])
        unwind(capture, resting.regions, previous)
        assert unwind(changed, resting.regions, previous) == unwind(changed, resting.regions) != whole
