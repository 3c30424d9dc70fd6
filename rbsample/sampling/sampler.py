"""Sampling on a thread of its own, so that writing and drawing never delay a tick."""

import queue
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from rbsample.errors import AttachError, NoRubySeen
from rbsample.profile.model import Batch
from rbsample.ruby.attach.discovery import LayoutRefused, NotRuby, Progress, RubyExiting
from rbsample.ruby.vm import Vm
from rbsample.sampling.host.finder import Finder
from rbsample.sampling.loop import Ending, Loop
from rbsample.sampling.options import SamplerOptions
from rbsample.sampling.processes.attaching import attach_patiently
from rbsample.target.process import LiveProcess

__all__ = ["Ending", "Sampler", "SamplerOptions"]


class Cost(NamedTuple):
    elapsed_ns: int = 0
    cpu_ns: int = 0  # of our whole process
    held_ns: int = 0  # the target's CPUs, at a raised priority
    longest_hold_ns: int = 0


class Sampler:
    """Attaches when made, and samples between entering and leaving. Batches come once or twice a second."""

    def __init__(
        self, target: int | Finder, options: SamplerOptions, progress: Progress = lambda _: None
    ) -> None:
        """`target` is a pid, or a finder that has had its first look."""
        self.finished = False
        self.ending: Ending | None = None
        self.cost = Cost()  # once it has finished
        self.process: LiveProcess | None = None  # a command that starts a daemon may be gone already
        self._target = target
        self._options = options
        self._batches: queue.SimpleQueue[Batch | BaseException | None] = queue.SimpleQueue()
        self._should_stop = False
        self._thread = threading.Thread(target=self._sample, name="rbsample", daemon=True)
        self._vm: Vm | None = None
        self._loop: Loop | None = None
        if options.native:
            from rbsample.native.sampler import require_supported

            require_supported()
        if isinstance(target, Finder):
            return
        try:
            self.process = LiveProcess(target)
            if not options.await_ruby:
                self._vm = attach_patiently(self.process, options.force_version, progress)
        except BaseException as error:
            may_go_on = options.subprocesses and isinstance(error, NotRuby)
            if not (
                may_go_on
                or (options.follow_daemons and options.await_ruby and isinstance(error, AttachError))
            ):
                if self.process:
                    self.process.close()
                raise

    def __enter__(self) -> "Sampler":
        if isinstance(self._target, Finder):
            self._target.start()  # not from the sampling thread, whose priority and CPUs it would inherit
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._thread.join()
        if isinstance(self._target, Finder):
            self._target.close()

    def __iter__(self) -> Iterator[Batch]:
        while (batch := self.next_batch()) is not None:
            yield batch

    def next_batch(self, timeout: float | None = None) -> Batch | None:
        """None after `timeout`, and once `finished`."""
        try:
            item = None if self.finished else self._batches.get(timeout=timeout)
        except queue.Empty:
            return None
        self.finished = not isinstance(item, Batch)
        if isinstance(item, BaseException):
            raise item
        return item

    def stop(self) -> None:
        """Safe in a signal handler. The batches that remain still come."""
        self._should_stop = True
        if self._loop:
            self._loop.source.interrupt()

    def end_period(self) -> None:
        """Under `rotate`: begins the next one early."""
        if self._loop:
            self._loop.end_period()

    def _sample(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        outcome: BaseException | None = None
        started_ns, cpu_ns = time.monotonic_ns(), time.process_time_ns()
        try:
            with closing(Loop(self.process, self._vm, self._options, self._batches.put)) as loop:
                self._loop = loop
                loop.tree.finder = self._target if isinstance(self._target, Finder) else None
                self.ending = loop.run(lambda: self._should_stop)
            held = loop.counters["held_ns"], loop.counters["longest_hold_ns"]
            self.cost = Cost(time.monotonic_ns() - started_ns, time.process_time_ns() - cpu_ns, *held)
            if not loop.tree.has_seen_ruby:
                outcome = self._never_ruby(loop)
        except BaseException as error:
            outcome = error
        self._batches.put(outcome)

    def _never_ruby(self, loop: Loop) -> AttachError:
        if isinstance(finder := self._target, Finder):
            none = NoRubySeen(f"No Ruby was chosen by {finder.selector}.", "`rbsample ps` lists the Rubies.")
            return next(iter(finder.left_out.copy().values()), none)
        attacher = loop.tree.root.attacher if loop.tree.root else None
        if attacher and (refusal := attacher.refusal) and not isinstance(refusal, NotRuby):
            if isinstance(refusal, LayoutRefused | RubyExiting) and not attacher.is_refused:
                return NoRubySeen("The Ruby ended before it could be sampled.")
            return refusal
        if self._options.subprocesses:
            return NoRubySeen(f"No Ruby was seen in process {self._target} or in any that it started.")
        return NoRubySeen(
            "The command was never seen running Ruby.",
            "If it starts Ruby as a child process, add -s/--subprocesses. "
            "A Ruby that ends at once can't be sampled.",
        )
