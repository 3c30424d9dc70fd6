"""Pairs each run of the interpreter on the C stack with the Ruby frames that it runs, and checks the pairs.

Both stacks divide into levels where C code calls rb_vm_exec. Within a level, the interpreter's registers
point at the control frame that it is running: r15 and r14 hold cfp and pc, and under a JIT r13 holds cfp.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from rbsample.native.capture import Timing
from rbsample.native.interpreter import CORE, DISPATCH, ENTRY, FOREIGN, JIT, RUNTIME
from rbsample.native.registers import R13, R14, R15
from rbsample.native.ruby_levels import Level
from rbsample.native.unwinder import NativeStack

_STACK_REACH = 1 << 20  # no control frame of a fiber is further than this from its others
_ENTRIES = re.compile(b"%c+" % ENTRY)
# The last frame of vm_exec_core or of a JIT's code, before any other code has been called.
_UP_TO_ENGINE = re.compile(b"[%c-%c]*[%c%c]" % (ENTRY, DISPATCH, CORE, JIT))


class Run(NamedTuple):
    """The native frames of one level."""

    start: int
    end: int
    engine: int | None  # the one that runs its Ruby code


class Pairing(NamedTuple):
    first: int  # the Ruby level of the first run
    runs: list[Run]  # as far as they are verified


class _Evidence(Enum):
    AGAINST = auto()
    NONE = auto()
    SAME_DEPTH = auto()
    SAME_CALL = auto()


def pair(levels: list[Level], native: NativeStack, roles: bytes, timing: Timing) -> Pairing:
    runs = _runs(roles)
    first = 0 if native.is_whole else _levels_cut_off(levels, runs, native, roles)
    if first < 0:
        return Pairing(0, [])
    surplus = first + len(runs) - len(levels)
    is_sound = native.uncopied <= runs[0].end and all(level.is_sound for level in levels)
    if timing is Timing.SAME_MOMENT and native.is_whole and not surplus and is_sound:
        return Pairing(0, runs)
    evidence = [
        _weigh(level, run, native, roles, is_stale=timing is Timing.EARLIER or run.start < native.uncopied)
        for level, run in zip(levels[first:], runs, strict=False)
    ]
    # Just before and after rb_vm_exec does its work, one stack is a level ahead.
    if timing is not Timing.EARLIER and surplus == -1 and roles[-1] <= RUNTIME:
        runs, surplus = [*runs, Run(len(roles), len(roles), None)], 0
    elif (
        timing is not Timing.EARLIER
        and surplus == 1
        and len(runs) > 1
        and FOREIGN not in roles[runs[-1].start :]
    ):
        runs, surplus = [*runs[:-2], runs[-2]._replace(end=runs[-1].start)], 0
    if not surplus and _agree(evidence, timing, roles):
        return Pairing(first, runs)
    # Native frames count as far as the Ruby code that they lead to is verified.
    sound = evidence[: evidence.index(_Evidence.AGAINST)] if _Evidence.AGAINST in evidence else evidence
    verified = max((number for number, each in enumerate(sound) if each is _Evidence.SAME_CALL), default=0)
    return Pairing(first, runs[:verified])


def _levels_cut_off(levels: list[Level], runs: list[Run], native: NativeStack, roles: bytes) -> int:
    """The registers tell, or else the innermost levels of the two stacks belong together."""
    depths: dict[int | None, int] = {level.cfp: depth for depth, level in enumerate(levels) if level.cfp}
    for number, run in enumerate(runs):
        if (cfp := _cfp(run, native, roles)) in depths:
            return depths[cfp] - number
    return len(levels) - len(runs)


def _agree(evidence: list[_Evidence], timing: Timing, roles: bytes) -> bool:
    # The innermost registers may be on their way to a new frame.
    if timing is Timing.SAME_MOMENT or (timing is Timing.SAME_STACK and roles[-1] <= DISPATCH):
        return _Evidence.AGAINST not in evidence[:-1]
    if _Evidence.AGAINST in evidence:
        return False
    return timing is Timing.SAME_STACK or evidence[-1] is _Evidence.SAME_CALL


def _weigh(level: Level, run: Run, native: NativeStack, roles: bytes, is_stale: bool) -> _Evidence:
    if not level.is_sound:
        return _Evidence.AGAINST
    evidence = _compare(level, run, native, roles)
    # Of frames that may be from another moment, the depth alone does not show whose they are.
    has_callees = level.code and roles.find(FOREIGN, run.start, run.end) >= 0
    return _Evidence.AGAINST if is_stale and has_callees and evidence is not _Evidence.SAME_CALL else evidence


def _compare(level: Level, run: Run, native: NativeStack, roles: bytes) -> _Evidence:
    cfp = _cfp(run, native, roles)
    if run.engine is None or cfp is None or abs(cfp - level.cfp) > _STACK_REACH:  # not every compiler obliges
        return _Evidence.NONE
    if cfp != level.cfp:
        return _Evidence.AGAINST
    functions = {site.function for site in native.sites[run.start : run.end]}
    found = [function in functions for _, function in level.methods]
    if roles[run.engine] == JIT:  # which keeps no pc
        return _Evidence.SAME_CALL if found and all(found) else _Evidence.SAME_DEPTH
    is_same = native.registers[run.engine][R14] == level.pc and all(found[1:])
    return _Evidence.SAME_CALL if is_same else _Evidence.SAME_DEPTH


def _cfp(run: Run, native: NativeStack, roles: bytes) -> int | None:
    if run.engine is None:
        return None
    return native.registers[run.engine][R13 if roles[run.engine] == JIT else R15]


def _runs(roles: bytes) -> list[Run]:
    starts = [0, *(entry.start() for entry in _ENTRIES.finditer(roles))]
    runs = []
    for start, end in zip(starts, [*starts[1:], len(roles)], strict=True):
        engine = _UP_TO_ENGINE.match(roles, start, end)
        runs.append(Run(start, end, engine.end() - 1 if engine else None))
    return runs
