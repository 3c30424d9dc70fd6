"""One stack from a Ruby stack and a C stack."""

from itertools import groupby

from rbsample.native.interpreter import CORE, DISPATCH, FOREIGN, RUNTIME
from rbsample.native.pairing import Pairing, Run
from rbsample.native.segments import Level, frames_of
from rbsample.native.unwind.unwinder import NativeStack
from rbsample.profile.frames import Frame, Kind

GAP = Frame("(native frames not verified)", kind=Kind.MARKER)
CUT = Frame("(native frames cut)", kind=Kind.MARKER)
NOT_CAPTURED = Frame("(native frames not captured)", kind=Kind.MARKER)
IN_KERNEL = Frame("(in the kernel)", kind=Kind.MARKER)


def merge(levels: list[Level], native: NativeStack, pairing: Pairing, keep_all: bool) -> list[Frame]:
    """Outermost first. `keep_all` keeps the interpreter's frames as well."""
    (first, runs), roles = pairing, native.roles
    merger = _Merger(frames_of(levels[:first]), native, keep_all)
    for depth, run in enumerate(runs, first):
        level, is_innermost = levels[depth], depth == len(levels) - 1
        if depth == first and not native.is_whole:
            if depth or level.methods or is_innermost or keep_all:  # else all that is cut off gives way
                merger.add_cut(level, run, is_innermost)
        elif keep_all or is_innermost or roles.find(FOREIGN, run.start, run.end) >= 0:
            merger.add(level, run, is_innermost, is_root=depth == 0)
        else:
            merger.frames += level.frames
    if first + len(runs) < len(levels):
        merger.add_unverified(frames_of(levels[first + len(runs) :]))
    return merger.frames


class _Merger:
    def __init__(self, frames: list[Frame], native: NativeStack, keep_all: bool) -> None:
        self.frames = frames
        self._sites = native.sites
        self._roles = native.roles
        self._keep_all = keep_all

    def add_unverified(self, frames: list[Frame]) -> None:
        """The mark goes where native frames would begin: under the first C method, or at the end."""
        place = next((n + 1 for n, frame in enumerate(frames) if frame.kind is Kind.C_METHOD), len(frames))
        self.frames += [*frames[:place], GAP, *frames[place:]]

    def add_cut(self, level: Level, run: Run, is_innermost: bool) -> None:
        """The level in which unwinding ended. Its outer native frames are missing."""
        start, end, engine, _ = run
        if engine is not None:
            self.frames.append(CUT)
            self.add(level, run, is_innermost, is_root=False)
            return
        self.frames += [*level.frames, CUT]
        if len(level.methods) > 1:  # only what is surely past the call of the last
            calls = [index + 1 for index in range(start, end) if self._roles[index] <= DISPATCH]
            start = self._find(level.methods[-1][1], start + 1, end) or max(calls, default=start)
        self._add_natives(start, end, is_innermost, is_called=True)

    def add(self, level: Level, run: Run, is_innermost: bool, is_root: bool) -> None:
        """In the root level, the frames that start the thread give way to the first Ruby frame."""
        start, end, engine, _ = run
        start = start if is_root else min((start if engine is None else engine) + 1, end)
        if self._keep_all:
            self._add_natives(run.start, start, is_innermost=False, is_called=False)
        self.frames += level.code
        is_called = False  # whether the frame at `start` is the function of a C method
        places = self._find_all(level, start + is_root, end) if level.methods else ()
        for number, (frame, found, limit) in enumerate(places):
            earliest, place = (found, found) if found else self._guess(start + is_called, limit, not number)
            if number or not is_root or self._keep_all:
                self._add_natives(start, earliest, is_innermost=False, is_called=is_called)
            if earliest < place:
                self.frames.append(GAP)
            self.frames.append(frame)
            start, is_called = place, found is not None
        if places or not is_root or is_innermost or self._keep_all:
            self._add_natives(start, end, is_innermost, is_called)

    def _add_natives(self, start: int, end: int, is_innermost: bool, is_called: bool) -> None:
        """The frames between two Ruby frames, or past the last. Those that merely lead to one give way."""
        roles = self._roles
        if self._keep_all:
            self.frames += [site.frame for site in self._sites[start:end]]
            return
        if not is_innermost:
            end = roles.rfind(FOREIGN, start, end) + 1
        while not is_called and start < end and roles[start] <= DISPATCH:
            start += 1
        self.frames += [self._sites[index].frame for index in range(start, end) if roles[index] > CORE]

    def _find_all(self, level: Level, start: int, end: int) -> list[tuple[Frame, int | None, int]]:
        """Each C method with the frame of its function, if any, and the frame of the next that has one."""
        places = []
        for _, function in level.methods:
            places.append(place := self._find(function, start, end))
            start = start if place is None else place + 1
        limits = [next((place for place in places[n + 1 :] if place), end) for n in range(len(places))]
        return list(zip((frame for frame, _ in level.methods), places, limits, strict=True))

    def _find(self, function: int, start: int, end: int) -> int | None:
        for index in range(start, end):
            if self._sites[index].function == function and self._roles[index - 1] <= RUNTIME:
                return index
        return None

    def _guess(self, start: int, end: int, is_first: bool) -> tuple[int, int]:
        """The first and the last place for a C method whose function has left the stack by a tail call.

        It was called from a stretch of the interpreter's frames, and is put after all that may be the call.
        """
        roles, places = self._roles, []
        for is_ours, stretch in groupby(range(max(start - 1, 0), end), lambda n: roles[n] <= RUNTIME):
            if calls := [index for index in stretch if is_ours and roles[index] <= DISPATCH]:
                places.append(calls[-1] + 1)
        if not places:
            return min(start, end), end
        return places[0], places[0 if is_first else -1]
