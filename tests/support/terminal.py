"""A shell in tmux, to type into and read as a user would. Import the fixture `terminal` to use it."""

import os
import re
import shlex
import subprocess
import tempfile
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.tools import RBSAMPLE, ROOT, tool

PROMPT = "READY>"


class Terminal:
    """80 by 24, on a tmux server of its own."""

    def __init__(self, socket, folder):
        self._tmux = [tool("tmux"), "-u", "-f", os.devnull, "-S", socket]
        env = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "TMUX")}
        env.update(LC_ALL="C.UTF-8", HISTFILE=os.devnull, PYTHONPATH=str(ROOT))
        env["RUBYOPT"] = "--disable-gems"  # samples of loading them could fill the screen
        shell = ["env", f"PS1={PROMPT} ", "bash", "--norc", "--noprofile"]
        self.tmux("new-session", "-d", "-x", 80, "-y", 24, "-c", folder, *shell, env=env)
        self.tmux("set", "status", "off")
        self.resize(80, 24)
        self.shell = psutil.Process(int(self.ask("pane_pid")))
        self.expect(PROMPT)

    def tmux(self, *words, **options):
        command = [*self._tmux, *map(str, words)]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=True, **options).stdout

    def ask(self, variable):
        return self.tmux("display", "-p", f"#{{{variable}}}").strip()

    def type(self, line):
        self.tmux("send-keys", "-l", line)
        self.press("Enter")

    def run(self, *args, before="", after=""):
        """Type an rbsample command, between pieces of shell."""
        self.type(f"clear; {before} {shlex.join([*RBSAMPLE, *map(str, args)])} {after}")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def resize(self, columns, lines):
        self.tmux("resize-window", "-x", columns, "-y", lines)

    def text(self, *flags):
        """The screen. -e adds its colours, and -S - what has scrolled off."""
        return self.tmux("capture-pane", "-p", *flags)

    def expect(self, pattern, absent=None):
        """The screen, once it matches `pattern` and no longer matches `absent`."""
        deadline = time.monotonic() + 30
        while True:
            text = self.text()
            if re.search(pattern, text, re.MULTILINE) and not (absent and re.search(absent, text)):
                return text
            assert time.monotonic() < deadline, f"waited for {pattern!r} without {absent!r} on:\n{text}"
            time.sleep(0.03)

    def modes(self):
        """All that a full-screen program must put back."""
        flags = "alternate_on", "cursor_flag", "wrap_flag", "scroll_region_upper", "scroll_region_lower"
        line = subprocess.check_output(["stty", "-g", "-F", self.ask("pane_tty")], text=True)
        return [*map(self.ask, flags), line]

    def close(self):
        with suppress(psutil.NoSuchProcess):
            for process in self.shell.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        with suppress(subprocess.CalledProcessError):
            self.tmux("kill-server")


@pytest.fixture
def terminal(tmp_path):
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be too long for a socket's name
        terminal = Terminal(f"{folder}/tmux", tmp_path)
        yield terminal
        terminal.close()
