"""A Ruby stack, divided where C code entered the interpreter."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rbsample.profile.frames import Frame
from rbsample.ruby.stack.names import BOUNDARY, HANDLER, Code, is_shown
from rbsample.ruby.stack.offsets import Offsets
from rbsample.target.memory import WORD


@dataclass(slots=True)
class Segment:
    """Ruby code, then the C methods that it has called. The first is what precedes any rb_vm_exec."""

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
) -> list[list[Segment]]:
    """Of each fiber, the running one last, from the code, frame, pc, flags and address of each control frame.

    Ruby sets the FINISH flag on the frame for which it calls rb_vm_exec, and on some that run nothing.
    """
    fibers = [[segment := Segment()]]
    before = BOUNDARY
    for code, frame, pc, flags, cfp in frames:
        is_in_backtrace = is_shown(code.role, before)
        if code.iseq:
            if flags & at.flag_finish:
                fibers[-1].append(segment := Segment())
            elif segment.methods:
                segment.code, segment.methods, segment.is_sound = segment.frames, [], False
            if code.role == HANDLER and segment.code and before != BOUNDARY:
                segment.code.pop()  # a handler stands in place of its method
            if frame and is_in_backtrace:
                segment.code.append(frame)
            segment.cfp, segment.method_cfp = cfp, cfp - at.frame_size
            segment.pc = code.iseq.code + pc * WORD if pc >= 0 else 0
        elif frame is None:
            fibers.append([segment := Segment()])
        elif code.role == BOUNDARY:
            segment.code, segment.methods = [*segment.frames, frame], []
        elif is_in_backtrace:
            segment.methods.append((frame, code.function))
        before = code.role if is_in_backtrace else before
    return fibers


def frames_of(segments: list[Segment]) -> list[Frame]:
    return [frame for segment in segments for frame in segment.frames]
