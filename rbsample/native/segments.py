"""A Ruby stack, divided where C code entered the interpreter."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rbsample.profile.frames import Frame
from rbsample.ruby.stack.names import BOUNDARY, HANDLER, Code, is_shown
from rbsample.ruby.stack.offsets import Offsets
from rbsample.target.memory import WORD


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


def ruby_segments(
    frames: Iterable[tuple[Code, Frame | None, int, int, int]], at: Offsets
) -> list[list[Level]]:
    """Of each fiber, the running one last, from the code, frame, pc, flags and address of each control frame.

    Ruby sets the FINISH flag on the frame for which it calls rb_vm_exec, and on some that run nothing.
    """
    fibers = [[level := Level()]]
    before = BOUNDARY
    for code, frame, pc, flags, cfp in frames:
        is_in_backtrace = is_shown(code.role, before)
        if code.iseq:
            if flags & at.flag_finish:
                fibers[-1].append(level := Level())
            elif level.methods:
                level.code, level.methods, level.is_sound = level.frames, [], False
            if code.role == HANDLER and level.code and before != BOUNDARY:  # it stands in place of its method
                level.code.pop()
            if frame and is_in_backtrace:
                level.code.append(frame)
            level.cfp, level.method_cfp = cfp, cfp - at.frame_size
            level.pc = code.iseq.code + pc * WORD if pc >= 0 else 0
        elif frame is None:
            fibers.append([level := Level()])
        elif code.role == BOUNDARY:
            level.code, level.methods = [*level.frames, frame], []
        elif is_in_backtrace:
            level.methods.append((frame, code.function))
        before = code.role if is_in_backtrace else before
    return fibers


def frames_of(levels: list[Level]) -> list[Frame]:
    return [frame for level in levels for frame in level.frames]
