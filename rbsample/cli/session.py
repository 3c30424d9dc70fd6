"""From the sampling flags to a running sampler, and from its end to our exit status."""

import argparse
import atexit
import gc
import logging
import math
import os
import resource
import select
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO, Any

import psutil

from rbsample.cli import guardian
from rbsample.cli.messages import explain, say, warn
from rbsample.cli.options import check_target
from rbsample.cli.relay import CLEAN_ENDINGS, ECHO_SECONDS, JOB_CONTROL, ORDERS, Relay
from rbsample.cli.selectors import selector_from
from rbsample.errors import AttachError, NoRubySeen
from rbsample.formats.wording import duration, percent
from rbsample.privacy.command_line import shown_command
from rbsample.sampling.host.finder import Finder
from rbsample.sampling.processes.command import SIGNAL_STATUS, Command, CommandError
from rbsample.sampling.sampler import Sampler, SamplerOptions
from rbsample.ui.signals import take_default_action
from rbsample.workers import Worker

_ENDING_SIGNALS = {*CLEAN_ENDINGS, signal.SIGQUIT}
_TERMINATED_STATUS = SIGNAL_STATUS + signal.SIGTERM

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
    """Ctrl-C, SIGTERM and SIGHUP stop the sampler. A second Ctrl-C raises KeyboardInterrupt.

    While a COMMAND runs, signals are meant for it, and sampling goes on until it has ended. Only a live view
    closes at once.
    """

    sampler: Sampler

    def __init__(self, args: argparse.Namespace, is_live_view: bool) -> None:
        self.command: Command | None = None
        self.stop_signal: int | None = None
        self.must_exit = False  # whoever sent the signal will not wait long
        self.selector = selector_from(args)
        self.finder: Finder | None = None
        self.has_waited = False  # no Ruby was chosen at first
        self._args = args
        self._is_live_view = is_live_view
        self._started_at = time.monotonic()
        self._has_given_up = False
        self._stopped_at = 0.0
        self._signals = 0
        self._relayed: set[int] = set()  # the signals that the command has had, from us or with us
        self._ignores_hangup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN  # nohup

    @property
    def pid(self) -> int | None:
        """None if there may be several."""
        if self.command:
            return self.command.pid
        return None if self.selector.searches or len(self.selector.pids) > 1 else self.selector.pids[0]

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

    def give_up(self) -> None:
        """We have failed, so stop sampling. That is no reason to end the COMMAND any sooner."""
        self._has_given_up = True
        self._stop_sampler()

    def exit_status(self) -> int:
        """Stop sampling, end or wait for the COMMAND if there is one, and give the status to exit with."""
        self._stop_sampler()
        if (command := self.command) is None:
            return 0
        if self._args.terminate:
            if self._has_given_up:
                self._sit_out_duration(command)
            self._terminate(command)
        elif command.wait(_MOMENT_SECONDS) is None and not self._relayed & _ENDING_SIGNALS:
            advice = "" if self._has_given_up else " With --terminate, it would get SIGTERM."
            say(f"Waiting for the command (pid {command.pid}) to end.{advice}")
        while (status := command.wait(_MOMENT_SECONDS)) is None:
            pass
        self._name_daemons(command)
        if self._args.terminate and signal.SIGTERM in self._relayed and status == _TERMINATED_STATUS:
            return 0
        if (number := command.fatal_signal) and number in self._relayed & CLEAN_ENDINGS:
            atexit.register(take_default_action, number)
        return status

    def _sit_out_duration(self, command: Command) -> None:
        """Until sampling would have ended, had we not failed."""
        end = self._started_at + (self._args.duration or math.inf)
        if command.is_running and time.monotonic() < end:
            say(f"The command (pid {command.pid}) runs on, and is no longer recorded.")
        while time.monotonic() < end and not self.stop_signal:
            if not command.is_running and not self._followed_daemons(command):
                return
            time.sleep(_MOMENT_SECONDS)

    def _terminate(self, command: Command) -> None:
        """Waits for as long as a server takes to shut down. Another signal ends the wait for daemons."""
        signals = self._signals
        daemons = self._followed_daemons(command)
        for daemon in daemons:
            with suppress(psutil.Error):
                daemon.terminate()
        if command.is_running and signal.SIGTERM not in self._relayed:
            self._relayed.add(signal.SIGTERM)
            command.send(signal.SIGTERM)
        slow_at: float | None = time.monotonic() + GRACE_SECONDS
        while command.is_running or (self._signals == signals and any(map(_is_running, daemons))):
            if slow_at and time.monotonic() > slow_at:
                slow_at = None
                say("Sent SIGTERM to the command. Waiting for it to end.")
            time.sleep(_POLL_SECONDS)

    def _followed_daemons(self, command: Command) -> list[psutil.Process]:
        return command.daemons() if self._args.follow_daemons else []

    def _name_daemons(self, command: Command) -> None:
        if not (daemons := command.daemons()):
            return
        named = ", ".join(map(_describe, daemons[:_MAX_DAEMONS_NAMED]))
        more = f" and {len(daemons) - _MAX_DAEMONS_NAMED} more" if len(daemons) > _MAX_DAEMONS_NAMED else ""
        advice = (
            "" if self._args.follow_daemons else " Add --follow-daemons to record until such daemons end."
        )
        say(f"Note: The command has left Ruby running: {named}{more}.{advice}")

    def _stop_sampler(self) -> None:
        if hasattr(self, "sampler"):  # a signal may come while we attach
            self.sampler.stop()

    def _on_signal(self, number: int, _frame: object = None) -> None:
        if number == signal.SIGHUP and self._ignores_hangup:
            return
        if self.command:
            self._relayed.add(number)
            if self.command.is_running:
                if self._is_live_view and number in CLEAN_ENDINGS:
                    self.stop_signal, self._stopped_at = number, time.monotonic()
                return
        if number not in _ENDING_SIGNALS:
            return
        if not self._stopped_at:
            self._stopped_at = time.monotonic()
        elif time.monotonic() - self._stopped_at <= ECHO_SECONDS:
            if number == self.stop_signal:
                return
        elif number == signal.SIGINT:
            raise KeyboardInterrupt
        self._signals += 1
        self._stop(number)

    def _on_command_end(self) -> None:
        """What has asked it to end is meant for us too, or we might follow its daemons for ever."""
        for number in self._relayed.copy() & _ENDING_SIGNALS:
            self._stop(number)

    def _stop(self, number: int) -> None:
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
    **options: Any,
) -> Iterator[Session]:
    """Spawn or attach, and sample. End the block with `return session.exit_status()`.

    `options` are those of SamplerOptions that no flag of `record` sets.
    """
    check_target(args)
    session = Session(args, is_live_view)
    with _handling_signals(session), _running_command(session, args, command_output):
        try:
            _suit_process_to_sampling(args)
            with _attach(session, replace(_options(args, rotate, is_live_view), **options)) as sampler:
                session.sampler = sampler
                if session.stop_signal:
                    sampler.stop()
                yield session
        except Exception as error:  # a container or a unit would end with us, so we outlive the command
            if (command := session.command) is None:
                raise
            session.give_up()
            if (
                isinstance(error, NoRubySeen)
                and command.wait(_MOMENT_SECONDS) == 0
                and command.ended_as_ruby()
            ):
                say("Note: The Ruby ended before it could be sampled.")
                raise TooBrief(session.exit_status()) from None
            warn(traceback.format_exc() if os.environ.get("RBSAMPLE_DEBUG") else explain(error))
            raise SystemExit(session.exit_status() or 1) from None


