# ruff: noqa: F401, F811
"""`rbsample top` in a real terminal."""

import re
import signal
from contextlib import suppress

import psutil
import pytest

from tests.support.profiles import HOSTILE_NAMES, hostile, save, shop
from tests.support.recording import until
from tests.support.terminal import PROMPT, terminal
from tests.support.tools import rbsample

SPIN = """
def spin() i = 0; i += 1 while i < 100_000 end
Thread.new { Thread.current.name = "idler"; sleep }
puts "ready"; $stdout.flush
loop { spin }
"""
THEN_STATUS = '; echo "status=$?"; read'  # `read` leaves the terminal's modes alone, as a prompt does not


@pytest.fixture
def recording(tmp_path):
    return save(tmp_path / "shop.raw", shop())


@pytest.fixture
def spinner(ruby, start):
    program = start(ruby.path, "-e", SPIN)
    program.line()
    return program


@pytest.fixture
def usual_modes(terminal):
    terminal.type('echo "before=$?"; read')
    terminal.expect("before=0")
    modes = terminal.modes()
    terminal.press("Enter")
    return modes


def top_process(terminal):
    return next(child for child in terminal.shell.children() if "top" in child.cmdline())


def test_a_live_process(terminal, spinner, ruby, tmp_path):
    terminal.run("top", "-p", spinner.pid, after=THEN_STATUS)
    text = terminal.expect(r"\d+\.\d +\d+\.\d +Object#spin +-e:2")
    assert f"Ruby {ruby.version}  pid {spinner.pid}" in text
    assert re.search(r"rate [\d.]+/99 Hz +late \d+ +errors \d+", text)
    assert float(re.search(r"GVL held \[[| ]*([\d.]+)%", text)[1]) > 90
    assert "Kernel#sleep" not in text
    terminal.press("m", "t")
    terminal.expect("idler")
    terminal.press("/", "idler", "Enter", "Enter")
    terminal.expect(r"100\.0 +100\.0 +Kernel#sleep \[c function\]", absent="Object#spin")
    terminal.press("Space")
    terminal.expect("PAUSED")
    assert not list(tmp_path.iterdir())

    spinner.end()
    terminal.expect(r"EXITED[\s\S]*Kernel#sleep")
    terminal.press("f", "q")
    name = re.search(r"Wrote flamegraph to (\S+)\nstatus=0", terminal.expect("status="))[1]
    assert "Kernel#sleep" in (tmp_path / name).read_text()


def test_it_fits_80_by_24_and_follows_a_resize(terminal, recording):
    terminal.run("top", "-i", recording)
    lines = terminal.expect("q quit").splitlines()
    assert lines[0].startswith(" rbsample  Ruby 3.4.1")
    assert re.match(r" +0\.50s +50\.0 +60\.0 +Order#total +app/models/order.rb:10", lines[5])
    assert "q quit" in lines[23]
    terminal.resize(140, 40)
    terminal.expect("rack-3.1.8/lib/rack/runtime.rb:20")
    terminal.expect(r"\A(.*\n){39}.*q quit")
    terminal.resize(40, 10)
    terminal.expect(r"\A rbsample(.*\n){9}.*q quit")


def test_arrows_and_function_keys_and_a_recording_on_standard_input(terminal, recording):
    terminal.run("top", "-i", "-", after=f"< {recording.name}")
    terminal.expect("q quit")
    terminal.press("Down", "Enter")
    terminal.expect("► JSON.generate")
    terminal.press("Escape")
    terminal.expect("Order#total", absent="►")
    terminal.press("F1")
    terminal.expect("any key closes")
    terminal.press("x", "F10")
    terminal.expect(PROMPT, absent="q quit")


@pytest.mark.parametrize("no_color", ["", "1"])
def test_colour(terminal, recording, no_color):
    terminal.run("top", "-i", recording, before=f"NO_COLOR={no_color}")
    terminal.expect("q quit")
    codes = {
        int(code)
        for codes in re.findall(r"\x1b\[([\d;]+)m", terminal.text("-e"))
        for code in codes.split(";")
    }
    assert bool(codes & {*range(30, 39), *range(40, 49)}) == (not no_color)
    assert (7 in codes) == bool(no_color), "the cursor shows in reverse instead"


