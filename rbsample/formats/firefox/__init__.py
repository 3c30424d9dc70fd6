"""The Firefox Profiler's processed format: a track for each thread, with its GC and waits as markers."""

from typing import BinaryIO

from rbsample.formats.firefox.tables import CATEGORIES, SharedTables
from rbsample.formats.firefox.tracks import MARKER_SCHEMAS, tracks
from rbsample.formats.json_stream import write_json
from rbsample.formats.registry import FormatOptions
from rbsample.formats.wording import title_of
from rbsample.profile.model import Profile

# The first version in which threads share their stacks. The profiler upgrades old versions as it loads them.
_PROCESSED_VERSION = 60
_GECKO_VERSION = 32


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    tables = SharedTables(profile.stacks)
    meta = {
        "version": _GECKO_VERSION,
        "preprocessedProfileVersion": _PROCESSED_VERSION,
        "product": title_of(profile, options),
        "importedFrom": "rbsample",
        "interval": profile.header.period_ns / 1e6,
        "startTime": profile.header.start_unix_ns / 1e6,
        "profilingStartTime": 0,
        "profilingEndTime": profile.duration_ns / 1e6,
        "processType": 0,
        "stackwalk": 0,
        "symbolicated": True,
        "symbolicationNotSupported": True,
        "usesOnlyOneStackType": True,
        "sourceCodeIsNotOnSearchfox": True,
        "keepProfileThreadOrder": True,
        "categories": CATEGORIES,
        "markerSchema": MARKER_SCHEMAS,
    }
    threads = tracks(profile, tables, options.mode)
    # The threads come first, because they add to the shared strings.
    write_json({"meta": meta, "libs": [], "threads": threads, "shared": tables.as_json()}, out)