@contextmanager
def _running_command(session: Session, args: argparse.Namespace, output: IO[bytes] | None) -> Iterator[None]:
    if not args.command:
        yield
        return
    numbers = ORDERS if session._is_live_view else ORDERS + JOB_CONTROL  # a view has the terminal to itself
    tell_guardian = None if session._is_live_view else guardian.fork_if_needed(numbers)

    def start() -> Command:
        try:
            session.command = Command(args.command, not args.no_drop_root, output, session._on_command_end)
        except CommandError as error:
            warn(error)
            raise SystemExit(error.status) from None
        if tell_guardian:
            tell_guardian(session.command.pid)
        return session.command

    with Relay(numbers, session._on_signal).around(start):
        yield


def _suit_process_to_sampling(args: argparse.Namespace) -> None:
    """The library leaves its host as it is, but this process is ours. A COMMAND has started without these."""
    sys.setswitchinterval(_GIL_WAIT_SECONDS)
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    allow_many_files()
    if args.verbose:
        logging.basicConfig(format="rbsample: %(message)s")
        logging.getLogger("rbsample").setLevel(logging.DEBUG)


def allow_many_files() -> None:
    """Each process that is followed takes a descriptor."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _attach(session: Session, options: SamplerOptions) -> Sampler:
    if session.pid is None:
        finder = session.finder = Finder(session.selector, options.force_version)
        finder.open_pids(warn, options.subprocesses)
        finder.look()
        session.has_waited = not finder.found
        return Sampler(finder, replace(options, names_services=True))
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
        show_secrets=args.show_secrets,
        avoid_target_cpus=args.avoid_target_cpus,
        # Idle threads' tags and missing C stacks are read again once a batch.
        long_batches=not (is_live_view or args.tag or args.native or args.native_all),
    )


@contextmanager
def _handling_signals(session: Session) -> Iterator[None]:
    numbers = CLEAN_ENDINGS - {signal.SIGHUP} if session._ignores_hangup else CLEAN_ENDINGS
    if session._args.command:  # the relay has those
        numbers = set()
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
        if title := shown_command([word for word in process.cmdline() if word]).strip()[:_MAX_TITLE_LENGTH]:
            return f"pid {process.pid} ({title})"
    return f"pid {process.pid}"
