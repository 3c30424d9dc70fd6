"""Which methods of two profiles are the same, when a deploy lies between them."""

import re
from collections import defaultdict
from collections.abc import Iterable

from rbsample.profile.analysis.names import file_of
from rbsample.profile.analysis.origins import source_of
from rbsample.profile.frames import Frame, Kind

# What differs from one run of a program to the next: addresses, the hash and id in the name of a compiled
# Rails template, and the ids of threads and processes.
_ACCIDENTS = re.compile(r":0x[0-9a-f]{8,}|(?<=_)_[_\d]+_\d+$| \(tid \d+\)(?: #\d+)?$|(?<=^process) \d+")
_RELEASE = re.compile(r".*/(?:releases/[^/]+|current)/")
_EVAL_LINE = re.compile(r":-?\d+\)$")

_Rough = tuple[str, Kind, str, str]  # name, kind, library and the file's own name


def identities(*profiles: Iterable[Frame]) -> dict[Frame, Frame]:
    """For each frame, one that equals that of the same method in the other profiles.

    A method is known by its name, its library and its file's name. Folders count only as far as it takes to
    tell apart the files of any one profile, so it matters not where the app or its gems were installed.
    """
    parts: dict[Frame, tuple[_Rough, tuple[str, ...]]] = {}
    folders_needed: defaultdict[_Rough, int] = defaultdict(int)
    for frames in profiles:
        namesakes = defaultdict(set)
        for frame in frames:
            rough, folders = parts[frame] = _split(frame)
            namesakes[rough].add(folders)
        for rough, paths in namesakes.items():
            while len({path[: folders_needed[rough]] for path in paths}) < len(paths):
                folders_needed[rough] += 1
    found = {}
    for frame, (rough, folders) in parts.items():
        name, kind, library, file = rough
        found[frame] = Frame(name, "/".join((library, file, *folders[: folders_needed[rough]])), kind=kind)
    return found


def _split(frame: Frame) -> tuple[_Rough, tuple[str, ...]]:
    """The rough identity of `frame`, and its folders from the innermost out."""
    name = _ACCIDENTS.sub("", frame.name)
    if frame.kind is not Kind.RUBY:  # a library's file name holds its version
        return (name, frame.kind, "", ""), ()
    source = source_of(path := file_of(frame))
    if source.library:
        path = source.short_path.split("/", 1)[-1]
    elif release := _RELEASE.match(path):
        path = path[release.end() :]
    file, *folders = reversed(_EVAL_LINE.sub("", path).split("/"))
    return (name, frame.kind, source.library, file), tuple(folders)