def test_hostile_names_stay_text(terminal, tmp_path):
    title = terminal.ask("pane_title")
    terminal.resize(160, 30)
    terminal.run("top", "-i", save(tmp_path / "x.raw", hostile()))
    for keys, heading in (((), "name"), (("Tab",), "call tree"), (("t",), "a thread"), (("g",), "a tag")):
        terminal.press(*keys)
        text = terminal.expect(rf"{heading}\b[\s\S]*q quit")
        assert [name for name in HOSTILE_NAMES if name not in text] == []
    assert terminal.ask("pane_title") == title


@pytest.mark.parametrize(
    ("live", "ending", "status"),
    [
        (False, "q", 0),
        (False, "C-c", 130),
        (False, signal.SIGTERM, 143),
        (False, signal.SIGHUP, 129),
        (False, signal.SIGQUIT, 131),
        (True, "C-c", 0),
        (True, signal.SIGTERM, 0),
    ],
)
def test_the_terminal_is_restored(terminal, usual_modes, request, live, ending, status):
    source = (
        ("-p", request.getfixturevalue("spinner").pid)
        if live
        else ("-i", request.getfixturevalue("recording"))
    )
    terminal.run("top", *source, before="ulimit -c 0;", after=THEN_STATUS)
    terminal.expect("q quit")
    assert terminal.modes() != usual_modes
    if isinstance(ending, str):
        terminal.press(ending)
    else:
        top_process(terminal).send_signal(ending)
    assert "Traceback" not in terminal.expect(f"status={status}$")
    assert terminal.modes() == usual_modes


def test_the_terminal_is_restored_before_an_error_is_told(terminal, usual_modes):
    terminal.run("top", "--", "sh", "-c", "echo not ruby; sleep 0.5", after=THEN_STATUS)
    assert re.search(r"not ruby\nrbsample: .*Ruby", terminal.expect("status=1"))
    assert terminal.modes() == usual_modes


def test_ctrl_z_hands_the_terminal_over_and_fg_takes_it_back(terminal, usual_modes, recording):
    terminal.run("top", "-i", recording, after=THEN_STATUS)
    for _ in range(2):
        terminal.expect("q quit")
        terminal.press("C-z")
        terminal.expect(r"Stopped[\s\S]*status=148", absent="q quit")
        assert terminal.modes() == usual_modes
        terminal.press("Enter")
        terminal.type(f"clear; fg {THEN_STATUS}")
    terminal.expect("q quit")
    terminal.press("q")
    terminal.expect("status=0")
    assert terminal.modes() == usual_modes


def test_it_ends_when_its_terminal_goes(terminal, recording):
    terminal.run("top", "-i", recording, before="trap '' HUP;")
    terminal.expect("q quit")
    process = top_process(terminal)
    terminal.tmux("kill-server")
    with suppress(psutil.NoSuchProcess):
        try:
            until(lambda: process.status() == psutil.STATUS_ZOMBIE, timeout=20)
        finally:
            process.kill()


def test_a_commands_output_is_held_back_and_its_status_is_ours(terminal, ruby, tmp_path):
    script = 'puts "\\e[31mfir" + "st\\e[0m"; sleep 0.02 until File.exist?("go"); warn "sec" + "ond"; exit 3'
    terminal.run("top", "--", ruby.path, "-e", script, after=THEN_STATUS)
    assert "first" not in terminal.expect("Kernel#sleep")
    terminal.press("o")
    terminal.expect("^first")
    terminal.press("q")
    terminal.expect("^first\nWaiting for the command")
    (tmp_path / "go").touch()
    terminal.expect("^second\nstatus=3")


@pytest.mark.parametrize("key", ["s", "o"])
def test_a_command_that_fails_has_its_output_shown(terminal, ruby, tmp_path, key):
    terminal.run(
        "top", "--", ruby.path, "-e", 'sleep 0.02 until File.exist?("go"); abort "no" + " such table"'
    )
    terminal.expect("Kernel#sleep")
    terminal.press(key)
    terminal.expect("▼% total|printed nothing")
    (tmp_path / "go").touch()
    terminal.expect(r"EXITED 1[\s\S]*^no such table")


def test_ctrl_c_ends_a_command_too(terminal, ruby):
    terminal.run(
        "top", "--", ruby.path, "-e", 'trap("INT") { exit 7 }; def nap() sleep end; nap', after=THEN_STATUS
    )
    terminal.expect("Object#nap")
    terminal.press("C-c")
    terminal.expect("status=7")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("-i", "x", "--", "ruby"), "can't go with -p"),
        (("-i", "x"), "needs a terminal"),
        (("-i", "x", "--focus", "("), "not a regular expression"),
    ],
)
def test_misuse(args, message):
    result = rbsample("top", *args)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
