"""Sampling on a thread of its own, so that writing and drawing never delay a tick."""

import gc
import queue
import resource
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress

from rbsample.errors import AttachError
from rbsample.profile.model import Batch
from rbsample.ruby.attach.discovery import LayoutRefused, NotRuby, Progress
from rbsample.ruby.vm import Vm
from rbsample.sampling.attaching import attach_patiently
from rbsample.sampling.loop import Ending, Loop
from rbsample.sampling.member import Member
from rbsample.sampling.options import SamplerOptions
from rbsample.target.process import LiveProcess

__all__ = ["Ending", "Sampler", "SamplerOptions"]

_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000  # Python's own GC would go over our caches for nothing
_GIL_WAIT_SECONDS = 0.0005  # how long another thread may keep a tick waiting


class Sampler:
    """Attaches when made, and samples between entering and leaving. Batches come twice a second."""

    def __init__(self, pid: int, options: SamplerOptions, progress: Progress = lambda _: None) -> None:
        self.finished = False
        self.ending: Ending | None = None
        self._options = options
        self._batches: queue.SimpleQueue[Batch | BaseException | None] = queue.SimpleQueue()
        self._should_stop = False
        self._thread = threading.Thread(target=self._sample, name="rbsample", daemon=True)
        self._switch_interval = sys.getswitchinterval()
        self._gc_thresholds = gc.get_threshold()
        self._vm: Vm | None = None
        self._loop = _native_loop() if options.native else Loop
        self.process = LiveProcess(pid)
        if not options.await_ruby:
            try:
                self._vm = attach_patiently(self.process, options.force_version, progress)
            except BaseException as error:
                if not (options.subprocesses and isinstance(error, NotRuby)):
                    self.process.close()
                    raise

    def __enter__(self) -> "Sampler":
        sys.setswitchinterval(_GIL_WAIT_SECONDS)
        if self._options.subprocesses:  # each process takes a few descriptors
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            with suppress(ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._thread.join()
        sys.setswitchinterval(self._switch_interval)
        gc.set_threshold(*self._gc_thresholds)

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

    def _sample(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        outcome: BaseException | None = None
        try:
            root = Member(self.process, self._options)
            loop = self._loop(root, self._vm, self._options, self._batches.put)
            self.ending = loop.run(lambda: self._should_stop)
            if self._vm is None and not loop.tree.has_seen_ruby:
                outcome = self._never_ruby(root)
        except BaseException as error:
            outcome = error
        self._batches.put(outcome)

    def _never_ruby(self, root: Member) -> AttachError:
        refusal = root.refusal
        if refusal and not isinstance(refusal, NotRuby):
            return refusal if not isinstance(refusal, LayoutRefused) or root.is_refused else _too_brief()
        if self._options.subprocesses:
            return AttachError(f"No Ruby was seen in process {self.process.pid} or in any that it started.")
        return AttachError(
            "The command was never seen running Ruby.",
            "If it starts Ruby as a child process, add -s/--subprocesses. "
            "A Ruby that ends at once can't be sampled.",
        )


def _native_loop() -> type[Loop]:
    from rbsample.native.machines import require_supported
    from rbsample.sampling.native_loop import NativeLoop

    require_supported()
    return NativeLoop


def _too_brief() -> AttachError:
    return AttachError("The Ruby ended before it could be sampled.")
