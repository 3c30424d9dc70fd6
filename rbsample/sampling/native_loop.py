"""The sampling loop under --native. It only reads: the rest is left to later stages."""

from collections.abc import Callable
from functools import partial

from rbsample.native.capture.event_pool import EventPool
from rbsample.native.catalog import Catalog
from rbsample.native.moment import Moment
from rbsample.profile.model import NATIVE_LOST, Batch, Header, Labels, Process, Thread
from rbsample.ruby.vm import Vm
from rbsample.sampling.clock import Tick
from rbsample.sampling.collector import Collector
from rbsample.sampling.loop import Ending, Loop
from rbsample.sampling.member import Member
from rbsample.sampling.native_reader import NativeReader, Shared
from rbsample.sampling.native_stages import Bookkeeper, Seen, Stages
from rbsample.sampling.options import SamplerOptions


class NativeLoop(Loop):
    def __init__(
        self, root: Member, vm: Vm | None, options: SamplerOptions, emit: Callable[[Batch], None]
    ) -> None:
        events = EventPool(lambda text: self.collector.note(text))
        self._shared = Shared(events, Catalog(), options.native_all, {})
        self._stages = Stages(self._shared.catalog, emit)  # first, or its threads would inherit our priority
        root.make_reader = partial(NativeReader, self._shared)
        super().__init__(root, vm, options, emit)

    def run(self, should_stop: Callable[[], bool]) -> Ending:
        try:
            return super().run(should_stop)
        finally:
            self._shared.events.close()
            try:
                self._stages.finish()
            finally:
                self._shared.catalog.close()

    def new_collector(self, header: Header, origin_ns: int) -> Collector:
        return _Relay(header, origin_ns, self._stages, self._shared.moments)

    def hand_on(self) -> None:
        events = self._shared.events
        readers = [member.reader for member in self.tree.members if isinstance(member.reader, NativeReader)]
        events.keep_only({tid for reader in readers for tid in reader.tids()})
        if events.lost_records:
            self.collector.count(NATIVE_LOST, events.lost_records)
            events.lost_records = 0
        self._stages.add(Bookkeeper.hand_on)
        self._stages.submit()


class _Relay(Collector):
    """Passes what it is told to the collector of the last stage. Its own `stacks` hold Ruby frames alone."""

    def __init__(self, header: Header, origin_ns: int, stages: Stages, moments: dict[int, Moment]) -> None:
        super().__init__(header, origin_ns)
        self._stages = stages
        self._moments = moments
        stages.add(lambda keeper: keeper.begin_profile(header, origin_ns))

    def describe_process(self, key: int, process: Process) -> None:
        self._stages.add(lambda keeper: keeper.collector.describe_process(key, process))

    def describe_thread(self, key: int, thread: Thread) -> None:
        self._stages.add(lambda keeper: keeper.collector.describe_thread(key, thread))

    def note(self, text: str) -> None:
        self._stages.add(lambda keeper: keeper.collector.note(text))

    def count(self, what: str, amount: int = 1) -> None:
        self._stages.add(lambda keeper: keeper.collector.count(what, amount))

    def see(self, thread: int, stack: int, status: int, labels: Labels) -> None:
        frames = self._moments.pop(thread, None) or self.stacks.frames_of(stack)
        self._stages.add_sample(Seen(thread, frames, status, labels))

    def forget(self, thread: int) -> None:
        self._stages.add(lambda keeper: keeper.forget(thread))

    def see_last_ran(self, process: int, thread: int | None) -> None:
        self._stages.add(lambda keeper: keeper.collector.see_last_ran(process, thread))

    def tick(self, tick: Tick, times: int = 1) -> None:
        self._stages.add(lambda keeper: keeper.collector.tick(tick, times))
        self._stages.submit_if_due()
