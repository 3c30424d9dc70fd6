"""Worker processes, for work that must not hold Python's GIL against the sampler, keep memory, or crash us.

`multiprocessing` is of no use here: it runs the main module of the program that hosts the library again.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from importlib import import_module
from typing import ClassVar, TypeVar

from rbsample.errors import RbsampleError

Result = TypeVar("Result")

WORKER_FLAG = "--internal-worker"  # makes the single executable, which has no `python -c`, call `main`

# A worker finishes its job even when a whole service is told to stop.
_BLOCKED_SIGNALS = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
# With -I and our own sys.path, no module comes from the working directory that did not for us.
_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import main; main(sys.argv[1])"


class Worker:
    """A process that runs `serve(connection)` of the named module. It inherits `descriptors`."""

    cpu_seconds: ClassVar[float] = 0  # that all closed workers took

    def __init__(self, module: str, descriptors: Sequence[int] = ()) -> None:
        is_frozen = getattr(sys, "frozen", False)
        arguments = [WORKER_FLAG, module] if is_frozen else ["-I", "-c", _BOOTSTRAP, module, *sys.path]
        self.connection, theirs = socket.socketpair()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _BLOCKED_SIGNALS)  # which it inherits
        try:
            self._process = subprocess.Popen(
                [sys.executable, *arguments],
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
            )
            assert self._process.stdout
            self._process.stdout.close()  # its output goes nowhere, even in a chroot that has no /dev/null
        except OSError:
            self.connection.close()
            raise
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def close(self) -> None:
        import psutil  # here, so that a worker starts without it

        with suppress(psutil.Error):
            times = psutil.Process(self._process.pid).cpu_times()
            Worker.cpu_seconds += times.user + times.system
        self.connection.close()
        self._process.kill()
        self._process.wait()


def call_in_worker(function: Callable[[], Result], descriptors: Sequence[int] = ()) -> Result:
    """Call a function that can be pickled in a new process. Any failure is raised as an RbsampleError."""
    try:
        with closing(Worker(__name__, descriptors)) as worker, worker.connection.makefile("rb") as answer:
            worker.connection.sendall(pickle.dumps(function))
            result: Result | RbsampleError = pickle.load(answer)
    except (EOFError, ConnectionError, pickle.UnpicklingError):
        raise RbsampleError("a worker process ended unexpectedly", "It may have run out of memory.") from None
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        raise RbsampleError(f"can't start a worker process: {cause}") from None
    if isinstance(result, RbsampleError):
        raise result
    return result


def serve(connection: socket.socket) -> None:
    """The worker's side of `call_in_worker`."""
    try:
        with connection.makefile("rb") as request:
            result = pickle.load(request)()
    except RbsampleError as error:
        result = error
    except Exception as error:
        result = RbsampleError(f"a worker process failed: {error!r}")
    connection.sendall(pickle.dumps(result))
    connection.recv(1)  # stay until our CPU time has been read


def main(module: str) -> None:
    # Away from the terminal's signals. A new session would also be a new autogroup, which the kernel
    # gives a full share of a CPU whatever its nice value, at the target's expense (sched(7)).
    os.setpgid(0, 0)
    import_module(module).serve(socket.socket(fileno=0))
