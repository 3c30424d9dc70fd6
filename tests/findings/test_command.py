"""`rbsample explain` as a user runs it, and the other places that have its findings."""

import json
import shlex

import pytest

import rbsample as api
from rbsample.profile.samples import BLOCKED
from tests.findings.test_rules import AT_TOTAL, query, requests, threads
from tests.support.profiles import HOSTILE_NAMES, QUERY, TOTAL, render, save, tagged
from tests.support.tools import rbsample

DEADLOCK = """\
one, other = Mutex.new, Mutex.new
Thread.new { one.synchronize { sleep 0.01 until other.locked?; other.lock } }
Thread.new { other.synchronize { sleep 0.01 until one.locked?; one.lock } }
sleep 0.01 until Thread.list.count { |thread| thread.backtrace[0] =~ /lock'/ } == 2
puts "ready"; $stdout.flush
sleep
"""


def slow(*names):
    profile = threads(len(names))
    for thread, name in enumerate(names):
        requests(profile, 10, query([TOTAL], 40 - thread), name=name, thread=thread)
    return profile


def explain(tmp_path, profile, *flags):
    save(tmp_path / "a b.raw", profile)
    done = rbsample("explain", "-i", "a b.raw", *flags, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_json_has_the_finding_and_a_command_that_shows_it(tmp_path):
    (finding,) = json.loads(explain(tmp_path, slow("orders#index"), "--json", "--from", "1"))["findings"]
    wanted = {
        "kind": "slow_query",
        "operation": "orders#index",
        "line": AT_TOTAL,
        "query": QUERY,
        "seconds": 3,
    }
    assert wanted.items() <= finding.items()
    assert QUERY in rbsample(*shlex.split(finding["command"])[1:], cwd=tmp_path).stdout


def test_many_findings_fit_a_screen_and_hostile_names_stay_text(tmp_path):
    text = explain(tmp_path, slow(*HOSTILE_NAMES, *"abcdefghij"))
    assert len(text.splitlines()) < 24 and text.replace("\n", "").isprintable()
    assert text.startswith("1. a;b spends 100% of its time in one query.\n   At app/models/order.rb:12\n")
    assert text.endswith("more findings, which --json lists.\n")


def test_the_markdown_and_the_api_have_the_same_findings(tmp_path):
    profile = slow("<b>*x*")
    lines = render(tagged(profile), "markdown").decode().splitlines()
    assert next(line for line in lines if line.startswith("## ")) == "## Findings"
    assert lines[lines.index("## Findings") + 2].startswith(
        f"1. **`<b>*x*` spends 100% of its time in one query.** At `{AT_TOTAL}`. `{QUERY}`. 4 s in"
    )
    (printed,) = json.loads(explain(tmp_path, profile, "--json"))["findings"]
    (finding,) = api.load(tmp_path / "a b.raw").findings()
    for key in ("kind", "summary", "operation", "line", "advice", "seconds"):
        assert getattr(finding, key) == printed[key]


def test_a_healthy_recording_says_so(tmp_path):
    healthy = requests(threads(1), 100, ([TOTAL], 2), ([], 1, BLOCKED, {}))
    assert explain(tmp_path, healthy) == "Nothing stands out in 3 s.\n"
    assert explain(tmp_path, healthy, "--to", "0.5").startswith("Too short a look to tell")


def test_a_command_keeps_its_status_and_its_output_stays_out_of_the_json(ruby):
    done = rbsample("explain", "--json", "--", ruby.path, "-e", "puts 'hello'; sleep 0.5; exit 3")
    assert done.returncode == 3 and "hello" in done.stderr
    assert json.loads(done.stdout)["verdict"] != "unknown"


def test_a_deadlock_in_a_live_process_is_proven(ruby, start, tmp_path):
    (tmp_path / "locks.rb").write_text(DEADLOCK)
    program = start(ruby.path, tmp_path / "locks.rb")
    assert program.line() == "ready"
    first = json.loads(rbsample("explain", "-p", program.pid, "-d", 2.5, "--json").stdout)["findings"][0]
    assert first["summary"] == f"Process {program.pid} is deadlocked: 2 threads wait for each other."
    assert first["line"].endswith("locks.rb:2") and first["command"] == f"rbsample snapshot -p {program.pid}"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "takes one of"),
        (["-i", "a.raw", "-d", "3"], "--duration is for"),
        (["--to", "3", "--", "true"], "with -i"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(flags, message):
    done = rbsample("explain", *flags)
    assert done.returncode == 2 and message in done.stderr
