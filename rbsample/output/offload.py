"""Runs a function in a process of its own, where it can't hold the GIL against the sampler or keep memory."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

from rbsample.errors import OutputError, RbsampleError

Result = TypeVar("Result")

# It is to finish even when the whole service is told to stop. Isolated mode keeps the current folder off
# its import path, and it takes ours instead.
_CHILD = f"""
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1))
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from {__name__} import _serve
_serve()
"""


def in_own_process(function: Callable[[], Result], descriptors: Sequence[int] = ()) -> Result:
    """Call a function that can be pickled. It inherits `descriptors`, and a Ctrl-C does not reach it."""
    try:
        child = subprocess.run(
            [sys.executable, "-I", "-c", _CHILD],
            input=pickle.dumps(sys.path) + pickle.dumps(function),
            capture_output=True,
            pass_fds=descriptors,
            start_new_session=True,
        )
    except OSError as error:
        raise OutputError(f"can't start a process to write the profile: {error.strerror}") from None
    if child.returncode:
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OutputError(f"the process that writes the profile failed: {last_words or child.returncode}")
    result: Result | RbsampleError = pickle.loads(child.stdout)
    if isinstance(result, RbsampleError):
        raise result
    return result


def _serve() -> None:
    try:
        result = pickle.load(sys.stdin.buffer)()
    except RbsampleError as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)
