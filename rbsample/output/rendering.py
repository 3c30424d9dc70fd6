"""From a raw recording to what the user asked for. All of it can be pickled, to run in another process."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rbsample.formats.registry import FORMATS, Format, FormatOptions
from rbsample.output import pyroscope
from rbsample.output.files import replacing
from rbsample.output.sources import LiveFiles, add_sources
from rbsample.profile.analysis.runs import kept
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.io.loading import load
from rbsample.profile.model import Process, Profile, Thread

_PART_SPACING_NS = 1_000_000  # Pyroscope takes profiles of one series and one time for replicas


@dataclass(frozen=True)
class Rendering:
    format: Format
    options: FormatOptions
    selection: Selection

    def write(self, raw: int, path: str, files: LiveFiles | None = None) -> bool:
        """Write the recording that is open as descriptor `raw` to `path`. False if it shows no sample."""
        profile = _load(raw, self.format.selection(self.selection), self.format.needs_times)
        if self.format.needs_sources:
            add_sources(profile, files or LiveFiles())
        with replacing(path) as out:
            self.format.write(profile, out, self.options)
        return any(self.selection.mode.mask(profile.runs))

    def payloads(self, raw: int) -> list[pyroscope.Payload]:
        """The recording as pprof, in as many parts as the server's limits call for."""
        profile = _load(raw, self.selection, keep_times=False)
        # The server makes a series of each set of labels, and pids and threads would use up its 5,000.
        profile.processes, profile.threads = {0: Process(0)}, dict.fromkeys(profile.threads, Thread(0))
        start = profile.header.start_unix_ns
        return [pyroscope.Payload(part, start, start + profile.duration_ns) for part in self._parts(profile)]

    def _parts(self, profile: Profile) -> Iterator[bytes]:
        pending = [profile.runs] if profile.runs else []
        header = profile.header
        while pending:
            runs = pending.pop()
            if len(runs) <= pyroscope.MAX_SAMPLES:
                out = io.BytesIO()
                FORMATS["pprof"].write(replace(profile, header=header, runs=runs), out, self.options)
                if len(runs) == 1 or _unzipped_size(out.getvalue()) <= pyroscope.MAX_UNCOMPRESSED_BYTES:
                    yield out.getvalue()
                    header = header._replace(start_unix_ns=header.start_unix_ns + _PART_SPACING_NS)
                    continue
            pending += [kept(runs, [at % 2 == half for at in range(len(runs))]) for half in (0, 1)]


def _load(raw: int, selection: Selection, keep_times: bool) -> Profile:
    # Not by its name, which may lead elsewhere by now. Opening it anew gives an offset of our own.
    return load([f"/proc/self/fd/{raw}"], selection, keep_times)


def _unzipped_size(gzipped: bytes) -> int:
    return int.from_bytes(gzipped[-4:], "little")
