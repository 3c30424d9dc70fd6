"""--native on running programs."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from rbsample.native.markers import CUT, IN_KERNEL, NOT_CAPTURED, NOT_VERIFIED
from rbsample.profile.frames import FRAMES_CUT, WAITING_FOR_CPU, Kind
from rbsample.profile.model import NATIVE_PARTIAL, TICKS, Profile
from rbsample.profile.samples import BLOCKED, NATIVE, STATE_MASK
from rbsample.sampling.sampler import Sampler, SamplerOptions
from tests.native.unwinding import holds_in_a_row
from tests.support.extension import WORKLOAD, WORKLOAD_STACK
from tests.support.rubies import DEBIAN, LATEST, find_ruby
from tests.support.sampling import frames_of, sample_until
from tests.support.situations import Copy
from tests.support.tools import missing

READY = "$stdout.sync = true; puts :ready"
MARKERS = {frame.name for frame in (CUT, NOT_VERIFIED, IN_KERNEL, NOT_CAPTURED)}


def batches(program, duration=0.8, **options):
    assert program.line() == "ready"
    options = SamplerOptions(**{"rate": 200, "duration": duration, "native": True, **options})
    with Sampler(program.pid, options) as sampler:
        return list(sampler)


def record(program, duration=0.8, **options):
    profile = Profile()
    for batch in batches(program, duration, **options):
        profile.add(batch)
    return profile


def record_until(program, count, condition=bool, rate=250):
    """The stacks that meet `condition`, once they have `count` samples."""

    def chosen(profile):
        counts = stacks(profile) if profile.runs else {}
        return Counter({names: n for names, n in counts.items() if condition(names)})

    assert program.line() == "ready"
    return chosen(sample_until(program.pid, lambda it: chosen(it).total() >= count, rate, native=True))


def stacks(profile, wanted=lambda run: True):
    """Samples by the names of their frames."""
    counts = Counter()
    for run in filter(wanted, profile.runs):
        counts[tuple(frame.name for frame in frames_of(profile, run))] += run.samples
    assert counts
    return counts


def share(counts, condition):
    """Of the samples that were captured. On a busy machine, threads change CPUs too often for all to be."""
    captured = Counter({names: count for names, count in counts.items() if NOT_CAPTURED.name not in names})
    assert captured.total() > counts.total() / 2, counts
    return sum(count for names, count in captured.items() if condition(list(names))) / captured.total()


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        *((name, flag) for name in (DEBIAN, "3.4.8", LATEST) for flag in ("-W0", "--yjit")),
        (LATEST, "--zjit"),
        *((name, "-W0") for name in ("2.3.3", "2.5.7", "2.7.2", "3.3.6")),
    ],
)
def test_stacks_through_the_extension_are_whole_and_in_order(name, flag, privileged, extension, start):
    counts = record_until(start(*extension(find_ruby(name)), flag, "-e", WORKLOAD), 240)
    assert counts[tuple(WORKLOAD_STACK)] >= 0.95 * counts.total(), counts


def test_a_stripped_interpreter_gives_way(privileged, extension, start, tmp_path):
    ruby = find_ruby(LATEST)
    command = [*Copy(ruby, tmp_path).strip().command, *extension(ruby)[1:]]
    counts = record_until(start(*command, "--yjit", "-e", WORKLOAD), 240)
    assert counts[tuple(WORKLOAD_STACK)] >= 0.95 * counts.total(), counts


def test_a_thread_that_is_queued_for_a_cpu_keeps_its_native_frames(privileged, ruby, extension, start):
    pinned = ["taskset", "-c", max(os.sched_getaffinity(0))]
    for _ in range(2):
        start(*pinned, ruby.path, "--disable-gems", "-e", "loop {}")
    program = start(*pinned, *extension(ruby), "-e", WORKLOAD)
    assert program.line() == "ready"
    profile = sample_until(program.pid, lambda it: it.counters[TICKS] >= 300, 250, native=True)
    queued = stacks(profile, lambda run: WAITING_FOR_CPU in profile.stacks.frames_of(run.stack))
    assert queued.total() > 100
    assert queued[tuple(WORKLOAD_STACK)] >= 0.9 * queued.total(), queued


def test_the_timer_gives_the_same_stacks(unprivileged, ruby, extension, start):
    unmarked = record_until(start(*extension(ruby), "-e", WORKLOAD), 40, MARKERS.isdisjoint)
    assert share(unmarked, lambda names: names == WORKLOAD_STACK) >= 0.85, unmarked


def test_native_all_keeps_the_interpreter(privileged, extension, start):
    counts = stacks(record(start(*extension(find_ruby("3.4.8")), "-e", WORKLOAD), native_all=True))
    names = list(counts.most_common(1)[0][0])
    assert names[0] == "_start"
    assert holds_in_a_row(
        names, ["yield_to_ruby", "rb_yield", "rb_vm_exec", "vm_exec_core", "block in Object#a"]
    )
    assert [name for name in names if name in WORKLOAD_STACK] == WORKLOAD_STACK


FRANTIC = f"""
def left() Ext.outer {{ Ext.left(30) }} end
def right() Ext.crossing {{ Ext.right(30) }} end
{READY}
while true do left; right end
"""
LEFT = ["<main>", "Object#left", "Ext.outer", "ext_outer", "yield_to_ruby", "block in Object#left"]
LEFT += ["Ext.left", "ext_left", "spin_left", "hot_leaf"]
RIGHT = ["<main>", "Object#right", "Ext.crossing", "ext_crossing", "fp_outer", "fp_inner", "yield_to_ruby"]
RIGHT += ["block in Object#right", "Ext.right", "ext_right", "spin_right", "hot_leaf"]


@pytest.mark.parametrize("flag", ["-W0", "--yjit"])
@pytest.mark.parametrize("shares_cpu", [True, False])
def test_no_c_frame_is_under_a_caller_that_it_did_not_have(shares_cpu, flag, either_way, extension, start):
    program = start(*extension(find_ruby("3.4.8")), flag, "-e", FRANTIC)
    # From another CPU, the two stacks are hardly ever of the same moment.
    counts = stacks(record(program, rate=500, avoid_target_cpus=not shares_cpu))
    for names in counts:
        for side, other in ((LEFT, RIGHT), (RIGHT, LEFT)):
            for native in (set(side) - set(other)).intersection(names):
                if re.match("ext_|fp_|spin_", native):
                    caller = next(
                        name for name in names[names.index(native) :: -1] if re.search("[.#<]", name)
                    )
                    assert caller in side[1 : side.index(native)], names
    if shares_cpu and either_way == "privileged":
        assert share(counts, MARKERS.isdisjoint) > 0.9, counts


@pytest.mark.parametrize(
    ("call", "frames"),
    [
        ("Ext.tail(10**6)", ["Ext.tail", "tail_called", "hot_caller"]),
        ("Ext.call(:inner, 10**6)", ["Ext.call", "ext_send", "Ext.inner", "ext_inner", "hot_caller"]),
        ("Ext.call(:tail, 10**6)", ["Ext.call", "ext_send", "Ext.tail", "tail_called", "hot_caller"]),
        ("Ext.cxx(10**6)", ["ext_cxx", "cxx_spin", "shapes::Spinner<long>::spin(long)"]),
        ("Enumerator.new { Ext.inner(10**6); _1 << 1 }.next", ["Ext.inner", "ext_inner", "hot_caller"]),
        ("begin; raise; rescue; Ext.inner(10**7); end", ["Ext.inner", "ext_inner", "hot_caller"]),
    ],
)
def test_c_methods_stand_where_they_were_called(call, frames, privileged, ruby, extension, start):
    counts = stacks(record(start(*extension(ruby), "-e", f"{READY}; while true do {call} end"), 0.6))
    assert share(counts, lambda names: names[0] == "<main>" and holds_in_a_row(names, frames)) > 0.7, counts
    assert share(counts, MARKERS.isdisjoint) > 0.9, counts


def test_libxml2_is_under_the_nokogiri_method_that_called_it(privileged, start):
    ruby = find_ruby(DEBIAN)
    if subprocess.run([ruby.path, "-rnokogiri", "-e", ""], capture_output=True).returncode:
        missing("ruby-nokogiri")
    script = f"""
    xml = "<a>#{{"<b c='d'>e</b>" * 3000}}</a>"
    {READY}
    loop {{ Nokogiri::XML(xml).xpath("count(//b[@c = 'd' and contains(., 'e')])") }}
    """
    counts = stacks(record(start(ruby.path, "-rnokogiri", "-e", script), 1))
    for function, method in (
        ("xmlXPathEval", "Nokogiri::XML::XPathContext#evaluate"),
        ("xmlParseDocument", "Nokogiri::XML::Document.read_memory"),
    ):
        callers = {
            next(n for n in reversed(s[: s.index(function)]) if "::" in n) for s in counts if function in s
        }
        assert callers == {method}


def test_time_in_the_kernel_is_kept(either_way, ruby, extension, start):
    program = start(*extension(ruby), "-e", f"{READY}; Ext.read_zeros while true")
    counts = record_until(program, 40, lambda names: NOT_CAPTURED.name not in names)
    assert share(counts, lambda names: "Ext.read_zeros" in names) > 0.85, counts
    if either_way == "privileged":
        assert share(counts, lambda names: "ext_read_zeros" in names and "read" in names) > 0.85, counts
    else:
        assert share(counts, lambda names: names[1:] == ["Ext.read_zeros", IN_KERNEL.name]) > 0.5, counts


def test_states_tags_and_new_threads(privileged, ruby, extension, start):
    script = f"""
    {READY}
    sleep 0.2
    Thread.new {{ Thread.current[:job] = "spin"; loop {{ Ext.without_gvl(10**7) }} }}
    Ext.outer {{ sleep }}
    """
    profile = record(start(*extension(ruby), "-e", script), 1.5, tags=("job",))
    spinning = stacks(profile, lambda run: profile.labels[run.labels] and run.status & STATE_MASK == NATIVE)
    assert share(spinning, lambda names: holds_in_a_row(names, ["spin_freely", "hot_caller"])) > 0.9, spinning
    (names, _), *_ = stacks(profile, lambda run: run.status & STATE_MASK == BLOCKED).most_common()
    assert names[:6] == (
        "<main>",
        "Ext.outer",
        "ext_outer",
        "yield_to_ruby",
        "block in <main>",
        "Kernel#sleep",
    )
    assert names[6] == "rb_f_sleep"
    main = [
        run
        for run in profile.runs
        if profile.threads[run.thread].tid == next(iter(profile.processes.values())).pid
    ]
    assert sum(run.samples for run in main) == profile.counters[TICKS]


def test_c_code_that_moves_on_under_the_same_ruby_frames_is_followed(either_way, ruby, extension, start):
    script = f"100.times {{ Thread.new {{ sleep }} }}; Thread.pass; {READY}; Ext.naps"
    napping = record_until(start(*extension(ruby), "-e", script), 100, lambda it: "Ext.naps" in it, rate=50)
    assert 0.55 < share(napping, lambda names: "long_nap" in names) < 0.92, napping


def test_the_collector_stays_the_leaf(privileged, ruby, start):
    profile = record(start(ruby.path, "-e", f"{READY}; loop {{ GC.start }}"), 0.5)
    leaves = Counter(tuple(frame.kind for frame in frames_of(profile, run)[-2:]) for run in profile.runs)
    assert leaves.most_common(1)[0][0] == (Kind.NATIVE, Kind.GC)


def test_forks_are_followed_and_each_period_stands_alone(privileged, ruby, extension, start):
    script = f"""
    {READY}
    sleep 0.2
    parent = $$
    fork {{ Ext.inner(10**6) while Process.ppid == parent }}
    sleep
    """
    periods = []
    for batch in batches(start(*extension(ruby), "-e", script), 1.5, subprocesses=True, rotate=0.5):
        periods += [Profile()] * (batch.header is not None)
        periods[-1].add(batch)
    assert len(periods) == 3
    for profile in periods[1:]:
        counts = stacks(profile)
        assert share(counts, lambda names: names[-1] == "hot_leaf") > 0.4, counts
        assert share(counts, lambda names: "rb_f_sleep" in names) > 0.4, counts


@pytest.mark.parametrize("step", ["down(n - 1)", "Ext.outer { down(n - 1) }"])
def test_very_deep_stacks_keep_their_ruby_frames(step, ruby, extension, start):
    script = f"def down(n) n == 0 ? Ext.rest : {step} end; down({1500 if 'Ext' in step else 5000})"
    (names, _), *_ = stacks(record(start(*extension(ruby), "-e", script), 0.3, rate=20)).most_common()
    assert names[0] == "<main>"
    assert FRAMES_CUT.name in names
    assert (CUT.name in names) == ("Ext" in step)
    assert holds_in_a_row(list(names), ["Object#down", "Ext.rest", "ext_rest"])


def test_parked_mn_threads_borrow_no_c_stack(extension, start):
    script = f"""
    3.times {{ Thread.new {{ sleep }} }}
    Thread.new {{ sleep 0.01; {READY}; loop {{ Ext.inner(10**6) }} }}.join
    """
    environment = {**os.environ, "RUBY_MN_THREADS": "1"}
    counts = stacks(record(start(*extension(find_ruby(LATEST)), "-e", script, env=environment), 0.5))
    assert {names for names in counts if "Kernel#sleep" in names} == {
        ("block (2 levels) in <main>", "Kernel#sleep", NOT_CAPTURED.name)
    }
    assert any("hot_leaf" in names for names in counts)


def test_samples_with_a_marker_are_counted(ruby, extension, start):
    script = "def down(n) n == 0 ? Ext.rest : Ext.outer { down(n - 1) } end; Thread.new { sleep }; down(300)"
    profile = record(start(*extension(ruby), "-e", script), 0.3)
    counts = stacks(profile)
    marked = sum(count for names, count in counts.items() if MARKERS.intersection(names))
    assert 0 < marked == profile.counters[NATIVE_PARTIAL] < counts.total()


def test_nothing_is_left_open(ruby, extension, start):
    program = start(*extension(ruby), "-e", f"{READY}; loop {{ Thread.new {{ Ext.inner(10**6) }}.join }}")
    before = set(os.listdir("/proc/self/fd"))
    record(program, 0.7)
    opened = [Path("/proc/self/fd", name) for name in set(os.listdir("/proc/self/fd")) - before]
    assert not [
        path for path in opened if path.exists() and re.search(r"perf|socket|\.so|debug", os.readlink(path))
    ]
