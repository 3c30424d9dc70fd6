"""Native frames. On aarch64, libc, Ruby and the test extension all sign their return addresses."""

import json
import re
from collections import Counter
from itertools import groupby

import pytest

from tests.lanes.vm.guest import ENGINES
from tests.native.unwind.test_unwinder import BLOCKED_IN_MANY_WAYS
from tests.support.extension import WORKLOAD, WORKLOAD_STACK

INLINED = ("hot_middle", "hot_leaf")  # which an emulator may be too slow to look up in time
WHOLE = tuple(name for name in WORKLOAD_STACK if name not in INLINED)
THREADS = 9
# gdb misreads the frame record of code that has no symbol. So past YJIT's code it starts anew, from the
# registers that the ABI puts there. It reaches the root of the thread only if those are right.
CLIMB = """
set backtrace past-main on
define climb
  while 1
    printf "pc %lx\\n", $pc
    if {in_jit}
      set $record = (unsigned long *) $x29
      select-frame 0
      set $pc = $record[1]
      set $x29 = $record[0]
      set $sp = $record + 2
    else
      up-silently
    end
  end
end
"""


def run_script(guest, script, engine="interpreter", user="root"):
    guest.write("script.rb", script)
    pid, line = guest.start(f"{guest.ruby(engine)} -r ./ext.so script.rb", user)
    assert line == "ready"
    return pid


def snapshot(guest, pid):
    threads = json.loads(guest.rbsample(f"snapshot -p {pid} --native-all --json --show-secrets"))["threads"]
    return {thread["tid"]: thread["frames"] for thread in threads}


def gdb_places(guest, pid):
    """Each thread's frames, innermost first, as a binary and an offset. JIT code has neither."""
    rows = [line.split() for line in guest.run(f"cat /proc/{pid}/maps").splitlines()]
    regions = [(*(int(each, 16) for each in row[0].split("-")), row[1], "".join(row[5:])) for row in rows]
    files = [(start, end, path) for start, end, _, path in regions if path.startswith("/")]
    bases = {path: start for start, _, path in reversed(files)}
    jit = [(start, end) for start, end, rights, path in regions if "x" in rights and not path]
    in_jit = "".join(f" || ($pc >= {start} && $pc < {end})" for start, end in jit)
    guest.write("climb.gdb", CLIMB.format(in_jit=f"0{in_jit}"))
    climbs = " ".join(f"-ex 'thread {number + 1}' -ex climb" for number in range(THREADS))
    text = guest.run(f"gdb -batch -nx -x climb.gdb -p {pid} {climbs} -ex kill")

    def place(address):
        return next(
            ((path, address - bases[path]) for start, end, path in files if start <= address < end), None
        )

    places = {}
    for trace in text.split("[Switching to thread")[1:]:
        innermost, *callers = (int(each, 16) for each in re.findall(r"^pc (\w+)", trace, re.M))
        tid = int(re.search(r"LWP (\d+)", trace)[1])
        places[tid] = [place(innermost), *(place(each - 1) for each in callers if each)]
    return places


def places_of(frames):
    codes = [frame["code"] for frame in frames if frame["kind"] == "native"]
    return [None if code["binary"] == "[jit]" else (code["binary"], code["offset"]) for code in codes]


def once_each(places):
    """Inlined functions repeat a place."""
    return [place for place, _ in groupby(places)]


def names_of(frames):
    return [frame["name"] for frame in reversed(frames)]


@pytest.mark.parametrize("engine", ENGINES)
def test_blocked_threads_equal_gdbs_backtraces(guest, engine):
    pid = run_script(guest, BLOCKED_IN_MANY_WAYS, engine)
    ours, expected = snapshot(guest, pid), gdb_places(guest, pid)
    assert len(ours) == THREADS
    for tid, frames in ours.items():
        names = names_of(frames)
        assert not [name for name in names if name.startswith("(native")], names
        places, theirs = once_each(places_of(frames)), once_each(expected[tid])
        if "Fiber#resume" in names:  # gdb goes on past the first function of a fiber
            theirs = theirs[: len(places)]
        assert places[1:] == theirs[1:], names
        # To be restarted, the system call that gdb interrupted is wound back on aarch64.
        assert places[0] in (theirs[0], (theirs[0][0], theirs[0][1] + 4))
    assert ("(JIT code)" in [name for frames in ours.values() for name in names_of(frames)]) == (
        engine == "yjit"
    )


def test_a_signal_handler_leads_back_to_what_it_interrupted(guest):
    pid = run_script(guest, "Ext.signalled")
    names = " ".join(names_of(snapshot(guest, pid)[pid]))
    assert re.search(r"ruby_run_node .* ext_signalled \w*raise .* on_signal rest fp_block fp_read ", names)


def stacks_of(guest, pid, user="root", prefix=""):
    done = guest.attempt(f"{prefix} rbsample record -p {pid} --native -d 10 -r 5 -o collapsed -f -", user)
    assert done.status == 0, done.err
    stacks = Counter()
    for line in done.out.splitlines():
        stack, _, count = line.rpartition(" ")
        names = [re.split(r" \[| - ", frame)[0] for frame in stack.split(";")]
        stacks[tuple(name for name in names if name not in ("(waiting for a CPU)", *INLINED))] += int(count)
    return stacks, done.err


@pytest.mark.parametrize("engine", ENGINES)
def test_a_running_thread(guest, engine):
    stacks, _ = stacks_of(guest, run_script(guest, WORKLOAD.replace("300.times", "3.times"), engine))
    assert stacks[WHOLE] > 0.8 * stacks.total(), stacks


def test_each_cure_for_perf_event_paranoid_3_works(guest):
    pid = run_script(guest, WORKLOAD.replace("300.times", "3.times"), user="app")
    stacks, said = stacks_of(guest, pid, "app")
    assert "perf_event_paranoid is 3" in said
    assert not stacks[WHOLE]

    assert "Use sudo" in said
    assert stacks_of(guest, pid, "app", "sudo")[0][WHOLE]

    only = "setpriv --bounding-set=-all,+sys_ptrace,+{}".format
    stacks, said_to_root = stacks_of(guest, pid, prefix=only("perfmon"))
    assert (stacks[WHOLE], "--cap-add SYS_ADMIN" in said_to_root) == (0, True)
    assert stacks_of(guest, pid, prefix=only("sys_admin"))[0][WHOLE]

    guest.run(re.search("`(sysctl .*?)`", said)[1])
    stacks, said = stacks_of(guest, pid, "app")
    assert "paranoid" not in said
    assert stacks[WHOLE], stacks
