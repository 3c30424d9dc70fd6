"""The plain way to read a stack: copy it, walk its control frames, and name each (vm_backtrace.c).

Snapshots, core files and the checks at attach use it, and the tests compare the compiled core with it.
"""

from array import array
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rbsample.ruby.gc import gc_progress, may_have_reused
from rbsample.ruby.objects.basic import read_slot, read_words
from rbsample.ruby.stack.call_sites import FORWARDS, METHOD_MISSING, call_kind, called_id
from rbsample.ruby.stack.copy import MAX_DEPTH, FiberCopy, copy_fiber
from rbsample.ruby.stack.iseq_copy import body_of, copy_iseq
from rbsample.ruby.stack.names import CUT_CODE, FIBER_CODE, Code, RawFrame, c_method, ruby_code
from rbsample.ruby.stack.offsets import ABSENT, offsets_of, word_at
from rbsample.ruby.vm import Vm
from rbsample.target.memory import WORD, BadMemory

_MAX_SCOPES = 200
_MAX_CACHED = 20_000
_CHECKED_CALLS = 8  # a read takes too little time for more frames than this to be replaced
_ZJIT_C_FRAME = 1
_INT = (1 << 32) - 1


class _Env(NamedTuple):
    """The last three words of an environment."""

    method: int  # or the lexical scope, or the holder of $~ and $_
    outer: int
    flags: int


class _Named(NamedTuple):
    code: Code
    body: bytes  # of its iseq
    called_id: int  # 0 for a block, and for code outside any method


