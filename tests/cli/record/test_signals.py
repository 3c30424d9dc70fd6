"""`record -- COMMAND` as a wrapper: the command gets each signal once, and outlives our failures."""

import os
import signal
import sys
import time

import psutil
import pytest

from tests.support.recording import Recording, samples_in, until
from tests.support.situations import after, require_root
from tests.support.terminal import terminal  # noqa: F401
from tests.support.tools import tool

ORDERS = ["HUP", "INT", "QUIT", "USR2", "TSTP", "TTIN", "TTOU", "CONT", "WINCH", "URG", "PWR"]
# Names each signal that it gets. After SIGTERM it drains until a line comes, and exits with 3.
SERVER = f"""
def say(word) $stdout.syswrite("#{{word}}\\n") end
%w[{" ".join(ORDERS)}].each {{ |name| trap(name) {{ say name }} }}
trap("TERM") {{ say "TERM"; $ending = true }}
def serve() sleep 0.01 until $ending end
def drain() $stdin.gets end
say $$
serve; drain; exit 3
"""


class Wrapped(Recording):
    def __init__(self, start, folder, ruby, *flags, script=SERVER, **options):
        command = ("--", ruby.path, "--disable-gems", "-e", script)
        super().__init__(start, folder, *flags, *command, start_new_session=True, **options)
        self.command_pid = int(self.program.line())

    def send(self, name, pid=None):
        os.kill(pid or self.process.pid, signal.Signals[f"SIG{name}"])

    def assert_has_had(self, name, through=None):
        """Once: a repeat would come before the signal that we send after it."""
        assert self.program.line() == name
        self.send("PWR", through)
        assert self.program.line() == "PWR"

    def shut_down(self, pid=None):
        """Gives the exit status."""
        self.send("TERM", pid)
        assert self.program.line() == "TERM"
        self.program.tell()
        status = self.wait()
        assert self.process.stdout.read() == b""
        return status


@pytest.fixture
def wrap(start, ruby, tmp_path):
    groups = []

    def wrap(*flags, **options):
        groups.append(Wrapped(start, tmp_path, ruby, *flags, **options))
        return groups[-1]

    yield wrap
    for each in groups:
        if each.process.poll() is None:
            os.killpg(each.process.pid, signal.SIGKILL)


@pytest.mark.parametrize("flags", [[], ["--terminate"]], ids=str)
def test_each_signal_is_passed_on_and_the_shutdown_is_recorded(wrap, flags):
    server = wrap(*flags)
    for name in [*ORDERS, "TERM"]:
        server.send(name)
        assert server.program.line() == name
    server.await_samples("Object#drain")
    server.send("USR1")
    until(lambda: "Wrote the profile so far" in server.messages)
    server.output.unlink()
    server.program.tell()
    assert server.wait() == 3
    assert server.process.stdout.read() == b""
    assert samples_in(server.output, "Object#drain")


@pytest.mark.parametrize("setting", ["true", "export SYSTEMD_EXEC_PID=$$"])
def test_a_signal_that_it_has_had_too_is_not_repeated(wrap, setting):
    server = wrap(prefix=after(setting))
    os.killpg(server.process.pid, signal.SIGINT)
    server.assert_has_had("INT")

    server.send("QUIT")  # as `timeout` does
    os.killpg(server.process.pid, signal.SIGQUIT)
    server.assert_has_had("QUIT")

    ours = psutil.Process(server.process.pid)
    for process in [ours, *ours.children(recursive=True)]:  # as systemd does
        server.send("HUP", process.pid)
    server.assert_has_had("HUP")

    time.sleep(0.3)  # until it is no echo
    server.send("HUP")
    server.assert_has_had("HUP")
    assert server.shut_down() == 3


def test_a_command_with_a_process_group_of_its_own_gets_what_is_sent_to_ours(wrap):
    server = wrap(script=f"Process.setsid; {SERVER}")
    os.killpg(server.process.pid, signal.SIGINT)
    server.assert_has_had("INT")
    assert server.shut_down() == 3


def test_signals_are_passed_on_after_the_profile_is_written_and_without_a_shell(wrap):
    require_root()
    server = wrap("-d", 0.3, prefix=[tool("unshare"), "--mount", *after("mount --bind /dev/null /bin/sh")])
    until(lambda: "Waiting for the command" in server.messages)
    assert len(psutil.Process(server.process.pid).children()) == 1
    assert server.shut_down() == 3


@pytest.mark.parametrize("setting", ["true", "export SYSTEMD_EXEC_PID=$$"])
def test_we_die_of_the_sigterm_that_it_dies_of(wrap, setting):
    """systemd takes that for a clean stop, and status 143 for a failure."""
    server = wrap(script="def nap() puts $$; $stdout.flush; sleep end; nap", prefix=after(setting))
    server.await_samples("Object#nap")
    assert server.stop(signal.SIGTERM) == -signal.SIGTERM
    assert samples_in(server.output, "Object#nap")


