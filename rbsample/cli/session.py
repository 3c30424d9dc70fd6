"""From the sampling flags to a running sampler, and from its end to our exit status."""

import argparse
import gc
import logging
import os
import resource
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import psutil

from rbsample.cli.messages import say, warn
from rbsample.cli.options import check_target
from rbsample.errors import AttachError, NoRubySeen, RbsampleError
from rbsample.formats.wording import duration, percent
from rbsample.profile.text import escape_control_chars
from rbsample.sampling.processes.command import SIGNAL_STATUS, Command, CommandError
from rbsample.sampling.sampler import Sampler, SamplerOptions
from rbsample.workers import Worker

_ECHO_SECONDS = 0.25  # sudo, timeout and the single executable's bootloader can deliver one signal twice
_MOMENT_SECONDS = 0.2
_POLL_SECONDS = 0.02
GRACE_SECONDS = 2.0  # how long anything may hold us up after SIGTERM or SIGHUP

_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000  # Python's own GC would go over our caches for nothing
_GIL_WAIT_SECONDS = 0.0005  # how long another thread may keep the sampling thread waiting
_MAX_DAEMONS_NAMED = 5
_MAX_TITLE_LENGTH = 60


class TooBrief(SystemExit):
    """The command was a Ruby that succeeded before it could be sampled. The user has been told."""


class Session:
    """Ctrl-C, SIGTERM and SIGHUP stop the sampler. A second Ctrl-C raises KeyboardInterrupt."""

    sampler: Sampler

    def __init__(self, args: argparse.Namespace, command: Command | None) -> None:
        self.pid: int = command.pid if command else args.pid
        self.command = command
        self.stop_signal: int | None = None
        self.must_exit = False  # whoever sent the signal will not wait long
        self._args = args
        self._stopped_at = 0.0
        self._signals = 0

    def cost(self) -> str:
        """What sampling has cost, as a sentence."""
        cost = self.sampler.cost
        cpu_ns = cost.cpu_ns + round(Worker.cpu_seconds * 1e9)
        share = f"It took {percent(cpu_ns, cost.elapsed_ns)} of a core"
        if not cost.held_ns:
            return f"{share}, and never held the target's CPU at a raised priority."
        return (
            f"{share}, and held the target's CPU for {duration(cost.held_ns)} in all "
            f"and {duration(cost.longest_hold_ns)} at the longest."
        )

    def exit_status(self) -> int:
        """Stop sampling, end or wait for the COMMAND if there is one, and give the status to exit with."""
        self._stop_sampler()
        if self.command is None:
            return 0
        status = self._terminate(self.command) if self._args.terminate else self._await(self.command)
        if status is None:
            say(f"The command is still running, as pid {self.command.pid}.")
            return SIGNAL_STATUS + (self.stop_signal or 0)
        self._name_daemons(self.command)
        return status

    def _await(self, command: Command) -> int | None:
        if (status := command.wait(_MOMENT_SECONDS)) is not None:
            return status
        if self._command_is_ours_to_wait_for():
            say(
                f"Waiting for the command (pid {command.pid}) to end. With --terminate, it would get SIGTERM."
            )
        while self._command_is_ours_to_wait_for():
            if (status := command.wait(_MOMENT_SECONDS)) is not None:
                return status
        return command.wait(GRACE_SECONDS)

    def _terminate(self, command: Command) -> int | None:
        """Waits for as long as a server takes to shut down, unless another signal comes."""
        signals = self._signals
        daemons = command.daemons() if self._args.follow_daemons else []
        for daemon in daemons:
            with suppress(psutil.Error):
                daemon.terminate()
        was_running = command.terminate()
        slow_at: float | None = time.monotonic() + GRACE_SECONDS
        while self._signals == signals and (command.wait(0) is None or any(map(_is_running, daemons))):
            if slow_at and time.monotonic() > slow_at:
                slow_at = None
                say("Sent SIGTERM to the command. Waiting for it to end; Ctrl-C leaves it running.")
            time.sleep(_POLL_SECONDS)
        status = command.wait(0)
        return 0 if was_running and status == SIGNAL_STATUS + signal.SIGTERM else status

    def _name_daemons(self, command: Command) -> None:
        if not (daemons := command.daemons()):
            return
        named = ", ".join(map(_describe, daemons[:_MAX_DAEMONS_NAMED]))
        more = f" and {len(daemons) - _MAX_DAEMONS_NAMED} more" if len(daemons) > _MAX_DAEMONS_NAMED else ""
        advice = (
            "" if self._args.follow_daemons else " Add --follow-daemons to record until such daemons end."
        )
        say(f"Note: The command has left Ruby running: {named}{more}.{advice}")

    def _command_is_ours_to_wait_for(self) -> bool:
        # A terminal's Ctrl-C reaches the command too. Any other signal may have come to us alone.
        return self.stop_signal is None or (self.stop_signal == signal.SIGINT and _in_foreground())

    def _stop_sampler(self) -> None:
        if hasattr(self, "sampler"):  # a signal may come while we attach
            self.sampler.stop()

    def _on_signal(self, number: int, _frame: object) -> None:
        if self.stop_signal is None:
            self._stopped_at = time.monotonic()
        elif time.monotonic() - self._stopped_at <= _ECHO_SECONDS:
            if number == self.stop_signal:
                return
        elif number == signal.SIGINT:
            raise KeyboardInterrupt
        self._signals += 1
        self.stop_signal = number
        if number != signal.SIGINT and not self.must_exit:
            self.must_exit = True
            signal.setitimer(signal.ITIMER_REAL, GRACE_SECONDS, GRACE_SECONDS)
        self._stop_sampler()


