"""A command that we start in order to profile it, and the daemons that it leaves behind."""

import ctypes
import os
import pwd
import re
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

from rbsample.errors import AttachError, RbsampleError
from rbsample.ruby.attach.candidates import has_ruby
from rbsample.sudo import User, calling_user
from rbsample.target.memory import TargetGone
from rbsample.target.process import LiveProcess, require_procfs

SIGNAL_STATUS = 128  # plus the number of the signal, as in a shell

_PR_SET_CHILD_SUBREAPER = 36
_RUBY_NAME = re.compile(r"(mini)?ruby[\d.]*")
_RUBY_SHEBANG = re.compile(rb"#![^\n]*\bruby")


class CommandError(RbsampleError):
    """The command could not be started. `status` is what a shell would exit with."""

    def __init__(self, message: str, advice: str, status: int) -> None:
        super().__init__(message, advice)
        self.status = status


class Command:
    """Has our input and output. Given `output`, it writes there instead and does not read the terminal.

    Our process becomes a subreaper: a descendant whose parent exits, as a daemon's does, becomes our child
    and not init's. From then on this class reaps every child of ours, so it is not for use in a library.
    """

    def __init__(
        self,
        words: Sequence[str],
        drop_root: bool = True,
        output: IO[bytes] | None = None,
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_end` is called on another thread."""
        require_procfs()
        options: dict[str, Any] = {"env": _original_environment(), "close_fds": False}
        if output is not None:
            options.update(stdin=subprocess.DEVNULL if os.isatty(0) else None, stdout=output, stderr=output)
        if drop_root and (user := calling_user()):
            options.update(_as_user(user, options["env"]))
        self._earlier_children = set(psutil.Process().children())  # of a shell that ran us with `exec`
        adopt_orphans()
        arguments = _taking_our_place(words, options["env"])
        self.started_at = time.monotonic()
        try:
            self._process = subprocess.Popen(arguments, **options)
        except FileNotFoundError:
            advice = 'sudo resets PATH: give the full path, or use `sudo env PATH="$PATH" rbsample ...`.'
            message = f"can't run {words[0]}: no such command"
            raise CommandError(message, advice if calling_user() else "", 127) from None
        except OSError as error:
            raise CommandError(f"can't run {words[0]}: {error.strerror}", "", 126) from None
        self.pid = self._process.pid
        self._program = words[0]
        self._last_name = ""
        self._on_end = on_end
        self._ended = threading.Event()
        threading.Thread(target=self._reap, name="reaper", daemon=True).start()

    def wait(self, timeout: float | None = None) -> int | None:
        """Its exit status as a shell gives it, or None if it is still running after `timeout` seconds."""
        if not self._ended.wait(timeout):
            return None
        status = self._process.returncode
        return status if status >= 0 else SIGNAL_STATUS - status

    @property
    def is_running(self) -> bool:
        """Safe in a signal handler, unlike `wait`, which takes a lock."""
        return not self._ended.is_set()

    @property
    def fatal_signal(self) -> int | None:
        return -self._process.returncode if self._ended.is_set() and self._process.returncode < 0 else None

    def send(self, number: int) -> None:
        """Unless it has ended. Popen's own method could reap it behind the reaper's back."""
        if self.is_running:
            with suppress(OSError):
                os.kill(self.pid, number)

    def has_left_our_group(self) -> bool:
        with suppress(ProcessLookupError):
            return os.getpgid(self.pid) != os.getpgrp()
        return False

    def ended_as_ruby(self) -> bool:
        """Told by its name alone, for a process that was gone before it could be read."""
        if _RUBY_NAME.fullmatch(self._last_name):
            return True
        with suppress(OSError), open(shutil.which(self._program) or "", "rb") as script:
            return bool(_RUBY_SHEBANG.match(script.read(256)))
        return False

    def daemons(self) -> list[psutil.Process]:
        """The Rubies that descend from it and have lost their parent, without their own Ruby children."""
        pending = [
            child
            for child in psutil.Process().children()
            if child.pid != self.pid and child not in self._earlier_children
        ]
        found = []
        for process in pending:
            with suppress(AttachError, TargetGone, psutil.Error), LiveProcess(process.pid) as live:
                if has_ruby(live):
                    found.append(process)
                else:
                    pending += process.children()
        return found

    def _reap(self) -> None:
        """As init would: a program that stops its daemon waits for that pid to disappear."""
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with suppress(ChildProcessError):  # no descendant is left
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT):
                if ended.si_pid == self.pid and not self._ended.is_set():
                    with suppress(psutil.Error):
                        self._last_name = psutil.Process(self.pid).name()
                    self._process.wait()
                    self._ended.set()
                    self._on_end()
                else:
                    with suppress(ChildProcessError):  # a worker of ours, which its launcher has reaped
                        os.waitpid(ended.si_pid, os.WNOHANG)


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it was ignored, the kernel would drop their statuses


def _taking_our_place(words: Sequence[str], environment: dict[bytes, bytes]) -> Sequence[str]:
    """systemd names the pid that may use its sockets and its watchdog. A shell can put its own there."""
    if not (names := [name for name in ("LISTEN_PID", "WATCHDOG_PID") if name.encode() in environment]):
        return words
    ours = {b"%d" % pid for pid in (os.getpid(), os.getppid())}  # a guardian may be above
    script = "".join(f"{name}=$$; " for name in names if environment[name.encode()] in ours)
    return ["/bin/sh", "-c", f'{script}exec "$@"', "sh", *words] if script else words


def _original_environment() -> dict[bytes, bytes]:
    # Not os.environ: in the C locale Python adds LC_CTYPE to it, which changes Ruby's default encoding.
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    return {name: value for name, _, value in (entry.partition(b"=") for entry in entries) if name}


def _as_user(user: User, environment: dict[bytes, bytes]) -> dict[str, Any]:
    """Popen's options that undo sudo."""
    options: dict[str, Any] = {"user": user.uid, "group": user.gid, "extra_groups": []}
    try:
        account = pwd.getpwuid(user.uid)
    except KeyError:
        return options
    name, home = os.fsencode(account.pw_name), os.fsencode(account.pw_dir)
    options["env"] = {**environment, b"HOME": home, b"USER": name, b"LOGNAME": name}
    options["extra_groups"] = os.getgrouplist(account.pw_name, user.gid)
    return options
