"""What we say to the user, on standard error."""

import sys
from contextlib import suppress


def say(text: str) -> None:
    """Print a line. A terminal that has gone, or a closed pipe, must not cost the user a recording."""
    if sys.stderr is not None:
        with suppress(OSError):
            print(text, file=sys.stderr, flush=True)


def warn(problem: object) -> None:
    say(f"rbsample: {problem}")
