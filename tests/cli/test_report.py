import os
import pty
import subprocess
from contextlib import suppress

import pytest

from rbsample.profile.frames import WAITING_FOR_CPU
from rbsample.profile.model import CPU_WAIT_NS, TICKS, Thread
from rbsample.profile.samples import ACTIVE, BLOCKED, RUNNING
from tests.support.profiles import MAIN, SLEEP, add, new_profile, render, save, server, shop
from tests.support.tools import RBSAMPLE, rbsample


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("shop.raw", shop())
    return tmp_path


def test_a_flamegraph_on_standard_output_by_default():
    done = rbsample("report", "-i", "shop.raw", text=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, render(shop(), "flamegraph"), b"")


def test_the_format_comes_from_the_extension_unless_given(folder):
    rbsample("report", "-i", "shop.raw", "-o", "a.pb.gz")
    rbsample("report", "--input", "shop.raw", "--output", "b.svg", "--format", "summary_by_line")
    assert (folder / "a.pb.gz").read_bytes() == render(shop(), "pprof")
    assert (folder / "b.svg").read_bytes() == render(shop(), "summary-by-line")


def test_the_flags_reach_the_selection():
    flags = "-c --thread work* --where endpoint=orders --focus Order --ignore garbage --hide each --app-only"
    flags += " --from 0.1 --to 0.45 --by-process --by-thread --by-tag endpoint"
    done = rbsample("report", "-i", "shop.raw", "-f", "collapsed", *flags.split())
    roots = "process 100 (ruby bin/server);thread worker 1 (tid 101);endpoint=orders;<main>"
    lines = done.stdout.splitlines()
    assert [line.split()[-1] for line in lines] == ["20", "15"]
    assert all(line.startswith(roots) and ";(gem rack);" in line and "each" not in line for line in lines)


def test_a_file_and_standard_input_merge():
    collapsed = render(shop(), "collapsed").decode()
    done = rbsample("report", "-i", "shop.raw", "-i", "-", "-f", "collapsed", input=collapsed)
    stacks = (line.rpartition(" ") for line in collapsed.splitlines())
    assert done.stdout.splitlines() == [f"{stack} {2 * int(count)}" for stack, _, count in stacks]


def test_an_unfinished_recording_is_read_with_a_note(folder):
    (folder / "killed.raw").write_bytes((folder / "shop.raw").read_bytes()[:-10])
    done = rbsample("report", "-i", "killed.raw", "-f", "summary")
    assert (done.returncode, done.stdout) == (0, render(shop(), "summary").decode())
    assert "killed.raw is unfinished" in done.stderr


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("-i shop.raw -f out.svg -o flamegraph", 2, "Try: -f flamegraph -o out.svg"),
        ("-i shop.raw -o summary", 2, "Try: -f summary"),
        ("-i shop.raw -f out.svg", 2, "Try: -o out.svg"),
        ("-i shop.raw -f pie", 2, "Choose one of: flamegraph"),
        ("-i shop.raw -o shop.raw", 2, "would be overwritten"),
        ("-i shop.raw -c --mode wall", 2, "--on-cpu means"),
        ("-i shop.raw --where x", 2, "KEY=VALUE"),
        ("-i shop.raw --focus (", 2, "not a regular expression"),
        ("-i shop.raw -o no/such.svg", 1, "can't write no/such.svg"),
        ("-i shop.raw --thread mailer", 1, "Its threads are: main, worker 1, worker 2."),
        ("-i shop.raw --where endpoint=x", 1, "endpoint=export, endpoint=orders."),
        ("-i shop.raw --from 5", 1, "ends before --from 5"),
        ("-i missing.raw", 1, "can't read missing.raw: No such file"),
        ("-i /proc/self/fdinfo", 1, "a folder with no recordings"),
        ("-i /dev/null", 1, "it is empty"),
        ("-i idle.raw", 1, "no samples in idle.raw"),
        ("-i flamegraph", 1, "not a recording, but a picture"),
        ("-i markdown", 1, "not a recording, but a Markdown report"),
        ("-i chrome", 1, "not a recording, but JSON"),
    ],
)
def test_refusals(folder, flags, status, message):
    save("idle.raw", new_profile())
    for name in ("flamegraph", "markdown", "chrome"):
        (folder / name).write_bytes(render(shop(), name))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    done = rbsample("report", *flags.split())
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def on_a_terminal(*args):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm"}
    process = subprocess.Popen([*RBSAMPLE, *args], stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # how a terminal says that its last user has gone
        while data := os.read(ours, 4096):
            shown += data
    os.close(ours)
    return process.wait(), shown.decode()


def test_a_terminal_gets_a_progress_bar_and_no_binary():
    status, shown = on_a_terminal("report", "-i", "shop.raw", "-o", "out.svg")
    assert status == 0
    assert "Reading" in shown and "100%" in shown and "Writing flamegraph" in shown
    assert on_a_terminal("report", "-i", "shop.raw", "-f", "pprof")[0] == 2


def test_a_filter_that_matches_only_waiting_threads_points_to_wall_mode():
    done = rbsample("report", "-i", "shop.raw", "--focus", "sleep")
    assert done.returncode == 1
    assert "The filters match 1.6 s" in done.stderr and "--mode wall" in done.stderr


def test_a_recording_of_mostly_waits_points_to_wall_mode():
    profile = new_profile(Thread(0, 100), Thread(0, 101))
    add(add(add(profile, [MAIN], 2), [SLEEP], 8, status=BLOCKED | ACTIVE), [SLEEP], 10, 1, BLOCKED)
    profile.counters[TICKS] = 10
    save("waits.raw", profile)
    assert "80.0% of this profile is waiting" in rbsample("report", "-i", "waits.raw").stderr
    assert rbsample("report", "-i", "waits.raw", "--mode", "wall").stderr == ""


@pytest.mark.parametrize("mode", ["active", "cpu"])
def test_much_waiting_for_a_cpu_is_told_in_every_mode(mode):
    profile = add(add(new_profile(), [MAIN], 6), [MAIN, WAITING_FOR_CPU], 4, status=RUNNING | ACTIVE)
    profile.counters.update({TICKS: 10, CPU_WAIT_NS: 40_000_000})
    done = rbsample("report", "-i", save("late.raw", profile), "-f", "summary", "--app-only", "--mode", mode)
    assert "40 ms of this recording waiting for a CPU" in done.stderr
    assert ("40.00    40.00  (waiting for a CPU)" in done.stdout) == (mode == "active")


def test_one_instance_from_the_list_of_operations():
    save("server.raw", server())
    assert "add --operation 4 " in rbsample("report", "-i", "server.raw", "-f", "operations").stdout
    flags = "--operation 4 --blame -f summary --rows 1"
    assert rbsample("report", "-i", "server.raw", *flags.split()).stdout.splitlines()[1:] == [
        " 90.00    90.00  app/models/order.rb:16, in net/http"
    ]
