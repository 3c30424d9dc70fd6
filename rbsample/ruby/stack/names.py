"""What control frames mean: their names and lines, and how Ruby's backtrace treats each (vm_backtrace.c)."""

import struct
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from rbsample.profile.frames import FRAMES_CUT, UNREADABLE, Frame, Kind
from rbsample.profile.stacks import EMPTY_STACK, Stacks
from rbsample.profile.text import escape_control_chars
from rbsample.ruby.locals import ControlFrame
from rbsample.ruby.objects.iseqs import Iseq
from rbsample.ruby.stack.code_cache import CUT, FIBER, CodeCache, Codes, NewCode
from rbsample.ruby.stack.copy import Copier
from rbsample.ruby.stack.iseq_copy import body_of, copy_iseq
from rbsample.ruby.stack.offsets import Offsets
from rbsample.ruby.stack.unwinder import Unwinder
from rbsample.ruby.vm import Vm
from rbsample.target.memory import BadMemory

RAW_FRAME = struct.Struct("<qqQQQQQQ")

_CODE_BITS = 20  # of an id, as the cache holds 400,000 pieces at most
_UNRESOLVED = array("q", [-1])

# Roles. A handler stands in place of the frame before it. A builtin is Ruby code that passes for C, and hides
# the C methods and builtins that it calls. Nothing is shown above code that could not be named.
RUBY, HANDLER, C_METHOD, BUILTIN, BOUNDARY, VOID = range(6)


class Code(NamedTuple):
    role: int
    first: Frame | None = None  # its frame, with no line
    address: int = 0  # of its iseq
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
MARKER_CODES = {FIBER: Code(BOUNDARY), CUT: Code(BOUNDARY, FRAMES_CUT)}


def read_iseq(vm: Vm, at: Offsets, address: int) -> Iseq:
    return vm.iseqs.decode(copy_iseq(vm.memory, at, body_of(vm.memory, at, address))[0])


def name_code(vm: Vm, new: NewCode, prefix: str | None) -> Code:
    """`prefix` is its owner's, or None if that has no name to be trusted. Raises BadMemory."""
    _, _, _, address, kind, function, name, copy = new
    constants = vm.layout.constants
    if prefix is None:
        raise BadMemory("a method whose class could not be named")
    if not address:
        frame = Frame(escape_control_chars(prefix + vm.ids.name(name)), kind=Kind.C_METHOD)
        return Code(C_METHOD, frame, function=function if kind == constants["VM_METHOD_TYPE_CFUNC"] else 0)
    iseq = vm.iseqs.decode(copy)
    if iseq.passes_for_c:
        role = BUILTIN if constants["INTERNAL_IS_C"] else C_METHOD
        frame = Frame(iseq.name(prefix), kind=Kind.C_METHOD)
    else:
        role = HANDLER if iseq.is_handler and constants["RESCUE_REPLACES_PARENT"] else RUBY
        frame = Frame(iseq.name(prefix), iseq.path, 0, Kind.RUBY, iseq.first_line)
    return Code(role, frame, address, iseq)


def is_shown(role: int, shown_before: int) -> bool:
    """Whether a frame appears in the backtrace, given the role of the last one that did."""
    return shown_before != VOID and not (shown_before == BUILTIN and role in (C_METHOD, BUILTIN))


def shown_frames(codes: Mapping[int, Code], raw_frames: Iterable[tuple[int, ...]]) -> list[ControlFrame]:
    """Those of the backtrace, outermost first."""
    shown: list[ControlFrame] = []
    before = BOUNDARY
    for code_id, pc, ep, receiver, _, cfp, ec, _ in raw_frames:
        code = codes[code_id]
        if is_shown(code.role, before):
            if code.role == HANDLER and before != BOUNDARY:
                shown.pop()
            if frame := code.frame_at(pc):
                shown.append(ControlFrame(frame, code.address, ep, receiver, cfp, ec))
            before = code.role
    return shown


