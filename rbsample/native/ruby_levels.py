"""A Ruby stack, divided where C code entered the interpreter."""

from dataclasses import dataclass, field

from rbsample.profile.frames import FRAMES_CUT, Frame
from rbsample.ruby.levels import HANDLER
from rbsample.ruby.walker import MAX_DEPTH, Walk


@dataclass(slots=True)
class Level:
    """Ruby code, then the C methods that it has called. Level 0 is what comes before the first entry."""

    code: list[Frame] = field(default_factory=list)
    methods: list[tuple[Frame, int]] = field(default_factory=list)  # each with the address of its function
    cfp: int = 0  # the innermost control frame of `code`
    pc: int = 0
    method_cfp: int = 0  # the control frame after it
    is_sound: bool = True  # only rb_vm_exec runs Ruby code for a C method

    @property
    def frames(self) -> list[Frame]:
        return self.code + [frame for frame, _ in self.methods]


def ruby_levels(walk: Walk) -> list[Level]:
    """Ruby sets the FINISH flag on the frame for which it calls rb_vm_exec, and on some that run nothing."""
    steps, stack, top, cut, size, finish = walk
    levels = [level := Level()]
    address = top + (len(steps) + cut) * size
    cut_at = MAX_DEPTH // 2 if cut else -1
    for depth, ((role, frame, pc, iseq, method), flags, after, _) in enumerate(steps):
        address -= size
        if depth == cut_at:
            address -= size * cut
            level.code, level.methods = [*level.frames, FRAMES_CUT], []
        if iseq:
            if flags & finish:
                levels.append(level := Level())
            elif level.methods:
                level.code, level.methods, level.is_sound = level.frames, [], False
            if role == HANDLER and level.code and depth != cut_at:  # it stands in place of its method
                level.code.pop()
            if frame and (after != stack or role == HANDLER):
                level.code.append(frame)
            level.cfp, level.pc, level.method_cfp = address, pc, address - size
        elif frame and method and after != stack:
            level.methods.append((frame, method.function))
        stack = after
    return levels


def frames_of(levels: list[Level]) -> list[Frame]:
    return [frame for level in levels for frame in level.frames]
