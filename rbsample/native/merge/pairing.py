"""Pairs each segment of the C stack with a segment of the Ruby stack, and checks the pairs.

Both stacks divide into segments where C code calls rb_vm_exec. Within one, the interpreter's registers point
at the control frame that it is running, and at its pc. A JIT keeps only the former.
"""

import re
from enum import IntEnum
from typing import NamedTuple

from rbsample.native.capture.registers import INTERPRETER_CFP, INTERPRETER_PC, JIT_CFP
from rbsample.native.capture.stack import Timing
from rbsample.native.merge.interpreter import DISPATCH, EXEC_CORE, FOREIGN, JIT, RUNTIME, VM_EXEC
from rbsample.native.merge.segments import Segment
from rbsample.native.unwind.unwinder import NativeStack

_NEARBY = 32 << 10  # the control frames of two fibers are further apart
_INSTRUCTION_SIZE = 32
_VM_EXECS = re.compile(b"%c+" % VM_EXEC)
# The last frame of vm_exec_core or of a JIT's code, before any other code has been called.
_UP_TO_ENGINE = re.compile(b"[%c-%c]*[%c%c]" % (VM_EXEC, DISPATCH, EXEC_CORE, JIT))


class CSegment(NamedTuple):
    """The native frames of one segment."""

    start: int
    end: int
    engine: int | None  # the one that runs its Ruby code
    cfp: int | None = None


class Pairing(NamedTuple):
    first: int  # the Ruby segment that goes with the first C segment
    c_segments: list[CSegment]  # as far as they are verified


class _Match(IntEnum):
    """How well the two segments of a pair agree."""

    CONFLICT = 0
    OTHER_DEPTH = 1
    UNKNOWN = 2
    SAME_DEPTH = 3
    SAME_CALL = 4


class Pairer:
    def __init__(self) -> None:
        self._keeps_cfp = False  # has been seen to: clang ignores Ruby's choice of registers

    def pair(self, segments: list[Segment], native: NativeStack, timing: Timing) -> Pairing:
        c_segments, roles = _c_segments(native), native.roles
        first = 0 if native.is_whole else _segments_cut_off(segments, c_segments)
        if first < 0:
            return Pairing(0, [])
        pairs = list(zip(segments[first:], c_segments, strict=False))
        surplus = first + len(c_segments) - len(segments)
        is_exact = timing is Timing.EXACT and native.uncopied <= c_segments[0].end and self._keeps_cfp
        if (
            is_exact
            and not surplus
            and all(each.is_sound and c_segment.cfp in (each.cfp, None) for each, c_segment in pairs)
        ):
            return Pairing(first, c_segments)  # nearly always, so it is worth a short cut
        matches = [
            self._weigh(
                segment, c_segment, native, Timing.EARLIER if c_segment.start < native.uncopied else timing
            )
            for segment, c_segment in pairs
        ]
        # Just before and after rb_vm_exec does its work, one stack is a segment ahead.
        if timing is not Timing.EARLIER and surplus == -1 and roles[-1] <= RUNTIME:
            c_segments, surplus = [*c_segments, CSegment(len(roles), len(roles), None)], 0
        elif timing is not Timing.EARLIER and surplus == 1 and max(roles[c_segments[-1].start :]) <= DISPATCH:
            c_segments, surplus = c_segments[:-1], 0
        if not surplus and _agree(matches, timing, roles[-1]):
            return Pairing(first, c_segments)
        # Native frames count as far as the Ruby code that they lead to is verified.
        verified = 0
        for number, each in enumerate(matches):
            if each < _Match.UNKNOWN:
                break
            verified = number if each is _Match.SAME_CALL else verified
        return Pairing(first, c_segments[:verified])

    def _weigh(self, segment: Segment, c_segment: CSegment, native: NativeStack, timing: Timing) -> _Match:
        match = self._compare(segment, c_segment, native)
        if timing is Timing.EXACT or match is _Match.SAME_CALL or not segment.cfp:
            return match
        if max(native.roles[c_segment.start : c_segment.end], default=VM_EXEC) <= DISPATCH:
            return match
        # The depth alone does not show whose callees these are, and frames that have returned leave their
        # bytes. But a JIT keeps no pc, so for the interpreter's functions that it calls, that has to do.
        if (
            timing is Timing.SAME_STACK
            and c_segment.engine is not None
            and native.roles[c_segment.engine] == JIT
        ):
            is_helper = (
                not segment.methods and native.roles.find(FOREIGN, c_segment.engine) != c_segment.engine + 1
            )
            return match if is_helper else _Match.CONFLICT
        return _Match.CONFLICT

    def _compare(self, segment: Segment, c_segment: CSegment, native: NativeStack) -> _Match:
        if not segment.is_sound:
            return _Match.CONFLICT
        if c_segment.engine is None or c_segment.cfp is None:
            return _Match.UNKNOWN
        is_jit = native.roles[c_segment.engine] == JIT
        is_at_method = is_jit and c_segment.cfp == segment.method_cfp  # as ZJIT has it
        if c_segment.cfp != segment.cfp and not is_at_method:
            if not (is_jit or self._keeps_cfp):
                return _Match.UNKNOWN
            is_nearby = (
                abs(c_segment.cfp - segment.cfp) < _NEARBY or c_segment.engine == len(native.roles) - 1
            )
            return _Match.OTHER_DEPTH if is_nearby else _Match.CONFLICT
        functions = {site.function for site in native.sites[c_segment.start : c_segment.end]}
        found = [function in functions for _, function in segment.methods]
        if is_jit:
            return _Match.SAME_CALL if found and all(found) else _Match.SAME_DEPTH
        distance = abs((native.registers[c_segment.engine][INTERPRETER_PC] or 0) - segment.pc)
        self._keeps_cfp |= not distance
        is_same_pc = distance <= (0 if segment.methods else _INSTRUCTION_SIZE)  # it is stored only for calls
        return _Match.SAME_CALL if is_same_pc and all(found[1:]) else _Match.SAME_DEPTH


def _agree(matches: list[_Match], timing: Timing, innermost_role: int) -> bool:
    *outer, innermost = matches
    if min(outer, default=_Match.UNKNOWN) < _Match.UNKNOWN:
        return False
    if timing is Timing.EARLIER:
        return innermost is _Match.SAME_CALL
    may_be_pushing = timing is Timing.EXACT or innermost_role <= DISPATCH  # or popping a frame
    return innermost >= (_Match.OTHER_DEPTH if may_be_pushing else _Match.UNKNOWN)


def _segments_cut_off(segments: list[Segment], c_segments: list[CSegment]) -> int:
    """The registers tell, or else the innermost segments of the two stacks belong together."""
    depths = {segment.cfp: depth for depth, segment in enumerate(segments) if segment.cfp}
    for number, c_segment in enumerate(c_segments):
        if c_segment.cfp in depths:
            return depths[c_segment.cfp] - number
    return len(segments) - len(c_segments)


def _c_segments(native: NativeStack) -> list[CSegment]:
    roles, c_segments = native.roles, []
    starts = [0, *(call.start() for call in _VM_EXECS.finditer(roles))]
    for start, end in zip(starts, [*starts[1:], len(roles)], strict=True):
        if found := _UP_TO_ENGINE.match(roles, start, end):
            engine = found.end() - 1
            cfp = native.registers[engine][JIT_CFP if roles[engine] == JIT else INTERPRETER_CFP]
            c_segments.append(CSegment(start, end, engine, cfp))
        else:
            c_segments.append(CSegment(start, end, None))
    return c_segments
