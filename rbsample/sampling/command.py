"""A command that we start in order to profile it. It is never sent a signal."""

import os
import pwd
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from rbsample.errors import RbsampleError
from rbsample.sudo import User, calling_user

SIGNAL_STATUS = 128  # plus the number of the signal, as in a shell


class CommandError(RbsampleError):
    """The command could not be started. `status` is what a shell would exit with."""

    def __init__(self, message: str, advice: str, status: int) -> None:
        super().__init__(message, advice)
        self.status = status


class Command:
    """Has our input and output. Given `output`, it writes there instead and does not read the terminal."""

    def __init__(self, words: Sequence[str], drop_root: bool = True, output: IO[bytes] | None = None) -> None:
        options: dict[str, Any] = {"env": _original_environment(), "close_fds": False}
        if output is not None:
            options.update(stdin=subprocess.DEVNULL if os.isatty(0) else None, stdout=output, stderr=output)
        if drop_root and (user := calling_user()):
            options.update(_as_user(user, options["env"]))
        try:
            self._process = subprocess.Popen(words, **options)
        except FileNotFoundError:
            advice = 'sudo resets PATH: give the full path, or use `sudo env PATH="$PATH" rbsample ...`.'
            message = f"can't run {words[0]}: no such command"
            raise CommandError(message, advice if calling_user() else "", 127) from None
        except OSError as error:
            raise CommandError(f"can't run {words[0]}: {error.strerror}", "", 126) from None
        self.pid = self._process.pid

    def wait(self, timeout: float | None = None) -> int | None:
        """Its exit status as a shell gives it, or None if it is still running after `timeout` seconds."""
        try:
            status = self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        return status if status >= 0 else SIGNAL_STATUS - status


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
