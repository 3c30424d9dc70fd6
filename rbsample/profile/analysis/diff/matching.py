"""Finds the same method in two profiles, though the code has moved or been edited between them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product

from rbsample.profile.analysis.names import file_of, names_its_place
from rbsample.profile.analysis.origins import source_of
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.model import Profile
from rbsample.profile.operations import OPERATION_TAG, TEST

# What differs from one run of a program to the next: addresses, the hash and id in the name of a compiled
# Rails template, and the ids of threads and processes.
_ACCIDENTS = re.compile(r":0x[0-9a-f]{8,}|(?<=_)_[_\d]+_\d+$| \(tid \d+\)(?: #\d+)?$|(?<=^process) \d+")
_RELEASE = re.compile(r".*/(?:releases/[^/]+|current)/")
_EVAL_LINE = re.compile(r":-?\d+\)$")

# A match is worth 1, and more for each sign that the two are the same code.
_SAME_CALLS, _SAME_TEST, _OTHER_TEST, _SHIFT_COST = 2.0, 4.0, -0.5, 0.9
_MOST_PAIRS = 250_000  # of one file; beyond that, namesakes are matched by line alone

_Rough = tuple[str, Kind, str, str]  # name, kind, library and the file's own name


@dataclass
class _Definition:
    """A method or block of one profile, and what was seen of it."""

    identity: Frame
    line: int
    frames: list[Frame] = field(default_factory=list)
    calls: set[tuple[int, str]] = field(default_factory=set)  # lines from its first, and what they called
    tests: set[str] = field(default_factory=set)


def match_methods(before: Profile, after: Profile) -> tuple[dict[Frame, Frame], dict[Frame, Frame]]:
    """For each frame of each profile, a key that the same method or block has in both."""
    identity = identities(before.stacks.frames, after.stacks.frames)
    sides = _definitions(before, identity), _definitions(after, identity)
    keys = tuple({frame: identity[frame] for frame in side.stacks.frames} for side in (before, after))
    for path in sides[0].keys() | sides[1].keys():
        old, new = (side.get(path, []) for side in sides)
        ambiguous = _ambiguous(old, new)
        if not ambiguous:
            continue
        partners = dict(_align(old, new))
        for side, definitions in enumerate((old, new)):
            for index, each in enumerate(definitions):
                if each.identity in ambiguous:
                    number = index if side else partners.get(index, -1 - index)
                    keys[side].update(dict.fromkeys(each.frames, each.identity._replace(line=number)))
    return keys[0], keys[1]


def _definitions(profile: Profile, identity: dict[Frame, Frame]) -> dict[str, list[_Definition]]:
    """By file, in the order of their lines."""
    stacks = profile.stacks
    found: dict[tuple[Frame, int], _Definition] = {}
    of_frame = []
    for frame in stacks.frames:
        key = identity[frame], frame.first_line
        of_frame.append(found.get(key) or found.setdefault(key, _Definition(*key)))
        of_frame[-1].frames.append(frame)
    callers = map(stacks.leaves.__getitem__, stacks.parents)
    for caller, callee, has_caller in set(
        zip(callers, stacks.leaves, map(bool, stacks.parents), strict=True)
    ):
        if has_caller:
            site = stacks.frames[caller]
            of_frame[caller].calls.add((site.line - site.first_line, of_frame[callee].identity.name))
    if tests := {each.name for each in profile.operations.values() if each.kind == TEST}:
        seen = set()
        for stack, labels in set(zip(profile.runs.stacks, profile.runs.labels, strict=True)):
            test = dict(profile.labels[labels]).get(OPERATION_TAG, "")
            while stack and test in tests and (stack, test) not in seen:
                seen.add((stack, test))
                of_frame[stacks.leaves[stack]].tests.add(test)
                stack = stacks.parents[stack]
    by_file = defaultdict(list)
    for each in sorted(found.values(), key=lambda each: (each.line, each.identity.name)):
        by_file[each.identity.path].append(each)
    return by_file


def _ambiguous(old: list[_Definition], new: list[_Definition]) -> set[Frame]:
    """The identities of one file that only a line tells apart, if both profiles know the lines."""
    found, without_lines = set(), set()
    for side in (old, new):
        seen = set()
        for each in side:
            if each.identity in seen or each.identity.name.startswith("block "):
                found.add(each.identity)
            if not each.line or each.frames[0].kind is Kind.NATIVE:
                without_lines.add(each.identity)
            seen.add(each.identity)
    return found - without_lines


def _align(old: list[_Definition], new: list[_Definition]) -> list[tuple[int, int]]:
    """Pairs of indexes, in order. An edit moves all later lines alike, so each change of shift has a cost."""
    if len(old) * len(new) > _MOST_PAIRS:
        places = {(each.identity, each.line): index for index, each in enumerate(new)}
        found = ((index, places.get((each.identity, each.line))) for index, each in enumerate(old))
        return [(index, partner) for index, partner in found if partner is not None]
    # A chain is its score and the number of its last link; a link is a pair and the link before.
    links: list[tuple[int, int, int]] = []
    empty = 0.0, -1
    best = [[empty] * (len(new) + 1) for _ in range(len(old) + 1)]  # by how many of each have been passed
    best_by_shift = {0: empty}
    for (i, a), (j, b) in product(enumerate(old), enumerate(new)):
        chain = max(best[i][j + 1], best[i + 1][j])
        if a.identity == b.identity:
            shift, (score, link) = b.line - a.line, best[i][j]
            score, link = max((score - _SHIFT_COST, link), best_by_shift.get(shift, (-1.0, -1)))
            longer = score + _likeness(a, b), len(links)
            links.append((i, j, link))
            best_by_shift[shift] = max(longer, best_by_shift.get(shift, longer))
            chain = max(chain, longer)
        best[i + 1][j + 1] = chain
    pairs, link = [], best[-1][-1][1]
    while link >= 0:
        i, j, link = links[link]
        pairs.append((i, j))
    return pairs


def _likeness(a: _Definition, b: _Definition) -> float:
    score = 1 + _SAME_CALLS * len(a.calls & b.calls) / (len(a.calls | b.calls) or 1)
    if a.tests and b.tests:
        return score + _SAME_TEST if a.tests & b.tests else 1 + _OTHER_TEST
    return score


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
    if names_its_place(frame):  # a line that --blame added is known by what it was in
        name = name.partition(", in ")[2]
    elif frame.kind is not Kind.RUBY:  # a library's file name holds its version
        return (name, frame.kind, "", ""), ()
    source = source_of(path := file_of(frame))
    if source.library:
        path = source.short_path.split("/", 1)[-1]
    elif release := _RELEASE.match(path):
        path = path[release.end() :]
    file, *folders = reversed(_EVAL_LINE.sub("", path).split("/"))
    return (name, frame.kind, source.library, file), tuple(folders)
