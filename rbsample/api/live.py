"""Reading a running process."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace

from rbsample.api.recording import Recording, mode_named, samples_of
from rbsample.api.values import Sample, Thread, public_frame
from rbsample.errors import UsageError
from rbsample.operations.details import Details
from rbsample.output.sources import LiveFiles
from rbsample.profile.analysis.operations.tagging import OperationTagger, tag_operations
from rbsample.profile.model import Batch, Profile
from rbsample.profile.samples import Runs
from rbsample.sampling import sampler
from rbsample.sampling.options import MAX_RATE, MIN_RATE
from rbsample.sampling.snapshots.process import snapshot_process


class Sampler:
    """Samples a process from a thread of its own, inside a `with` block. It comes from `attach`."""

    def __init__(self, _pid: int, _options: sampler.SamplerOptions) -> None:
        self._sampler = sampler.Sampler(_pid, _options)
        self._shows_secrets = _options.show_secrets
        self._running = ExitStack()
        self._has_started = False
        self._profile = Profile()
        self._tagger = OperationTagger()
        self._files = LiveFiles()
        self._files.hold(_pid)

    def __enter__(self) -> "Sampler":
        if self._has_started:
            raise UsageError("this sampler has been used", "Call attach() again.")
        self._running.enter_context(self._sampler)
        self._has_started = True
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def samples(self, mode: str = "active") -> Iterator[Sample]:
        """Samples as they come, up to a second late, until sampling ends. They are not kept."""
        wanted = mode_named(mode)
        for batch in map(self._tagger.tag, self._batches()):
            self._profile.add(replace(batch, runs=Runs(), gc=[], servers=[], operations={}, spans=[]))
            yield from samples_of(self._profile, batch.runs, wanted)

    def record(self) -> Recording:
        """Wait until sampling ends, and give all that `samples` has not taken."""
        for batch in tag_operations(self._batches(), self._tagger):
            self._profile.add(batch)
        return Recording(self._profile, self._files, self._shows_secrets)

    def stop(self) -> None:
        """End sampling, from any thread or a signal handler. What was sampled can still be read."""
        self._sampler.stop()

    def _batches(self) -> Iterator[Batch]:
        if not self._has_started:
            raise UsageError("sampling has not started", "Write: with rbsample.attach(pid) as sampler:")
        return map(self._hold_files, self._sampler)

    def _hold_files(self, batch: Batch) -> Batch:
        for process in batch.processes.values():
            self._files.hold(process.pid)
        return batch


def attach(
    pid: int,
    *,
    rate: float = 99,
    duration: float | None = None,
    subprocesses: bool = False,
    tags: Iterable[str] = (),
    native: bool = False,
    force_version: str | None = None,
    operations: bool = True,
    avoid_target_cpus: bool = False,
    show_secrets: bool = False,
) -> Sampler:
    """Find the Ruby in process `pid`. The options are those of `rbsample record`.

    Sampling begins with the `with` block. It ends with the block, `duration`, `stop` or the process.
    """
    if not MIN_RATE <= rate <= MAX_RATE:
        raise UsageError(f"the rate must be from {MIN_RATE:g} to {MAX_RATE:g}, not {rate}")
    if duration is not None and not 0 < duration < float("inf"):
        raise UsageError(f"the duration must be a positive number of seconds, not {duration}")
    options = sampler.SamplerOptions(
        rate=rate,
        duration=duration,
        subprocesses=subprocesses,
        tags=(tags,) if isinstance(tags, str) else tuple(tags),
        force_version=force_version,
        native=native,
        operations=operations,
        avoid_target_cpus=avoid_target_cpus,
        show_secrets=show_secrets,
    )
    return Sampler(pid, options)


def snapshot(
    pid: int, *, force_version: str | None = None, operations: bool = True, show_secrets: bool = False
) -> list[Thread]:
    """What each thread of process `pid` is doing now: the main thread first, and parked fibers last."""
    taken = snapshot_process(pid, force_version, details=Details(operations, show_secrets=show_secrets))
    deadlocked = {number for cycle in taken.deadlocks() for number in cycle}
    return [
        Thread(
            pid=pid,
            tid=thread.tid,
            name=thread.name,
            fiber=thread.number if thread.fiber_of else 0,
            state=thread.state_name,
            frames=tuple(map(public_frame, reversed(thread.frames))),
            operation=thread.operation.name if thread.operation else "",
            query=thread.query,
            call=thread.call,
            in_transaction=any(each.in_transaction for each in thread.connections),
            local_ports=tuple(each.local_port for each in thread.connections if each.local_port),
            waits_on=thread.waits_on,
            operation_seconds=thread.operation.seconds if thread.operation else None,
            waits_for=tuple(number - 1 for number in thread.waits_for),
            deadlocked=thread.number in deadlocked,
        )
        for thread in taken.threads_and_fibers
    ]