class StackReader:
    """Every method raises BadMemory if what it reads makes no sense."""

    def __init__(self, vm: Vm) -> None:
        self.at = offsets_of(vm)
        self._vm = vm
        self._memory = vm.memory
        self._named: dict[tuple[int, int], _Named] = {}  # until the GC may have freed or moved an object
        self._gc_progress = 0

    def copy(self, context: int) -> FiberCopy:
        return copy_fiber(self._memory, self.at, context)

    def unwind(self, fibers: Sequence[FiberCopy], gc_state: bytes, is_moving: bool = False) -> list[RawFrame]:
        """Outermost first. `fibers` has the running one first, and `gc_state` was read before them."""
        vm, progress = self._vm, gc_progress(gc_state, self._vm.gc_bits)
        if not gc_state or progress != self._gc_progress or len(self._named) > _MAX_CACHED:
            self._named, self._gc_progress = {}, progress
        vm.names.invalidate()
        frames: list[tuple[RawFrame, _Named | None]] = []
        for fiber in reversed(fibers):
            frames += [(RawFrame(FIBER_CODE), None)] if frames else []
            frames += self._walk(fiber)
        if gc_state and may_have_reused(gc_state, vm.gc_state(), vm.gc_bits):
            raise BadMemory("code that may have been collected since it was on the stack")
        for (caller, calling), (callee, called) in pairwise(frames[-_CHECKED_CALLS:] if is_moving else ()):
            if calling and called and not self._is_called(caller, calling, callee, called):
                raise BadMemory("a callee that its caller does not call")
        return [frame for frame, _ in frames]

    def read(self, context: int) -> list[RawFrame]:
        """Of a fiber that holds still."""
        gc_state = self._vm.gc_state()
        return self.unwind([self.copy(context)], gc_state)

    def read_outermost(self, context: int, count: int) -> list[RawFrame]:
        """The first few control frames, which stay while the rest of a stack comes and goes."""
        gc_state, fiber, size = self._vm.gc_state(), self.copy(context), self.at.frame_size
        kept = fiber.frames[-count * size :]
        top = fiber.top + len(fiber.frames) + fiber.cut * size - len(kept)
        return self.unwind([fiber._replace(top=top, frames=kept, cut=0)], gc_state)

    def _walk(self, fiber: FiberCopy) -> Iterator[tuple[RawFrame, _Named | None]]:
        at, depth = self.at, len(fiber.frames) // self.at.frame_size
        for index in reversed(range(depth)):  # which counts from the innermost
            if fiber.cut and index + 1 == MAX_DEPTH // 2:
                yield RawFrame(CUT_CODE), None
            fields = fiber.frames[index * at.frame_size : (index + 1) * at.frame_size]
            (pc, iseq), ep = self._pc_and_iseq(fiber, fields), word_at(fields, at.frame_ep)
            env = self._env(fiber, ep)
            flags = env.flags if at.frame_flags == ABSENT else word_at(fields, at.frame_flags)
            magic = flags & at.magic_mask
            if not flags & 1 or (magic == at.magic_cfunc and (iseq or not env.method)):
                raise BadMemory("a frame without its environment")
            # A JIT may not have stored the pc of a method that has just begun.
            has_begun = pc or (not index and magic == at.magic_method)
            is_ruby = iseq and has_begun and magic != at.magic_ifunc and index + 1 < depth
            if magic != at.magic_cfunc and not is_ruby:
                continue  # Ruby hides it too
            key = iseq, self._method_of(fiber, env) if iseq else self._method_entry(env.method)
            named = self._named.get(key) or self._named.setdefault(key, self._name(*key))
            position, rest = divmod(pc - word_at(named.body, at.body_code), WORD) if iseq else (0, 0)
            if iseq and (rest or not 0 <= position <= word_at(named.body, at.body_code_words) & _INT):
                if index:
                    raise BadMemory("a caller whose pc is not in its code")
                position = -1
            cfp = fiber.top + (index if index < MAX_DEPTH // 2 else index + fiber.cut) * at.frame_size
            receiver = word_at(fields, at.frame_self)
            yield RawFrame(named.code, position, flags, cfp, iseq, ep, receiver, fiber.address), named

    def _pc_and_iseq(self, fiber: FiberCopy, fields: bytes) -> tuple[int, int]:
        """ZJIT leaves them stale, and the machine stack leads to the true ones (zjit.h)."""
        at, jit_return = self.at, word_at(fields, self.at.frame_jit_return)
        if jit_return == _ZJIT_C_FRAME:
            return 0, 0
        depth = word_at(fiber.context, at.context_machine_stack) - jit_return
        if jit_return and 0 <= depth <= word_at(fiber.context, at.context_machine_stack_size):
            address = self._memory.word(jit_return - WORD)
            return self._memory.word(address + at.jit_frame_pc), self._memory.word(
                address + at.jit_frame_iseq
            )
        return word_at(fields, at.frame_pc), word_at(fields, at.frame_iseq)

    def _env(self, fiber: FiberCopy, ep: int) -> _Env:
        """It is among the values, unless a closure has moved it to the heap."""
        offset = ep - 2 * WORD - fiber.base
        if 0 <= offset <= len(fiber.values) - 3 * WORD:
            words = array("Q", fiber.values[offset : offset + 3 * WORD])
        else:
            words = read_words(self._memory, ep - 2 * WORD, 3)
        # Before 2.4 the flags are in the frame, and an environment ends with its pointer to the outer one.
        return _Env(*words) if self.at.frame_flags == ABSENT else _Env(words[1], words[2], words[2])

    def _method_of(self, fiber: FiberCopy, env: _Env) -> int:
        """A block's method is that of the nearest environment around it that has one (VM_ENV_PREV_EP)."""
        for _ in range(_MAX_SCOPES):
            if (method := self._method_entry(env.method)) or env.flags & self.at.flag_local:
                return method
            env = self._env(fiber, env.outer & ~3)
        raise BadMemory("environments without end")

    def _method_entry(self, word: int) -> int:
        """As rb_vm_frame_method_entry. The holder of $~ and $_ keeps the word that it displaced."""
        at = self.at
        for is_first in (True, False) if word else ():
            slot = read_slot(self._memory, word)
            kind = word_at(slot, 0) & at.imemo_mask
            if kind == at.imemo_method:
                return word
            if kind not in (at.imemo_svar, at.imemo_cref):
                raise BadMemory("an environment without a method entry")
            if not (kind == at.imemo_svar and is_first and (word := word_at(slot, at.svar_method))):
                break
        return 0

    def _name(self, iseq: int, method: int) -> _Named:
        at, vm = self.at, self._vm
        entry = read_slot(self._memory, method) if method else b""
        definition = (
            self._memory.read(word_at(entry, at.method_definition), at.definition_size) if method else b""
        )
        kind, function = (
            word_at(definition, 0) & at.definition_type_mask,
            word_at(definition, at.definition_code),
        )
        name, called = word_at(definition, at.definition_id), word_at(entry, at.method_called_id)
        owner = (name != called and word_at(definition, at.definition_owner)) or word_at(
            entry, at.method_owner
        )
        prefix = vm.classes.prefix(owner) if method else ""
        is_ruby = method and kind == at.definition_type_iseq
        if not iseq:
            if is_ruby or not method:
                raise BadMemory("a C frame without a C method")
            return _Named(c_method(vm, prefix + vm.ids.name(name), kind, function), b"", called)
        copy = copy_iseq(self._memory, at, body_of(self._memory, at, iseq))
        is_method = word_at(copy.body, at.body_type) & _INT == at.body_type_method
        if is_method and (not method or (is_ruby and function != iseq)):
            raise BadMemory("a frame with another method's entry")
        return _Named(ruby_code(vm, prefix, copy), copy.body, called if is_method else 0)

    def _is_called(self, caller: RawFrame, calling: _Named, callee: RawFrame, called: _Named) -> bool:
        """False for most torn stacks, and for the few true ones in which the VM itself made a call."""
        is_from_c = callee.iseq and callee.flags & self.at.flag_finish
        if (
            not (caller.iseq and called.called_id)
            or is_from_c
            or caller.cfp != callee.cfp + self.at.frame_size
        ):
            return True
        named, name_of = called_id(self._memory, self.at, calling.body, caller.pc), self._vm.ids.name_if_any
        return named is not None and (
            named in (0, called.called_id)
            or call_kind(name_of(named)) == FORWARDS
            or call_kind(name_of(called.called_id)) == METHOD_MISSING
        )
