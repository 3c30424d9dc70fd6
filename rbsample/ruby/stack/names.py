"""What control frames mean: their names and lines, and how Ruby's backtrace treats each (vm_backtrace.c)."""

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rbsample.profile.frames import FRAMES_CUT, UNREADABLE, Frame, Kind
from rbsample.profile.text import escape_control_chars
from rbsample.ruby.locals import ControlFrame
from rbsample.ruby.objects.iseqs import Iseq
from rbsample.ruby.stack.iseq_copy import body_of, copy_iseq
from rbsample.ruby.stack.offsets import Offsets
from rbsample.ruby.vm import Vm

RAW_FRAME = struct.Struct("<qqQQ")  # the first fields of a RawFrame, with a number for its code

# Roles. A handler stands in place of the frame before it. A builtin is Ruby code that passes for C, and hides
# the C methods and builtins that it calls. Nothing is shown above code that could not be named.
RUBY, HANDLER, C_METHOD, BUILTIN, BOUNDARY, VOID = range(6)


class Code(NamedTuple):
    role: int
    first: Frame | None = None  # its frame, with no line
    iseq: Iseq | None = None
    function: int = 0  # of a C method

    def frame_at(self, pc: int) -> Frame | None:
        """`pc` has moved past the instruction that is being run."""
        first = self.first
        if first and self.iseq and self.role <= HANDLER and pc >= 0:
            return Frame(
                first.name, first.path, self.iseq.lines.line_at(pc and pc - 1), Kind.RUBY, first.first_line
            )
        return first


VOID_CODE = Code(VOID, UNREADABLE)
FIBER_CODE = Code(BOUNDARY)  # where another fiber's frames begin
CUT_CODE = Code(BOUNDARY, FRAMES_CUT)


class RawFrame(NamedTuple):
    """An rb_control_frame_t (vm_core.h) whose code has been named."""

    code: Code
    pc: int = 0  # in words from the start of the code; -1 if it lies outside, as when a JIT has not stored it
    flags: int = 0
    cfp: int = 0
    iseq: int = 0
    ep: int = 0
    receiver: int = 0
    ec: int = 0

    def named(self, frame: Frame) -> ControlFrame:
        return ControlFrame(frame, self.iseq, self.ep, self.receiver, self.cfp, self.ec)


def read_iseq(vm: Vm, at: Offsets, address: int) -> Iseq:
    return vm.iseqs.decode(copy_iseq(vm.memory, at, body_of(vm.memory, at, address)))


def c_method(vm: Vm, name: str, kind: int, function: int) -> Code:
    """`kind` and `function` are of its rb_method_definition_t (method.h)."""
    is_function = kind == vm.layout.constants["VM_METHOD_TYPE_CFUNC"]
    return Code(
        C_METHOD, Frame(escape_control_chars(name), kind=Kind.C_METHOD), function=function * is_function
    )


def ruby_code(vm: Vm, prefix: str, copy: Sequence[bytes]) -> Code:
    """From the parts of an IseqCopy. Raises BadMemory."""
    iseq, constants = vm.iseqs.decode(copy), vm.layout.constants
    if iseq.passes_for_c:
        return Code(
            BUILTIN if constants["INTERNAL_IS_C"] else C_METHOD,
            Frame(iseq.name(prefix), kind=Kind.C_METHOD),
            iseq,
        )
    role = HANDLER if iseq.is_handler and constants["RESCUE_REPLACES_PARENT"] else RUBY
    return Code(role, Frame(iseq.name(prefix), iseq.path, 0, Kind.RUBY, iseq.first_line), iseq)


def is_shown(role: int, shown_before: int) -> bool:
    """Whether a frame appears in the backtrace, given the role of the last one that did."""
    return shown_before != VOID and not (shown_before == BUILTIN and role in (C_METHOD, BUILTIN))


def shown_frames(raw_frames: Iterable[RawFrame]) -> list[ControlFrame]:
    """Those of the backtrace, outermost first."""
    shown: list[ControlFrame] = []
    before = BOUNDARY
    for raw in raw_frames:
        if is_shown(raw.code.role, before):
            if raw.code.role == HANDLER and before != BOUNDARY:
                shown.pop()
            if frame := raw.code.frame_at(raw.pc):
                shown.append(raw.named(frame))
            before = raw.code.role
    return shown


def calls_of(raw_frames: Iterable[RawFrame]) -> list[ControlFrame]:
    """The frames of methods and blocks, also of those that a handler stands for in the backtrace."""
    calls = (raw for raw in raw_frames if raw.code.role in (RUBY, C_METHOD))
    return [raw.named(raw.code.first) for raw in calls if raw.code.first]
