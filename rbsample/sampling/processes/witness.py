"""Tells a signal that was sent to us alone from one that our command has had too.

A terminal and `timeout` signal a whole process group, and systemd a whole cgroup. The kernel does not say so
to those who receive the signal, so we keep a bystander in both, and ask whether it has had the signal as
well. It is a shell, which is small, and which `pkill rbsample` does not mistake for us.
"""

import signal
import subprocess
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

NAME = "signal-witness"  # the last word of its command line

_PATIENCE_SECONDS = 1.0
# Prints the number of each signal, and an empty line for each line that it reads.
_SCRIPT = """trap '' USR1 ALRM; for n in {numbers}; do trap "echo $n; hit=1" $n; done
while hit=; do if read -r line; then echo; elif [ -z "$hit" ]; then exit; fi; done"""


class Witness:
    """Raises OSError if there is no shell. If we are killed it ends too, since its input closes."""

    def __init__(self, numbers: Iterable[int]) -> None:
        script = _SCRIPT.format(numbers=" ".join(str(int(number)) for number in numbers))
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", script, NAME],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,  # a chroot may have no /dev/null
            bufsize=0,
            cwd="/",
            env={},
        )
        self._seen_at: dict[int, float] = {}
        self._has_answered = threading.Event()
        threading.Thread(target=self._listen, name="witness", daemon=True).start()
        self._catch_up()

    def has_seen(self, number: int, since: float) -> bool | None:
        """None if it can't tell, because it has been killed or stopped."""
        if not self._catch_up():
            return None
        return number in self._seen_at and self._seen_at[number] >= since

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _catch_up(self) -> bool:
        """A shell runs its traps before it answers."""
        assert self._process.stdin
        self._has_answered.clear()
        with suppress(OSError):
            self._process.stdin.write(b"\n")
            return self._has_answered.wait(_PATIENCE_SECONDS)
        return False

    def _listen(self) -> None:
        assert self._process.stdout
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        for line in self._process.stdout:
            if line.strip():
                self._seen_at[int(line)] = time.monotonic()
            else:
                self._has_answered.set()
