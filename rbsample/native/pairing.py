"""Pairs each run of the interpreter on the C stack with the Ruby frames that it runs, and checks the pairs.

C code enters Ruby through rb_vm_exec, after it has pushed a frame with the FINISH flag. So the two stacks
divide into the same number of levels. Within a level, the interpreter's registers point at a control frame.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from rbsample.native.capture import Timing
from rbsample.native.interpreter import Role
from rbsample.native.unwinder import NativeStack
from rbsample.profile.frames import Frame

_STACK_REACH = 64 << 10  # how far past the innermost control frame one that has been popped may lie


class RubyFrame(NamedTuple):
    """A control frame."""

    address: int
    pc: int  # 0 unless it runs Ruby code
    function: int  # 0 unless it is a C method
    is_entry: bool  # rb_vm_exec was called for it
    frame: Frame | None  # None if Ruby's backtrace hides it


class Level(NamedTuple):
    """Ruby code, then the C methods that it has called. Level 0 is what comes before the first entry."""

    code: Sequence[RubyFrame]
    methods: Sequence[RubyFrame]
    natives: range = range(0)  # indexes into the native stack
    engine: int | None = None  # the native frame that runs `code`


class Pairing(NamedTuple):
    levels: list[Level]
    paired: range  # the levels whose native frames are verified


class _Evidence(Enum):
    AGAINST = auto()
    NONE = auto()
    SAME_DEPTH = auto()
    SAME_CALL = auto()


def pair(ruby: Sequence[RubyFrame], native: NativeStack, roles: list[Role], timing: Timing) -> Pairing:
    levels, runs = _ruby_levels(ruby), _native_runs(roles)
    engines = [_engine(run, roles) for run in runs]
    depths = {frame.address: depth for depth, level in enumerate(levels) for frame in level.code}
    # Where the outer frames are cut off, the registers or else the innermost frames tell how many.
    first = 0 if native.is_whole else len(levels) - len(runs)
    for number, engine in enumerate(engines):
        if not native.is_whole and (cfp := _cfp(native, roles, engine)) in depths:
            first = depths[cfp] - number
            break
    if first < 0:
        return Pairing(levels, range(0))
    for depth, run, engine in zip(range(first, len(levels)), runs, engines, strict=False):
        levels[depth] = levels[depth]._replace(natives=run, engine=engine)
    surplus = first + len(runs) - len(levels)
    last = min(first + len(runs), len(levels))
    evidence = [_weigh(levels[depth], depth, depths, native, roles) for depth in range(first, last)]
    if timing is not Timing.EARLIER and _is_between_levels(surplus, runs, roles):
        if surplus > 0:  # rb_vm_exec has popped its frame
            levels[-1] = levels[-1]._replace(natives=range(levels[-1].natives.start, len(roles)))
        surplus = 0
    if not surplus and _agree(evidence, timing, roles):
        return Pairing(levels, range(first, len(levels)))
    # Native frames count as far as the Ruby code that they lead to is verified.
    sound = evidence[: evidence.index(_Evidence.AGAINST)] if _Evidence.AGAINST in evidence else evidence
    verified = max((number for number, each in enumerate(sound) if each is _Evidence.SAME_CALL), default=0)
    return Pairing(levels, range(first, first + verified))


def _agree(evidence: list[_Evidence], timing: Timing, roles: list[Role]) -> bool:
    if timing is Timing.SAME_MOMENT:  # the innermost registers may be on their way to a new frame
        return _Evidence.AGAINST not in evidence[:-1]
    if timing is Timing.SAME_STACK and roles[-1] <= Role.DISPATCH:
        return _Evidence.AGAINST not in evidence[:-1]
    if _Evidence.AGAINST in evidence:
        return False
    return timing is Timing.SAME_STACK or evidence[-1] is _Evidence.SAME_CALL


def _is_between_levels(surplus: int, runs: list[range], roles: list[Role]) -> bool:
    """Whether the thread is just entering or leaving rb_vm_exec, when one stack is a level ahead."""
    if surplus == 1:
        return all(roles[index] <= Role.RUNTIME for index in runs[-1])
    return surplus == -1 and roles[-1] <= Role.RUNTIME


def _weigh(
    level: Level, depth: int, depths: dict[int, int], native: NativeStack, roles: list[Role]
) -> _Evidence:
    if any(frame.function for frame in level.code):  # only rb_vm_exec runs Ruby code for a C method
        return _Evidence.AGAINST
    cfp = _cfp(native, roles, level.engine)
    if level.engine is None or cfp is None or not level.code:
        return _Evidence.NONE
    running = level.code[-1]
    if cfp != running.address:
        is_frame = min(depths) - _STACK_REACH < cfp <= max(depths)  # not every compiler leaves it there
        return _Evidence.AGAINST if is_frame else _Evidence.NONE
    functions = {native.sites[index].function for index in level.natives}
    found = [method.function in functions for method in level.methods if method.function]
    if roles[level.engine] is Role.JIT:  # which keeps no pc
        return _Evidence.SAME_CALL if found and all(found) else _Evidence.SAME_DEPTH
    if native.registers[level.engine][1] != running.pc:
        return _Evidence.SAME_DEPTH
    return _Evidence.SAME_CALL if all(found[1:]) else _Evidence.SAME_DEPTH


def _cfp(native: NativeStack, roles: list[Role], engine: int | None) -> int | None:
    if engine is None:
        return None
    r13, _, r15 = native.registers[engine]
    return r13 if roles[engine] is Role.JIT else r15


def _ruby_levels(ruby: Sequence[RubyFrame]) -> list[Level]:
    starts = [0, *(index for index, frame in enumerate(ruby) if frame.is_entry)]
    levels = []
    for start, end in zip(starts, [*starts[1:], len(ruby)], strict=True):
        split = end
        while split > start and not ruby[split - 1].pc:
            split -= 1
        levels.append(Level(ruby[start:split], ruby[split:end]))
    return levels


def _native_runs(roles: list[Role]) -> list[range]:
    entries = [index for index, role in enumerate(roles) if role is Role.ENTRY]
    starts = [0, *(index for index in entries if not index or roles[index - 1] is not Role.ENTRY)]
    return [range(start, end) for start, end in zip(starts, [*starts[1:], len(roles)], strict=True)]


def _engine(run: range, roles: list[Role]) -> int | None:
    """The last frame of vm_exec_core, or of code that Ruby's own JIT wrote."""
    found = None
    for index in run:
        if roles[index] in (Role.CORE, Role.JIT):
            found = index
        elif roles[index] > Role.DISPATCH:
            break
    return found
