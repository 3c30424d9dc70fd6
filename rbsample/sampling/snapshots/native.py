"""The C frames of a snapshot. They take a tick, which copies each thread's two stacks together."""

import time
from collections.abc import Sequence
from contextlib import closing

from rbsample.native.sampler import NativeSampler
from rbsample.native.symbolize.symbolizer import Symbolizer
from rbsample.profile.samples import ON_CPU, state_of
from rbsample.profile.snapshot import ThreadSnapshot
from rbsample.ruby.attach.discovery import Progress
from rbsample.ruby.vm import Vm
from rbsample.sampling.source import Sample, Settings, open_source
from rbsample.target.memory import TargetGone

_ROUNDS = 50
_RETRY_NS = 5_000_000  # between tries at the C stack of a thread, which may be queued for a CPU


def add_native_frames(vm: Vm, threads: Sequence[ThreadSnapshot], keep_all: bool, progress: Progress) -> None:
    with (
        closing(NativeSampler(keep_all, _RETRY_NS, progress)) as native,
        closing(Symbolizer(native.catalog, progress)) as symbolizer,
        closing(open_source(Settings(period_ns=1, start_ns=0, native=native))) as source,
    ):
        source.add_process(1, vm)
        latest: dict[int, Sample] = {}  # by address
        for _ in range(_ROUNDS):  # until no C stack has been missed, or has had no room
            source.tick()
            for sample in (sample for ticked in source.take() for sample in ticked.samples):
                if sample.mixed:
                    sample.mixed.frames()
                    latest[source.threads[sample.thread].address] = sample
            if source.ended:
                raise TargetGone
            if latest and not source.retry_captures():
                break
            time.sleep(_RETRY_NS / 1e9)
        for thread in threads:
            if (found := latest.get(thread.address)) and found.mixed:
                thread.frames = [each for frame in found.mixed.frames() for each in symbolizer.expand(frame)]
                thread.state, thread.is_on_cpu = state_of(found.flags), bool(found.flags & ON_CPU)