class Backtraces:
    """Turns the core's nodes, each a parent, a code and a pc, into stacks of frames."""

    def __init__(self) -> None:
        self.codes = dict(MARKER_CODES)
        self._parents, self._code_ids, self._pcs = (array("q", [0]) for _ in range(3))
        self.intern_into(Stacks())

    def __len__(self) -> int:
        return len(self._parents)

    def intern_into(self, stacks: Stacks) -> None:
        self.stacks = stacks
        self._frame_ids: dict[int, int] = {}  # of Ruby and C methods, by pc and code
        # By node: its stack, and the role of its last frame. Dicts would be mostly cache misses.
        self._stack_ids = array("q", [EMPTY_STACK]) + _UNRESOLVED * (len(self) - 1)
        self._roles = bytearray([BOUNDARY]) * len(self)

    def add_nodes(self, nodes: bytes) -> None:
        if words := array("q", nodes):
            self._parents += words[::3]
            self._code_ids += words[1::3]
            self._pcs += words[2::3]
            self._stack_ids += _UNRESOLVED * (len(words) // 3)
            self._roles += bytes(len(words) // 3)

    def innermost(self, node: int) -> Frame | None:
        stack = self.stack(node) if node > 0 else EMPTY_STACK
        return self.stacks.frames[self.stacks.leaves[stack]] if stack else None

    def stack(self, node: int) -> int:
        stack_ids = self._stack_ids
        if (stack := stack_ids[node]) >= 0:
            return stack
        parents, code_ids, pcs, roles = self._parents, self._code_ids, self._pcs, self._roles
        pending = []
        while stack < 0:
            pending.append(node)
            node = parents[node]
            stack = stack_ids[node]
        before, known_frame, push = roles[node], self._frame_ids.get, self.stacks.push
        for node in reversed(pending):
            frame_id = known_frame(pcs[node] << _CODE_BITS | code_ids[node])
            if frame_id is not None and before <= C_METHOD:
                stack, before = push(stack, frame_id), RUBY  # which hides no more than a C method does
            else:
                stack, before = self._push(stack, before, code_ids[node], pcs[node])
            stack_ids[node], roles[node] = stack, before
        return stack

    def _push(self, stack: int, before: int, code_id: int, pc: int) -> tuple[int, int]:
        code, stacks = self.codes[code_id], self.stacks
        if not is_shown(code.role, before):
            return stack, before
        if code.role == HANDLER and before != BOUNDARY:
            stack = stacks.parents[stack]
        if frame := code.frame_at(pc):
            frame_id = stacks.frame_id(frame)
            stack = stacks.push(stack, frame_id)
            if code.role in (RUBY, C_METHOD):
                self._frame_ids[pc << _CODE_BITS | code_id] = frame_id
        return stack, code.role


class FiberReader:
    """Reads the backtrace of a fiber that holds still, without a sampler."""

    def __init__(self, vm: Vm, at: Offsets) -> None:
        self.copier = Copier(vm.memory, at, lambda _fiber, _context: 0)
        self._vm = vm
        self._cache = CodeCache(Codes(), vm.memory, at)
        self._unwinder = Unwinder(vm.memory, at, self._cache)
        self._codes = dict(MARKER_CODES)
        self._prefixes = {0: ""}  # by owner

    def frames(self, context: int) -> list[ControlFrame]:
        """Raises BadMemory."""
        gc_state = self._cache.read_gc()
        raw_frames = self._unwinder.unwind([self.copier.fiber(context)], gc_state)
        self._vm.names.invalidate()
        self._codes.update(self._name_new_code())
        if any(self._codes[frame.code] is VOID_CODE for frame in raw_frames):
            raise BadMemory("code whose names can't be read")
        return shown_frames(self._codes, raw_frames)

    def _name_new_code(self) -> Iterator[tuple[int, Code]]:
        codes = self._cache.codes
        new_owners, new_codes = codes.take_new()
        for owner in new_owners:
            with suppress(BadMemory):
                prefix, name = self._vm.classes.fingerprinted_prefix(owner.address)
                if self._cache.name_owner(owner.id, name):
                    self._prefixes[owner.id] = prefix
            codes.owners[owner.id].is_void = owner.id not in self._prefixes
        for new in new_codes:
            named = VOID_CODE
            with suppress(BadMemory):
                named = name_code(self._vm, new, self._prefixes.get(new.owner))
            codes.records[new.id].is_void |= named is VOID_CODE
            yield new.id, named
