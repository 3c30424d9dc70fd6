"""One stack from a Ruby stack and a C stack."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from rbsample.native.capture import Timing
from rbsample.native.interpreter import Role
from rbsample.native.pairing import Level, RubyFrame, pair
from rbsample.native.unwinder import NativeStack
from rbsample.profile.frames import Frame, Kind

GAP = Frame("(native frames not verified)", kind=Kind.MARKER)
CUT = Frame("(native frames cut)", kind=Kind.MARKER)
NOT_CAPTURED = Frame("(native frames not captured)", kind=Kind.MARKER)
IN_KERNEL = Frame("(in the kernel)", kind=Kind.MARKER)


def shown(frames: Iterable[RubyFrame]) -> list[Frame]:
    return [each.frame for each in frames if each.frame]


def merge(
    ruby: Sequence[RubyFrame], native: NativeStack, roles: list[Role], timing: Timing, keep_all: bool
) -> list[Frame]:
    """Outermost first. `keep_all` keeps the interpreter's frames as well."""
    if not native.sites:
        return [*shown(ruby), CUT]
    levels, paired = pair(ruby, native, roles, timing)
    merger = _Merger(native, roles, keep_all)
    for level in levels[: paired.start]:
        merger.add_ruby(level)
    for depth in paired:
        level, is_innermost = levels[depth], depth == len(levels) - 1
        if depth > paired.start or native.is_whole:
            merger.add(level, is_innermost, is_root=depth == 0)
        elif depth == 0 and not level.methods and not is_innermost and not keep_all:
            merger.add_ruby(level)  # what is cut off would have given way
        else:
            merger.add_cut(level, is_innermost)
    if paired.stop < len(levels):
        merger.add_unverified(levels[paired.stop :])
    return merger.frames


class _Merger:
    def __init__(self, native: NativeStack, roles: list[Role], keep_all: bool) -> None:
        self.frames: list[Frame] = []
        self._sites = native.sites
        self._roles = roles
        self._keep_all = keep_all

    def add_ruby(self, level: Level) -> None:
        self.frames += shown(level.code)
        self.frames += shown(level.methods)

    def add_unverified(self, levels: list[Level]) -> None:
        """The mark goes where native frames would begin: under the first C method, or at the end."""
        frames = [frame for level in levels for frame in shown((*level.code, *level.methods))]
        place = next((n + 1 for n, frame in enumerate(frames) if frame.kind is Kind.C_METHOD), len(frames))
        self.frames += [*frames[:place], GAP, *frames[place:]]

    def add_cut(self, level: Level, is_innermost: bool) -> None:
        """The level in which unwinding ended. Its outer native frames are missing."""
        if level.engine is not None:
            self.frames.append(CUT)
            self.add(level, is_innermost, is_root=False)
            return
        self.add_ruby(level)
        self.frames.append(CUT)
        start, end = level.natives.start, level.natives.stop
        methods = [method for method in level.methods if method.function]
        if len(methods) > 1:  # only what is surely past the call of the last
            calls = [index + 1 for index in level.natives if self._roles[index] <= Role.DISPATCH]
            start = self._find(methods[-1], start + 1, end) or max(calls, default=start)
        self._add_natives(start, end, is_innermost, is_called=True)

    def add(self, level: Level, is_innermost: bool, is_root: bool) -> None:
        start, end = level.natives.start, level.natives.stop
        if level.engine is not None:
            start = level.engine + 1
        elif start < end and not is_root:
            start += 1
        if self._keep_all:
            self._add_natives(level.natives.start, start, is_innermost=False, is_called=False)
        self.frames += shown(level.code)
        methods = [method for method in level.methods if method.frame]
        is_called = False  # whether the frame at `start` is the function of a C method
        for number, (method, found, limit) in enumerate(self._find_all(methods, start + is_root, end)):
            if found is not None:
                earliest = place = found
            elif method.function:
                earliest, place = self._guess(start + is_called, limit, is_first=not number and not is_root)
            else:
                earliest = place = start
            if number or not is_root or self._keep_all:
                self._add_natives(start, earliest, is_innermost=False, is_called=is_called)
            if earliest < place and (number or not is_root):
                self.frames.append(GAP)
            self.frames += shown([method])
            start, is_called = place, found is not None
        if methods or not is_root or is_innermost or self._keep_all:
            self._add_natives(start, end, is_innermost, is_called)

    def _add_natives(self, start: int, end: int, is_innermost: bool, is_called: bool) -> None:
        """The frames between two Ruby frames, or past the last. Those that merely lead to one give way."""
        roles = self._roles
        if self._keep_all:
            self.frames += [site.frame for site in self._sites[start:end]]
            return
        while not is_innermost and end > start and roles[end - 1] <= Role.RUNTIME:
            end -= 1
        while not is_called and start < end and roles[start] <= Role.DISPATCH:
            start += 1
        self.frames += [self._sites[index].frame for index in range(start, end) if roles[index] > Role.CORE]

    def _find_all(
        self, methods: list[RubyFrame], start: int, end: int
    ) -> list[tuple[RubyFrame, int | None, int]]:
        """Each method with the frame of its function, if any, and the frame of the next that has one."""
        places = []
        for method in methods:
            places.append(place := self._find(method, start, end))
            start = start if place is None else place + 1
        limits = [next((place for place in places[n + 1 :] if place), end) for n in range(len(places))]
        return list(zip(methods, places, limits, strict=True))

    def _find(self, method: RubyFrame, start: int, end: int) -> int | None:
        for index in range(start, end):
            if self._sites[index].function == method.function and self._roles[index - 1] <= Role.RUNTIME:
                return index
        return None

    def _guess(self, start: int, end: int, is_first: bool) -> tuple[int, int]:
        """The first and the last place for a C method whose function has left the stack by a tail call.

        It was called from a stretch of the interpreter's frames, and is put after all that may be the call.
        """
        places = []
        for is_ours, stretch in groupby(
            range(max(start - 1, 0), end), lambda n: self._roles[n] <= Role.RUNTIME
        ):
            calls = [index for index in stretch if is_ours and self._roles[index] <= Role.DISPATCH]
            if calls:
                places.append(calls[-1] + 1)
        if not places:
            return (start, end) if start < end else (end, end)
        return places[0], places[0 if is_first else -1]
