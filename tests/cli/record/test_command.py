"""`rbsample record -- COMMAND`."""

import os
import pwd
import signal

import psutil
import pytest

from rbsample.profile.io.loading import load
from tests.support.recording import SPINNER, Recording, samples_in, until
from tests.support.rubies import DEBIAN, find_ruby
from tests.support.situations import NOBODY, require_root
from tests.support.tools import rbsample

NAP = "def nap() sleep 0.8 end; nap"


@pytest.fixture
def record(tmp_path):
    def record(*command, flags=(), **options):
        files = ("-f", tmp_path / "out.collapsed", "--raw-file", tmp_path / "out.raw")
        return rbsample("record", *files, *flags, "--", *command, **options)

    return record


def test_its_input_output_arguments_and_status_are_its_own(record, ruby, tmp_path):
    script = f"{NAP}; print $stdin.read.upcase, ARGV.inspect; warn 'aside'; exit 3"
    done = record(ruby.path, "-e", script, "--", "-d", "--", "a b", input="typed")
    assert (done.returncode, done.stdout) == (3, 'TYPED["-d", "--", "a b"]')
    assert "aside\n" in done.stderr
    assert samples_in(tmp_path / "out.collapsed", "Object#nap")


def test_its_environment_is_unchanged(record, ruby):
    environment = {"PATH": os.environ["PATH"], "LANG": "C", "ODD": "a=b\nc"}
    done = record(
        ruby.path, "--disable-gems", "-e", "print ENV.keys.sort.join(' '), ENV['ODD']", env=environment
    )
    assert done.stdout == "LANG ODD PATHa=b\nc"


def test_death_by_a_signal_gives_a_shells_status(record, ruby, tmp_path):
    done = record(ruby.path, "-e", f"{NAP}; Process.kill(:KILL, $$)")
    assert done.returncode == 128 + signal.SIGKILL
    assert samples_in(tmp_path / "out.collapsed", "Object#nap")


def test_a_wrapper_may_exec_ruby_later(record, ruby, tmp_path):
    again = 'exec RbConfig.ruby, "-e", ARGV[0]'
    done = record("sh", "-c", 'sleep 0.2; exec "$@"', "sh", ruby.path, "-e", again, NAP)
    assert done.returncode == 0, done.stderr
    assert samples_in(tmp_path / "out.collapsed", "Object#nap")


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        (["no-such-command"], 127, "no such command"),
        (["/dev/null"], 126, "Permission denied"),
        (["sh", "-c", "sleep 0.7; exit 5"], 5, "Ruby"),
        (["true"], 1, "Ruby"),
    ],
)
def test_a_command_that_gives_no_profile_fails(record, tmp_path, command, status, message):
    done = record(*command)
    assert done.returncode == status
    assert message in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_duration_writes_the_output_and_then_waits_for_it(start, ruby, tmp_path):
    recording = Recording(start, tmp_path, "-d", 1, "--", ruby.path, "--disable-gems", "-e", SPINNER)
    until(lambda: "Waiting for the command" in recording.messages)
    assert samples_in(recording.output)
    assert "--terminate" in recording.messages
    recording.process.stdin.close()
    assert recording.wait() == 7


@pytest.mark.parametrize(("trap", "status"), [("", 0), ("trap(:TERM) { exit! 4 };", 4)])
def test_terminate_ends_it_after_the_duration(start, ruby, tmp_path, trap, status):
    command = (ruby.path, "--disable-gems", "-e", trap + SPINNER)
    recording = Recording(start, tmp_path, "-d", 1, "--terminate", "--", *command)
    assert recording.wait() == status
    assert samples_in(recording.output)


def test_terminate_passes_our_sigterm_on(start, ruby, tmp_path):
    recording = Recording(start, tmp_path, "--terminate", "--", ruby.path, "--disable-gems", "-e", SPINNER)
    recording.await_samples()
    children = psutil.Process(recording.process.pid).children()
    assert recording.stop(signal.SIGTERM) == 0
    assert not any(child.is_running() for child in children)


