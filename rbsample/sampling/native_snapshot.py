"""A snapshot with native frames."""

from collections.abc import Sequence
from contextlib import closing

from rbsample.native.catalog import Catalog
from rbsample.native.event_pool import EventPool
from rbsample.native.machines import require_supported
from rbsample.native.namer import Namer
from rbsample.ruby.attach import Progress
from rbsample.ruby.vm import Vm
from rbsample.sampling.native_reader import NativeReader, Shared
from rbsample.sampling.seat import Seat
from rbsample.sampling.snapshot import Snapshot, take_snapshot
from rbsample.target.tasks import Tasks
