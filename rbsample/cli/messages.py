"""What we say to the user, on standard error."""

import sys
from contextlib import suppress

from rbsample.errors import RbsampleError


def say(text: str) -> None:
    """Print a line. A terminal that has gone, or a closed pipe, must not cost the user a recording."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(text, file=sys.stderr, flush=True)


def warn(problem: object) -> None:
    say(f"rbsample: {problem}")


def explain(error: Exception) -> str:
    if isinstance(error, RbsampleError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"internal error: {error!r}\nPlease report it. RBSAMPLE_DEBUG=1 shows where it happened."
