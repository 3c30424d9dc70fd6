"""One stack from a Ruby stack and a C stack."""

from itertools import groupby

from rbsample.native.markers import CUT, NOT_VERIFIED
from rbsample.native.merge.interpreter import DISPATCH, EXEC_CORE, FOREIGN, RUNTIME
from rbsample.native.merge.pairing import CSegment, Pairing
from rbsample.native.merge.segments import Segment, frames_of
from rbsample.native.unwind.unwinder import NativeStack
from rbsample.profile.frames import Frame, Kind


def merge(segments: list[Segment], native: NativeStack, pairing: Pairing, keep_all: bool) -> list[Frame]:
    """Outermost first. `keep_all` keeps the interpreter's frames as well."""
    (first, c_segments), roles = pairing, native.roles
    merger = _Merger(frames_of(segments[:first]), native, keep_all)
    for depth, c_segment in enumerate(c_segments, first):
        segment, is_innermost = segments[depth], depth == len(segments) - 1
        if depth == first and not native.is_whole:
            if depth or segment.methods or is_innermost or keep_all:  # else all that is cut off gives way
                merger.add_cut(segment, c_segment, is_innermost)
        elif keep_all or is_innermost or roles.find(FOREIGN, c_segment.start, c_segment.end) >= 0:
            merger.add(segment, c_segment, is_innermost, is_root=depth == 0)
        else:
            merger.frames += segment.frames
    if first + len(c_segments) < len(segments):
        merger.add_unverified(frames_of(segments[first + len(c_segments) :]))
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
        self.frames += [*frames[:place], NOT_VERIFIED, *frames[place:]]

    def add_cut(self, segment: Segment, c_segment: CSegment, is_innermost: bool) -> None:
        """The segment in which unwinding ended. Its outer native frames are missing."""
        start, end, engine, _ = c_segment
        if engine is not None:
            self.frames.append(CUT)
            self.add(segment, c_segment, is_innermost, is_root=False)
            return
        self.frames += [*segment.frames, CUT]
        if len(segment.methods) > 1:  # only what is surely past the call of the last
            calls = [index + 1 for index in range(start, end) if self._roles[index] <= DISPATCH]
            start = self._find(segment.methods[-1][1], start + 1, end) or max(calls, default=start)
        self._add_natives(start, end, is_innermost, is_called=True)

    def add(self, segment: Segment, c_segment: CSegment, is_innermost: bool, is_root: bool) -> None:
        """In the root segment, the frames that start the thread give way to the first Ruby frame."""
        start, end, engine, _ = c_segment
        start = start if is_root else min((start if engine is None else engine) + 1, end)
        if self._keep_all:
            self._add_natives(c_segment.start, start, is_innermost=False, is_called=False)
        self.frames += segment.code
        is_called = False  # whether the frame at `start` is the function of a C method
        places = self._find_all(segment, start + is_root, end) if segment.methods else ()
        for number, (frame, found, limit) in enumerate(places):
            earliest, place = (found, found) if found else self._guess(start + is_called, limit, not number)
            if number or not is_root or self._keep_all:
                self._add_natives(start, earliest, is_innermost=False, is_called=is_called)
            if earliest < place:
                self.frames.append(NOT_VERIFIED)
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
        self.frames += [self._sites[index].frame for index in range(start, end) if roles[index] > EXEC_CORE]

    def _find_all(self, segment: Segment, start: int, end: int) -> list[tuple[Frame, int | None, int]]:
        """Each C method with the frame of its function, if any, and the frame of the next that has one."""
        places = []
        for _, function in segment.methods:
            places.append(place := self._find(function, start, end))
            start = start if place is None else place + 1
        limits = [next((place for place in places[n + 1 :] if place), end) for n in range(len(places))]
        return list(zip((frame for frame, _ in segment.methods), places, limits, strict=True))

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
