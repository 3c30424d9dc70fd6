"""Who is charged for a rise of memory."""

import pytest

from rbsample.profile.analysis.memory_growth import UNSEEN, find_memory_growth
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.gc import GcReading
from rbsample.profile.samples import BLOCKED
from tests.support.growers import culprit, record_growers
from tests.support.profiles import add, new_profile, render
from tests.support.tools import rbsample


def test_a_job_that_takes_300_mib_once_leads(start, tmp_path):
    growth, truth, raw = record_growers(start, tmp_path, "once", 5)
    job, line = culprit("once")
    assert (growth.operations[0].name, growth.lines[0].name.endswith(line)) == (job, True)
    assert growth.operations[0].resident_bytes == pytest.approx(truth, 0.25)
    assert (
        rbsample("report", "-i", raw, "-f", "memory")
        .stdout.partition("operation\n")[2]
        .split("\n")[0]
        .endswith(job)
    )
    assert f"`{job}`" in rbsample("report", "-i", raw, "-f", "markdown").stdout.partition("## Memory")[2]


def test_a_line_that_makes_large_strings_leads(start, tmp_path):
    growth, _, _ = record_growers(start, tmp_path, "strings", 14)
    job, line = culprit("strings")
    assert (growth.operations[0].name, growth.lines[0].name.endswith(line)) == (job, True)


def test_what_also_runs_while_memory_stands_still_gets_little():
    profile, (common, rare) = new_profile(), (Frame("work", "/app/a.rb", line) for line in (1, 2))
    for second in range(10):
        add(profile, [common], 80 if second == 5 else 100)
        if second == 5:
            add(profile, [rare], 20)
    add(profile, [common], 100, status=BLOCKED)
    sizes = [0] * 6 + [1000] * 5 + [1500]
    profile.gc += [GcReading(n * 10**9, 0, size, 0, 0, 0, 0, 0, 0, 0) for n, size in enumerate(sizes)]
    first, second, third = find_memory_growth(profile).lines
    assert (first.name.endswith("a.rb:2"), second.name, second.resident_bytes) == (True, UNSEEN, 500)
    assert first.resident_bytes == 1000 - third.resident_bytes > 850
    assert b"too little to charge" in render(profile, "memory").replace(b"\n", b" ")


def test_a_brief_line_that_fills_buffers_is_charged_where_no_tick_saw_it():
    profile, (common, brief) = new_profile(), (Frame("work", "/app/a.rb", line) for line in (1, 2))
    for second in range(12):
        add(profile, [common], 70, status=BLOCKED)
        add(profile, [common], 30 - (is_seen := second % 4 == 0))
        if is_seen:
            add(profile, [brief, Frame("String#*", kind=Kind.C_METHOD)], 1)
    profile.gc += [GcReading(n * 10**9, 0, n * 10**7, 0, 0, 0, 0, 0, 0, 0) for n in range(13)]
    assert find_memory_growth(profile).lines[0].name.endswith("a.rb:2")


def test_a_rise_is_not_charged_to_a_line_of_another_process():
    profile = add(new_profile(), [Frame("work", "/app/a.rb", 1), Frame("String#*", kind=Kind.C_METHOD)], 100)
    for process, rise in ((0, 0), (1, 1000)):
        profile.gc += [GcReading(n * 10**9, process, n * rise, 0, 0, 0, 0, 0, 0, 0) for n in range(2)]
    assert [(it.name, it.resident_bytes) for it in find_memory_growth(profile).lines] == [(UNSEEN, 1000)]


def test_a_file_without_readings_says_so():
    assert b"no readings of memory" in render(new_profile(), "memory")
