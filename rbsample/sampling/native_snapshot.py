"""Native frames for a snapshot, which has no ticks to keep and so does each stage in turn."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from rbsample.native.capture.event_pool import EventPool
from rbsample.native.catalog import Catalog
from rbsample.native.machines import require_supported
from rbsample.native.symbolize.namer import Namer
from rbsample.profile.frames import Frame
from rbsample.ruby.attach.discovery import Progress
from rbsample.ruby.vm import Vm
from rbsample.sampling.native_reader import NativeReader, Shared
from rbsample.sampling.reader import ProcessReader
from rbsample.sampling.seat import Seat
from rbsample.sampling.sighting import Sighting
from rbsample.target.tasks import Tasks


@contextmanager
def native_reading(
    vm: Vm, tasks: Tasks, seat: Seat, tags: Sequence[str], keep_all: bool, tell: Progress
) -> Iterator[ProcessReader]:
    require_supported()
    with (
        closing(EventPool(tell)) as events,
        closing(Catalog()) as catalog,
        closing(Namer(catalog, tell)) as namer,
    ):
        shared = Shared(events, catalog, keep_all, {})

        class Reader(NativeReader):
            def frames_of(self, sighting: Sighting) -> list[Frame]:
                seat.leave()
                moment = shared.moments.get(sighting.key)
                frames = moment.frames() if moment else super().frames_of(sighting)
                return [each for frame in frames for each in namer.expand(frame)]

        seat.ask_for_prompt_wakes()
        yield Reader(shared, vm, tasks, seat, tags)
