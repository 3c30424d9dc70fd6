"""From a raw recording to what the user asked for. All of it can be pickled, to run in another process."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rbsample.formats.advice import advice_on
from rbsample.formats.registry import FORMATS, Format, FormatOptions
from rbsample.output import pyroscope
from rbsample.output.files import OnStall, replacing
from rbsample.output.sources import LiveFiles, add_sources
from rbsample.profile.analysis.runs import kept
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.frames import FRAMES_CUT
from rbsample.profile.io.loading import load
from rbsample.profile.model import Labels, Process, Profile, Thread
from rbsample.profile.modes import Mode
from rbsample.profile.operations import SAMPLED_TAGS
from rbsample.profile.samples import Runs

_PART_SPACING_NS = 1_000_000  # Pyroscope takes profiles of one series and one time for replicas


class Outcome(NamedTuple):
    shows_samples: bool = True
    advice: Sequence[str] = ()


@dataclass(frozen=True)
class Rendering:
    format: Format
    options: FormatOptions
    selection: Selection
    tags: tuple[str, ...] = ()  # that the user asked for
    shows_secrets: bool = False  # then its files are for their owner only
    host: str = ""  # if given, each service is uploaded by itself, labelled with where it runs

    def write(
        self, raw: int, path: str, files: LiveFiles | None = None, on_stall: OnStall | None = None
    ) -> Outcome:
        """Write the recording that is open as descriptor `raw` to `path`."""
        profile = _load(raw, self.format.selection(self.selection), self.format.needs_times)
        if self.format.needs_sources and self.options.source:
            add_sources(profile, files or LiveFiles())
        with replacing(path, on_stall, private=self.shows_secrets) as out:
            self.format.write(profile, out, self.options)
        mode = self.selection.mode
        shows_every_thread = mode is Mode.ACTIVE and self.format.needs_whole_stacks
        return Outcome(
            any(mode.mask(profile.runs)), advice_on(profile, Mode.WALL if shows_every_thread else mode)
        )

    def payloads(self, raw: int) -> list[pyroscope.Payload]:
        """The recording as pprof, in as many parts as the server's limits call for."""
        profile = _load(raw, self.selection, keep_times=False)
        # The server makes a series of each set of labels. Pids, threads or queries would use up its 5,000.
        unwanted = set(SAMPLED_TAGS).difference(self.tags)
        profile.labels = [tuple(tag for tag in tags if tag[0] not in unwanted) for tags in profile.labels]
        series = {key: self._series_of(profile.processes[it.process]) for key, it in profile.threads.items()}
        profile.processes, profile.threads = {0: Process(0)}, dict.fromkeys(profile.threads, Thread(0))
        _cut_deep_stacks(profile)
        runs_of: defaultdict[tuple[str, Labels], Runs] = defaultdict(Runs)
        for run in profile.runs:
            runs_of[series[run.thread]].append(run)
        return [
            part._replace(service=service, labels=labels)
            for (service, labels), runs in runs_of.items()
            for part in self._parts(replace(profile, runs=runs))
        ]

    def _series_of(self, process: Process) -> tuple[str, Labels]:
        if not self.host:
            return "", ()
        labels = {
            "host": self.host,
            "container": process.container,
            "pod": process.pod,
            "ruby_version": process.ruby_version,
        }
        return process.service, tuple((key, value) for key, value in labels.items() if value)

    def _parts(self, profile: Profile) -> Iterator[pyroscope.Payload]:
        pending = [profile.runs] if profile.runs else []
        header = profile.header
        start = header.start_unix_ns
        while pending:
            runs = pending.pop()
            if len(runs) <= pyroscope.MAX_SAMPLES:
                out = io.BytesIO()
                FORMATS["pprof"].write(replace(profile, header=header, runs=runs), out, self.options)
                part = pyroscope.Payload(out.getvalue(), start, start + profile.duration_ns)
                if len(runs) == 1 or part.uncompressed_size <= pyroscope.MAX_BYTES:
                    yield part
                    header = header._replace(start_unix_ns=header.start_unix_ns + _PART_SPACING_NS)
                    continue
            pending += [kept(runs, [at % 2 == half for at in range(len(runs))]) for half in (0, 1)]


def _cut_deep_stacks(profile: Profile) -> None:
    """In the middle, and marked. The server would cut the top, and so give the time to the wrong method."""
    stacks, runs = profile.stacks, profile.runs
    depths = [0]
    for parent in stacks.parents[1:]:
        depths.append(depths[parent] + 1)
    half = pyroscope.MAX_DEPTH // 2
    for at, stack in enumerate(runs.stacks):
        if depths[stack] > pyroscope.MAX_DEPTH:
            frames = stacks.frames_of(stack)
            runs.stacks[at] = stacks.intern([*frames[: half - 1], FRAMES_CUT, *frames[-half:]])


def _load(raw: int, selection: Selection, keep_times: bool) -> Profile:
    # Not by its name, which may lead elsewhere by now. Opening it anew gives an offset of our own.
    return load([f"/proc/self/fd/{raw}"], selection, keep_times)