def test_a_daemon_that_is_left_behind_is_named(start, ruby, tmp_path):
    script = f"{NAP}; Process.daemon(true, true); $0 = 'shop'; puts $$; $stdout.flush; $stdin.read"
    recording = Recording(start, tmp_path, "-s", "--", ruby.path, "--disable-gems", "-e", script)
    daemon = int(recording.program.line())
    assert recording.wait() == 0
    assert f"left Ruby running: pid {daemon} (shop). Add --follow-daemons" in recording.messages


@pytest.mark.parametrize(
    ("wrapper", "script"),
    [([], "sleep 0.3; Process.daemon(true, true);"), (["setsid", "--fork"], "")],
    ids=["itself", "by a wrapper that exits at once"],
)
def test_follow_daemons_records_until_they_end(record, ruby, tmp_path, wrapper, script):
    done = record(*wrapper, ruby.path, "--disable-gems", "-e", script + NAP, flags=["--follow-daemons"])
    assert done.returncode == 0, done.stderr
    assert "left Ruby running" not in done.stderr
    assert samples_in(tmp_path / "out.collapsed", "Object#nap") > 40


def test_terminate_ends_the_daemons_that_were_followed(start, ruby, tmp_path):
    command = (ruby.path, "--disable-gems", "-e", f"Process.daemon(true, true); puts $$; {SPINNER}")
    recording = Recording(start, tmp_path, "--follow-daemons", "--terminate", "--", *command)
    daemon = psutil.Process(int(recording.program.line()))
    recording.await_samples()
    assert recording.stop() == 0
    until(lambda: not daemon.is_running())


@pytest.mark.parametrize("way", ["directly", "by exec", "by its first line"])
def test_a_ruby_that_succeeds_too_soon_to_be_sampled_is_no_failure(record, ruby, tmp_path, way):
    (script := tmp_path / "script").write_text(f"#!{ruby.path} --version\n")
    script.chmod(0o755)
    command = {
        "directly": [ruby.path, "--version"],  # which ends before it has a VM
        "by exec": ["sh", "-c", f"exec {ruby.path} --disable-gems -e 0"],
        "by its first line": [script],
    }[way]
    done = record(*command)
    assert done.returncode == 0, done.stderr
    assert load([tmp_path / "out.raw"]).runs or "over before the first sample" in done.stderr
    assert (tmp_path / "out.collapsed").exists()


def test_a_daemon_that_ends_is_reaped_while_the_command_runs(record, ruby):
    script = """
    reader, writer = IO.pipe
    Process.wait fork { Process.daemon; writer.puts $$ }
    pid = reader.gets.to_i
    sleep 0.01 while File.exist?("/proc/#{pid}")
    """
    done = record(ruby.path, "--disable-gems", "-e", script + NAP)
    assert done.returncode == 0, done.stderr
    assert "left Ruby running" not in done.stderr


def test_ctrl_c_reaches_both_and_its_status_is_ours(start, ruby, tmp_path):
    command = (ruby.path, "--disable-gems", "-e", f"trap(:INT) {{ exit 9 }}; {SPINNER}")
    recording = Recording(start, tmp_path, "--", *command, start_new_session=True)
    recording.await_samples()
    os.killpg(recording.process.pid, signal.SIGINT)
    assert recording.wait() == 9
    assert samples_in(recording.output)


@pytest.mark.parametrize("flags", [[], ["-n"]])
def test_under_sudo_it_runs_as_the_caller_who_owns_the_output(record, tmp_path, flags):
    require_root()
    sudo = {**os.environ, "SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY), "HOME": "/root"}
    script = f"{NAP}; print [Process.uid, Process.euid, Process.gid, *Process.groups].uniq, ENV['HOME']"
    done = record(find_ruby(DEBIAN).path, "-e", script, flags=flags, env=sudo, cwd="/")
    assert done.stdout == ("[0]/root" if flags else f"[{NOBODY}]{pwd.getpwuid(NOBODY).pw_dir}"), done.stderr
    assert samples_in(tmp_path / "out.collapsed", "Object#nap")
    assert {(path.stat().st_uid, path.stat().st_gid) for path in tmp_path.glob("out.*")} == {(NOBODY, NOBODY)}
