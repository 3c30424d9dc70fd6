"""Frees the agent from a read that the kernel does not let return.

A page that userfaultfd or a hung file system must supply blocks its reader until that is killed. An exec
kills our other threads, and costs the recording no more than any restart.
"""

import os
import re
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator

from rbsample.cli.messages import warn
from rbsample.target.proc import procfs
from rbsample.target.proc.shunned import shun

_PATIENCE_SECONDS = 3  # the fork of a large process holds up reads for a fraction of that
# The numbers of process_vm_readv, and of read and pread64.
_READ_MEMORY, *_READ_FILE = (
    (b"270", b"63", b"67") if os.uname().machine == "aarch64" else (b"310", b"0", b"17")
)
_FILE_OF_PROCESS = re.compile(r"/proc/(\d+)/")


def start_watchdog() -> None:
    threading.Thread(target=_watch, name="watchdog", daemon=True).start()


def _watch() -> None:
    looks: Counter[tuple[int, str]] = Counter()
    while True:
        time.sleep(1)
        looks = Counter({read: looks[read] + 1 for read in _waiting_reads()})
        for (pid, _), count in looks.items():
            if count > _PATIENCE_SECONDS:
                warn(
                    f"reading process {pid} has blocked for {_PATIENCE_SECONDS} s. "
                    "The agent starts anew, and leaves that process out."
                )
                shun(pid)
                arguments = (
                    sys.argv if getattr(sys, "frozen", False) else [sys.executable, *sys.orig_argv[1:]]
                )
                os.execv(sys.executable, arguments)


def _waiting_reads() -> Iterator[tuple[int, str]]:
    """For each of our threads that waits to read a process: that pid, and how often it has slept."""
    for tid in procfs.task_ids(us := os.getpid()):
        task = f"/proc/self/task/{tid}"
        number, argument, *_ = *procfs.read(f"{task}/syscall").split(), b"", b""
        pid = us
        if number == _READ_MEMORY:
            pid = int(argument, 16)
        elif number in _READ_FILE:
            found = _FILE_OF_PROCESS.match(procfs.read_link(f"/proc/self/fd/{int(argument, 16)}"))
            pid = int(found[1]) if found else us
        if pid != us:
            yield pid, " ".join(procfs.status(task).get("voluntary_ctxt_switches", ()))