def test_what_we_were_to_ignore_it_ignores_too(wrap):
    script = f'abort unless trap("HUP", "DEFAULT") == "IGNORE"; {SERVER}'
    server = wrap(script=script, prefix=["env", "--ignore-signal=HUP,CHLD"])
    server.send("HUP")
    server.assert_has_had("HUP")
    assert server.shut_down() == 3


def test_it_takes_over_the_sockets_that_systemd_gave_us(wrap):
    server = wrap(
        script=f'abort unless ENV["LISTEN_PID"] == $$.to_s; {SERVER}', prefix=after("export LISTEN_PID=$$")
    )
    assert server.shut_down() == 3


def test_as_pid_1_it_passes_signals_on_and_reaps_orphans(wrap):
    require_root()
    orphan = """
    reader, writer = IO.pipe
    Process.wait fork { writer.puts fork { sleep 0.05 } }
    pid = reader.gets.to_i
    sleep 0.01 while File.exist?("/proc/#{pid}")
    """
    container = [tool("unshare"), "--pid", "--fork", "--mount-proc"]
    server = wrap(script=orphan + SERVER, prefix=container)
    (first,) = psutil.Process(server.process.pid).children()
    until(lambda: samples_in(server.raw, "Object#serve"))
    server.send("USR2", first.pid)
    server.assert_has_had("USR2", through=first.pid)
    assert server.shut_down(first.pid) == 3
    assert samples_in(server.output, "Object#serve")


@pytest.mark.parametrize("place", ["container", "unit"])
def test_where_it_would_end_with_us_it_outlives_our_crash(wrap, place):
    require_root()
    prefix = {
        "container": [tool("unshare"), "--pid", "--fork", "--mount-proc"],
        "unit": after("export SYSTEMD_EXEC_PID=$$"),
    }[place]
    server = wrap(prefix=prefix)
    main = psutil.Process(server.process.pid)
    main = main.children()[0] if place == "container" else main
    until(lambda: samples_in(server.raw, "Object#serve"))
    (recorder,) = main.children()
    recorder.kill()
    until(lambda: "the recorder has died (Killed)" in server.messages)
    server.send("USR1", main.pid)
    server.send("HUP", main.pid)
    server.assert_has_had("HUP", through=main.pid)
    assert server.shut_down(main.pid) == 3


def test_a_terminals_keys_reach_it_once(terminal, ruby, tmp_path):  # noqa: F811
    (tmp_path / "server.rb").write_text(SERVER.replace(" TSTP", "").replace("$stdin.gets", ""))
    modes = terminal.modes()
    terminal.run("record", "-f", "out.svg", "--", ruby.path, "server.rb", after="; echo status=$?")
    terminal.expect("Object#serve")
    (recorder,) = terminal.shell.children()
    terminal.press("C-c", "C-\\")
    terminal.expect("QUIT")
    recorder.send_signal(signal.SIGPWR)
    text = terminal.expect("PWR")
    assert (text.count("INT"), text.count("QUIT")) == (1, 1)

    terminal.press("C-z")
    terminal.expect(r"Stopped[\s\S]*status=148")
    assert terminal.modes()[:-1] == modes[:-1]
    terminal.type("clear; fg; echo status=$?")
    terminal.expect("CONT")
    recorder.terminate()
    terminal.expect("status=3")


def on_a_full_disk(folder):
    require_root()
    folder.mkdir()
    script = 'mount -t tmpfs -o size=4k none "$1"; echo filler >"$1/filler"'
    return [tool("unshare"), "--mount", *after(script, folder)]


def test_a_full_disk_does_not_end_it(wrap, tmp_path):
    disk = tmp_path / "disk"
    server = wrap("--terminate", "--raw-file", disk / "raw", prefix=on_a_full_disk(disk))
    until(lambda: "runs on" in server.messages)
    assert "No space left" in server.messages
    server.send("HUP")
    server.assert_has_had("HUP")
    assert server.shut_down() == 3


def test_after_a_failure_terminate_still_waits_for_the_duration(wrap, tmp_path):
    disk, began = tmp_path / "disk", time.monotonic()
    server = wrap("-d", 3, "--terminate", "--raw-file", disk / "raw", prefix=on_a_full_disk(disk))
    assert server.program.line() == "TERM"
    assert time.monotonic() - began >= 3
    server.program.tell()
    assert server.wait() == 3


def test_a_fault_of_our_own_does_not_end_it(wrap):
    faulty = """if True:
    import sys
    from rbsample.cli.main import main
    from rbsample.output.recorder import Recorder
    del Recorder.add
    sys.exit(main(sys.argv[sys.argv.index("record") :]))
    """
    server = wrap("--terminate", prefix=[sys.executable, "-c", faulty])
    until(lambda: "runs on" in server.messages)
    assert "internal error" in server.messages
    assert server.shut_down() == 3
