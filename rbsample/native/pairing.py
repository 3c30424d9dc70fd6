"""Pairs each run of the interpreter on the C stack with the Ruby frames that it runs, and checks the pairs.

Both stacks divide into levels where C code calls rb_vm_exec. Within a level, the interpreter's registers
point at the control frame that it is running: r15 and r14 hold cfp and pc, and under a JIT r13 holds cfp.
"""

import re
from enum import IntEnum
from typing import NamedTuple

from rbsample.native.capture.registers import R13, R14, R15
from rbsample.native.capture.stack import Timing
from rbsample.native.interpreter import CORE, DISPATCH, ENTRY, FOREIGN, JIT, RUNTIME
from rbsample.native.segments import Level
from rbsample.native.unwind.unwinder import NativeStack

_NEARBY = 32 << 10  # the control frames of two fibers are further apart
_INSTRUCTION_SIZE = 32
_ENTRIES = re.compile(b"%c+" % ENTRY)
# The last frame of vm_exec_core or of a JIT's code, before any other code has been called.
_UP_TO_ENGINE = re.compile(b"[%c-%c]*[%c%c]" % (ENTRY, DISPATCH, CORE, JIT))


class Run(NamedTuple):
    """The native frames of one level."""

    start: int
    end: int
    engine: int | None  # the one that runs its Ruby code
    cfp: int | None = None


class Pairing(NamedTuple):
    first: int  # the Ruby level of the first run
    runs: list[Run]  # as far as they are verified


class _Evidence(IntEnum):
    AGAINST = 0
    OTHER_DEPTH = 1
    NONE = 2
    SAME_DEPTH = 3
    SAME_CALL = 4


class Pairer:
    def __init__(self) -> None:
        self._keeps_cfp = False  # has been seen to: clang ignores Ruby's choice of registers

    def pair(self, levels: list[Level], native: NativeStack, timing: Timing) -> Pairing:
        runs, roles = _runs(native), native.roles
        first = 0 if native.is_whole else _levels_cut_off(levels, runs)
        if first < 0:
            return Pairing(0, [])
        pairs = list(zip(levels[first:], runs, strict=False))
        surplus = first + len(runs) - len(levels)
        is_exact = timing is Timing.SAME_MOMENT and native.uncopied <= runs[0].end and self._keeps_cfp
        if is_exact and not surplus and all(lv.is_sound and run.cfp in (lv.cfp, None) for lv, run in pairs):
            return Pairing(first, runs)  # nearly always, so it is worth a short cut
        evidence = [
            self._weigh(level, run, native, Timing.EARLIER if run.start < native.uncopied else timing)
            for level, run in pairs
        ]
        # Just before and after rb_vm_exec does its work, one stack is a level ahead.
        if timing is not Timing.EARLIER and surplus == -1 and roles[-1] <= RUNTIME:
            runs, surplus = [*runs, Run(len(roles), len(roles), None)], 0
        elif timing is not Timing.EARLIER and surplus == 1 and max(roles[runs[-1].start :]) <= DISPATCH:
            runs, surplus = runs[:-1], 0
        if not surplus and _agree(evidence, timing, roles[-1]):
            return Pairing(first, runs)
        # Native frames count as far as the Ruby code that they lead to is verified.
        verified = 0
        for number, each in enumerate(evidence):
            if each < _Evidence.NONE:
                break
            verified = number if each is _Evidence.SAME_CALL else verified
        return Pairing(first, runs[:verified])

    def _weigh(self, level: Level, run: Run, native: NativeStack, timing: Timing) -> _Evidence:
        evidence = self._compare(level, run, native)
        if timing is Timing.SAME_MOMENT or evidence is _Evidence.SAME_CALL or not level.cfp:
            return evidence
        if max(native.roles[run.start : run.end], default=ENTRY) <= DISPATCH:
            return evidence
        # The depth alone does not show whose callees these are, and frames that have returned leave their
        # bytes. But a JIT keeps no pc, so for the interpreter's functions that it calls, that has to do.
        if timing is Timing.SAME_STACK and run.engine is not None and native.roles[run.engine] == JIT:
            is_helper = not level.methods and native.roles.find(FOREIGN, run.engine) != run.engine + 1
            return evidence if is_helper else _Evidence.AGAINST
        return _Evidence.AGAINST

    def _compare(self, level: Level, run: Run, native: NativeStack) -> _Evidence:
        if not level.is_sound:
            return _Evidence.AGAINST
        if run.engine is None or run.cfp is None:
            return _Evidence.NONE
        is_jit = native.roles[run.engine] == JIT
        if run.cfp != level.cfp and not (is_jit and run.cfp == level.method_cfp):  # as ZJIT has it
            if not (is_jit or self._keeps_cfp):
                return _Evidence.NONE
            is_nearby = abs(run.cfp - level.cfp) < _NEARBY or run.engine == len(native.roles) - 1
            return _Evidence.OTHER_DEPTH if is_nearby else _Evidence.AGAINST
        functions = {site.function for site in native.sites[run.start : run.end]}
        found = [function in functions for _, function in level.methods]
        if is_jit:
            return _Evidence.SAME_CALL if found and all(found) else _Evidence.SAME_DEPTH
        distance = abs((native.registers[run.engine][R14] or 0) - level.pc)
        self._keeps_cfp |= not distance
        is_same_pc = distance <= (0 if level.methods else _INSTRUCTION_SIZE)  # it is stored only for calls
        return _Evidence.SAME_CALL if is_same_pc and all(found[1:]) else _Evidence.SAME_DEPTH


def _agree(evidence: list[_Evidence], timing: Timing, innermost_role: int) -> bool:
    *outer, innermost = evidence
    if min(outer, default=_Evidence.NONE) < _Evidence.NONE:
        return False
    if timing is Timing.EARLIER:
        return innermost is _Evidence.SAME_CALL
    may_be_pushing = timing is Timing.SAME_MOMENT or innermost_role <= DISPATCH  # or popping a frame
    return innermost >= (_Evidence.OTHER_DEPTH if may_be_pushing else _Evidence.NONE)


def _levels_cut_off(levels: list[Level], runs: list[Run]) -> int:
    """The registers tell, or else the innermost levels of the two stacks belong together."""
    depths = {level.cfp: depth for depth, level in enumerate(levels) if level.cfp}
    for number, run in enumerate(runs):
        if run.cfp in depths:
            return depths[run.cfp] - number
    return len(levels) - len(runs)


def _runs(native: NativeStack) -> list[Run]:
    roles, runs = native.roles, []
    starts = [0, *(entry.start() for entry in _ENTRIES.finditer(roles))]
    for start, end in zip(starts, [*starts[1:], len(roles)], strict=True):
        if found := _UP_TO_ENGINE.match(roles, start, end):
            engine = found.end() - 1
            runs.append(
                Run(start, end, engine, native.registers[engine][R13 if roles[engine] == JIT else R15])
            )
        else:
            runs.append(Run(start, end, None))
    return runs