@contextmanager
def start_session(
    args: argparse.Namespace,
    rotate: float | None = None,
    command_output: IO[bytes] | None = None,
    is_live_view: bool = False,
) -> Iterator[Session]:
    """Spawn or attach, and sample. End the block with `return session.exit_status()`."""
    check_target(args)
    try:
        command = Command(args.command, not args.no_drop_root, command_output) if args.command else None
    except CommandError as error:
        warn(error)
        raise SystemExit(error.status) from None
    _suit_process_to_sampling(args)
    session = Session(args, command)
    with _handling_signals(session):
        try:
            with _attach(session, _options(args, rotate, is_live_view)) as sampler:
                session.sampler = sampler
                if session.stop_signal:
                    sampler.stop()
                yield session
        except RbsampleError as error:
            if command is None:
                raise
            if (
                isinstance(error, NoRubySeen)
                and command.wait(_MOMENT_SECONDS) == 0
                and command.ended_as_ruby()
            ):
                say("Note: The Ruby ended before it could be sampled.")
                raise TooBrief(session.exit_status()) from None
            warn(error)  # now, because the command may run on for long
            raise SystemExit(session.exit_status() or 1) from None


def _suit_process_to_sampling(args: argparse.Namespace) -> None:
    """The library leaves its host as it is, but this process is ours. A COMMAND has started without these."""
    sys.setswitchinterval(_GIL_WAIT_SECONDS)
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)  # each process that is followed takes a descriptor
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if args.verbose:
        logging.basicConfig(format="rbsample: %(message)s")
        logging.getLogger("rbsample").setLevel(logging.DEBUG)


def _attach(session: Session, options: SamplerOptions) -> Sampler:
    try:
        return Sampler(session.pid, options, warn)
    except AttachError:
        if session.command and session.command.wait(_MOMENT_SECONDS) is not None:
            raise NoRubySeen("The command ended before it was seen running Ruby.") from None
        raise


def _options(args: argparse.Namespace, rotate: float | None, is_live_view: bool) -> SamplerOptions:
    return SamplerOptions(
        rate=args.rate,
        duration=args.duration,
        subprocesses=args.subprocesses or args.follow_daemons,
        tags=tuple(dict.fromkeys(args.tag)),
        force_version=args.force_version,
        native=args.native or args.native_all,
        native_all=args.native_all,
        rotate=rotate,
        await_ruby=bool(args.command),
        follow_daemons=args.follow_daemons,
        operations=not args.no_operations,
        avoid_target_cpus=args.avoid_target_cpus,
        # Idle threads' tags and missing C stacks are read again once a batch.
        long_batches=not (is_live_view or args.tag or args.native or args.native_all),
    )


@contextmanager
def _handling_signals(session: Session) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    previous = {number: signal.signal(number, session._on_signal) for number in numbers}
    previous[signal.SIGALRM] = signal.signal(signal.SIGALRM, _drop_unread_messages)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in previous.items():
            signal.signal(number, handler)


def _drop_unread_messages(_number: int, _frame: object) -> None:
    """Or a full pipe on standard error would outlast SIGTERM. The interrupted write goes to /dev/null."""
    if not select.select([], [2], [], _MOMENT_SECONDS)[1]:
        with open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), 2)


def _is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _describe(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        if title := " ".join(process.cmdline()).strip()[:_MAX_TITLE_LENGTH]:
            return f"pid {process.pid} ({escape_control_chars(title)})"
    return f"pid {process.pid}"


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
