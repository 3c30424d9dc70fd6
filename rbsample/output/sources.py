"""Source code for the formats that show it, each file read with the rights of a process that ran it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import closing, suppress

from rbsample.errors import AttachError
from rbsample.privacy.source import masked_lines
from rbsample.profile.model import Process, Profile
from rbsample.target.files import TargetFiles, read_sources
from rbsample.target.process import LiveProcess

FilesOf = Callable[[Process], TargetFiles | None]

_MAX_HELD = 64  # each keeps two descriptors open
_SOURCE_NAME = re.compile(
    r"(\.(rb|rake|ru|gemspec|thor|erb|haml|slim|j?builder|[ch](c|h|pp|xx)?|inc|rs|go|zig|S)|/[A-Z][a-z]+file)$"
)


def add_sources(profile: Profile, files_of: FilesOf) -> None:
    """Fill `profile.sources`. A path can be anything, so it is opened only as the process that gave it."""
    views = {key: files_of(process) for key, process in profile.processes.items()}
    weights: defaultdict[TargetFiles, Counter[int]] = defaultdict(Counter)
    runs = profile.runs
    for thread, stack, duration in zip(runs.threads, runs.stacks, runs.durations, strict=True):
        if files := views[profile.threads[thread].process]:
            weights[files][stack] += duration
    for files, stacks in weights.items():
        paths = _paths(profile, (stack for stack, _ in stacks.most_common()))
        found = read_sources((path for path in paths if path not in profile.sources), files)
        for path, lines in found.items():
            if _is_source(path, lines):
                profile.sources[path] = list(masked_lines(lines))


def _is_source(path: str, lines: list[str]) -> bool:
    """A recording from elsewhere may claim that root ran /etc/shadow."""
    return bool(_SOURCE_NAME.search(f"/{path}") or re.match("#!.*ruby", lines[0]))


def _paths(profile: Profile, tops: Iterable[int]) -> list[str]:
    frames, parents, leaves = profile.stacks.frames, profile.stacks.parents, profile.stacks.leaves
    seen = {0}
    paths: dict[str, None] = {}
    for stack in tops:
        while stack not in seen:
            seen.add(stack)
            paths[frames[leaves[stack]].path] = None
            stack = parents[stack]
    return [path for path in paths if path]


class RecordedFiles:
    """For a recording: this machine's files, as the user that each process ran as may read them."""

    def __init__(self) -> None:
        self._views: dict[tuple[int, int], TargetFiles] = {}

    def __call__(self, process: Process) -> TargetFiles | None:
        user = process.uid, process.gid
        if user not in self._views and min(user) >= 0 and len(self._views) < _MAX_HELD:
            self._views[user] = TargetFiles("/", *user)
        return self._views.get(user)


class LiveFiles:
    """While recording: the files as each process sees them, even in a container and after its exit."""

    def __init__(self) -> None:
        self._views: dict[tuple[int, int, int], TargetFiles] = {}

    def hold(self, pid: int) -> None:
        """Take hold of its view now, while it lives."""
        if len(self._views) < _MAX_HELD:
            with suppress(AttachError), closing(LiveProcess(pid)) as process:
                self._views[pid, process.uid, process.gid] = process.files

    def __call__(self, process: Process) -> TargetFiles | None:
        key = process.pid, process.uid, process.gid
        if key not in self._views:
            self.hold(process.pid)
        return self._views.get(key)
