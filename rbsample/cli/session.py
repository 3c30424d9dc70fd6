"""From the sampling flags to a running sampler, and from its end to our exit status."""

import argparse
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from rbsample.cli.messages import say, warn
from rbsample.cli.options import check_target
from rbsample.errors import AttachError, RbsampleError
from rbsample.sampling.command import SIGNAL_STATUS, Command, CommandError
from rbsample.sampling.sampler import Sampler, SamplerOptions

_ECHO_SECONDS = 0.25  # sudo and timeout can deliver one signal twice
_MOMENT_SECONDS = 0.2
_GRACE_SECONDS = 2.0


class Session:
    """Ctrl-C, SIGTERM and SIGHUP stop the sampler. A second Ctrl-C raises KeyboardInterrupt."""

    sampler: Sampler

    def __init__(self, pid: int, command: Command | None) -> None:
        self.pid = pid
        self.command = command
        self.stop_signal: int | None = None
        self._stopped_at = 0.0

    def exit_status(self) -> int:
        """Stop sampling, wait for the COMMAND if there is one, and give the status to exit with."""
        self._stop_sampler()
        if self.command is None:
            return 0
        if (status := self.command.wait(_MOMENT_SECONDS)) is not None:
            return status
        if self._command_is_ours_to_wait_for():
            say(f"Waiting for the command (pid {self.command.pid}) to end.")
        while self._command_is_ours_to_wait_for():
            if (status := self.command.wait(_MOMENT_SECONDS)) is not None:
                return status
        if (status := self.command.wait(_GRACE_SECONDS)) is not None:
            return status
        say(f"The command is still running, as pid {self.command.pid}.")
        return SIGNAL_STATUS + (self.stop_signal or 0)

    def _command_is_ours_to_wait_for(self) -> bool:
        # A terminal's Ctrl-C reaches the command too. Any other signal may have come to us alone.
        return self.stop_signal is None or (self.stop_signal == signal.SIGINT and _in_foreground())

    def _stop_sampler(self) -> None:
        if hasattr(self, "sampler"):  # a signal may come while we attach
            self.sampler.stop()

    def _on_signal(self, number: int, _frame: object) -> None:
        if self.stop_signal is None:
            self._stopped_at = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._stopped_at > _ECHO_SECONDS:
            raise KeyboardInterrupt
        self.stop_signal = number
        self._stop_sampler()


@contextmanager
def start_session(
    args: argparse.Namespace, rotate: float | None = None, command_output: IO[bytes] | None = None
) -> Iterator[Session]:
    """Spawn or attach, and sample. End the block with `return session.exit_status()`."""
    check_target(args)
    try:
        command = Command(args.command, not args.no_drop_root, command_output) if args.command else None
    except CommandError as error:
        warn(error)
        raise SystemExit(error.status) from None
    session = Session(command.pid if command else args.pid, command)
    with _handling_signals(session):
        try:
            with _attach(session, _options(args, rotate)) as sampler:
                session.sampler = sampler
                if session.stop_signal:
                    sampler.stop()
                yield session
        except RbsampleError as error:
            if command is None:
                raise
            warn(error)  # now, because the command may run on for long
            raise SystemExit(session.exit_status() or 1) from None


def _attach(session: Session, options: SamplerOptions) -> Sampler:
    try:
        return Sampler(session.pid, options, warn)
    except AttachError:
        if session.command and session.command.wait(_MOMENT_SECONDS) is not None:
            raise AttachError("The command ended before it was seen running Ruby.") from None
        raise


def _options(args: argparse.Namespace, rotate: float | None) -> SamplerOptions:
    return SamplerOptions(
        rate=args.rate,
        duration=args.duration,
        subprocesses=args.subprocesses,
        tags=tuple(dict.fromkeys(args.tag)),
        force_version=args.force_version,
        native=args.native or args.native_all,
        native_all=args.native_all,
        rotate=rotate,
        await_ruby=bool(args.command),
    )


@contextmanager
def _handling_signals(session: Session) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, session._on_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
