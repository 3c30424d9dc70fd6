"""From copies of fibers to the control frames of Ruby's backtrace (vm_backtrace.c). Twin of unwind.c."""

import math
import time
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from rbsample.ruby.gc import may_have_reused
from rbsample.ruby.stack.code_cache import CUT, FIBER, FIRST_CODE, CodeCache
from rbsample.ruby.stack.copy import MAX_DEPTH, FiberCopy, remember
from rbsample.ruby.stack.offsets import ABSENT, ADDRESS_MASK, Offsets, word_at
from rbsample.target.memory import WORD, BadMemory, Memory, pack_spans

_FLEETING_FRAMES = 6
_MAX_SCOPES = 200
_ENV_SIZE = 3 * WORD  # an environment ends in its method, the environment around it, and its flags
_ZJIT_C_FRAME = 1

Env = Sequence[int]


class RawFrame(NamedTuple):
    """An rb_control_frame_t (vm_core.h) whose code has an id. The compiled core packs the same words."""

    code: int
    pc: int = 0  # in words from the start of the code; -1 if it lies outside, as when a JIT has not stored it
    ep: int = 0
    receiver: int = 0
    flags: int = 0
    cfp: int = 0
    ec: int = 0
    first_local: int = 0  # of watched code, unless its environment is on the heap


class Overdue(BadMemory):
    """Each loop has its bound, but their product is hours, so a tick also has a limit of time."""


class Unwinder:
    def __init__(self, memory: Memory, at: Offsets, cache: CodeCache) -> None:
        self._memory = memory
        self._at = at
        self._cache = cache
        self._escaped: dict[int, Env] = {}  # closures move environments to the heap, where they stay put
        self._epoch = 0
        self.give_up_ns = math.inf

    def check_time(self) -> None:
        if time.monotonic_ns() >= self.give_up_ns:
            raise Overdue("a tick that takes too long")

    def unwind(
        self, fibers: Sequence[FiberCopy], gc_state: bytes, is_exact: bool = True, holds_gvl: bool = False
    ) -> list[RawFrame]:
        """Outermost first. Raises BadMemory if the copies make no sense."""
        cache = self._cache
        cache.note_gc(gc_state)
        if self._epoch != cache.epoch:
            self._epoch = cache.epoch
            self._escaped.clear()
        look_ups, known = self._look_ups(), len(cache.codes.records)
        try:
            try:
                return self._unwind_repairing(fibers, is_exact, holds_gvl)
            finally:
                if gc_state and look_ups != self._look_ups():
                    self._check_look_ups_were_in_time(gc_state, known)
        except BadMemory:
            self._escaped.clear()
            cache.forget_methods()
            raise

    def _look_ups(self) -> int:
        counters = self._cache.codes.counters
        return counters["cache_misses"] + counters["cache_rechecks"]

    def _check_look_ups_were_in_time(self, gc_state: bytes, known: int) -> None:
        """On a busy machine, what was looked up in the target may have been read much later than the copy.

        Then the code that has been added since there were `known` pieces is not to be trusted either.
        """
        records = self._cache.codes.records
        with suppress(BadMemory):
            if not may_have_reused(gc_state, now := self._cache.read_gc(), self._at.gc_bits):
                return
            self._cache.note_gc(now)
        for index in range(known, len(records)):
            records[FIRST_CODE + index].is_void = True
        raise BadMemory("code that may have been collected since it was on the stack")

    def _unwind_repairing(
        self, fibers: Sequence[FiberCopy], is_exact: bool, holds_gvl: bool
    ) -> list[RawFrame]:
        """From another CPU, the values of the innermost frames may be read after these have returned.

        On its own, a thread may have been stopped in vm_push_frame, with no frame yet on top.
        """
        running, size = fibers[0], self._at.frame_size
        try:
            return self._unwind_all(fibers, repairs=False)
        except BadMemory:
            if not is_exact:
                return self._unwind_all(fibers, repairs=True)
            if (
                not (self._at.pushes_before_filling and holds_gvl)
                or len(running.frames) <= size
                or running.cut
            ):
                raise
        below = running._replace(top=running.top + size, frames=running.frames[size:])
        frames = self._unwind_all([below, *fibers[1:]], repairs=False)
        self._cache.codes.counters["unfilled_frames"] += 1
        return frames

    def _unwind_all(self, fibers: Sequence[FiberCopy], repairs: bool) -> list[RawFrame]:
        frames: list[RawFrame] = []
        for fiber in reversed(fibers):
            frames += [RawFrame(FIBER)] if frames else []
            frames += self._unwind_fiber(fiber, repairs)
        return frames

    def _unwind_fiber(self, fiber: FiberCopy, repairs: bool) -> Iterator[RawFrame]:
        at, cache = self._at, self._cache
        words, depth = array("Q", fiber.frames), len(fiber.frames) // at.frame_size
        pcs, iseqs, eps, receivers, own_flags, jit_returns = (
            [0] * depth if offset == ABSENT else words[offset // WORD :: at.frame_size // WORD]
            for offset in (
                at.frame_pc,
                at.frame_iseq,
                at.frame_ep,
                at.frame_self,
                at.frame_flags,
                at.frame_jit_return,
            )
        )
        envs = self._envs(fiber, eps)
        for index in reversed(range(depth)):  # which counts from the innermost
            if index % 256 == 0:
                self.check_time()
            if fiber.cut and index + 1 == MAX_DEPTH // 2:
                yield RawFrame(CUT)
            pc, iseq, env = pcs[index], iseqs[index], envs[index]
            if jit_returns[index]:
                pc, iseq = self._jit_frame(fiber, jit_returns[index]) or (pc, iseq)
            word, flags = env[0], env[2] if at.frame_flags == ABSENT else own_flags[index]
            magic = flags & at.magic_mask
            sole = cache.sole_methods.get(iseq) if repairs and index < _FLEETING_FRAMES else 0
            if sole and sole != word:
                word, flags = sole, at.magic_method
            elif not flags & 1 or (magic == at.magic_cfunc and (iseq or not word)):
                raise BadMemory("a frame without its environment")
            elif magic != at.magic_cfunc:
                # A JIT may not have stored the pc of a method that has just begun.
                has_begun = pc or (not index and magic == at.magic_method)
                if index + 1 == depth or not iseq or magic == at.magic_ifunc or not has_begun:
                    continue  # Ruby hides it too
                word = self._method_word(fiber, env)
            code = cache.find(iseq, word)
            position = self._position(code, pc) if iseq else 0
            if position < 0 and index:
                raise BadMemory("a caller whose pc is not in its code")
            cfp = fiber.top + (index if index < MAX_DEPTH // 2 else index + fiber.cut) * at.frame_size
            distance = cache.codes.records[code].first_local
            first_local = word_at(fiber.values, eps[index] - distance - fiber.base) if distance >= 0 else 0
            yield RawFrame(
                code, position, eps[index], receivers[index], flags, cfp, fiber.address, first_local
            )

    def _position(self, code: int, pc: int) -> int:
        identity = self._cache.codes.records[code].identity
        position, rest = divmod(pc - identity.start & ADDRESS_MASK, WORD)
        return position if identity.words and position <= identity.words and not rest else -1

    def _jit_frame(self, fiber: FiberCopy, jit_return: int) -> tuple[int, int] | None:
        """ZJIT leaves the pc and the iseq stale, and the machine stack leads to the true ones (zjit.h)."""
        at = self._at
        if jit_return == _ZJIT_C_FRAME:
            return 0, 0
        depth = word_at(fiber.context, at.context_machine_stack) - jit_return
        if not 0 <= depth <= word_at(fiber.context, at.context_machine_stack_size):
            return None  # YJIT's is an address in its code
        address = self._memory.word(jit_return - WORD)
        return self._memory.word(address + at.jit_frame_pc), self._memory.word(address + at.jit_frame_iseq)

    def _method_word(self, fiber: FiberCopy, env: Env) -> int:
        """A block's method is that of the nearest environment around it that has one (VM_ENV_PREV_EP)."""
        for _ in range(_MAX_SCOPES):
            word, outer, flags = env
            if flags & self._at.flag_local or self._cache.method_entry(word):
                return word
            (env,) = self._envs(fiber, [outer & ~3])
        raise BadMemory("environments without end")

    def _envs(self, fiber: FiberCopy, eps: Sequence[int]) -> list[Env]:
        """The last three words of each. Those that the copy lacks are read in one call."""
        found: dict[int, Env] = {}
        missing = []
        for ep in eps:
            offset = ep + WORD - _ENV_SIZE - fiber.base
            if 0 <= offset <= len(fiber.values) - _ENV_SIZE:
                found[ep] = array("Q", fiber.values[offset : offset + _ENV_SIZE])
            elif ep in self._escaped:
                found[ep] = self._escaped[ep]
            else:
                missing.append(ep)
        if missing:
            spans = pack_spans([(ep + WORD - _ENV_SIZE, _ENV_SIZE) for ep in missing])
            words = array("Q", self._memory.read_packed(spans, len(missing) * _ENV_SIZE))
            for index, ep in enumerate(missing):
                found[ep] = words[3 * index : 3 * index + 3]
                if not fiber.base <= ep < fiber.end:
                    remember(self._escaped, ep, found[ep])
        if self._at.frame_flags == ABSENT:
            return [found[ep] for ep in eps]
        # Before 2.4 the flags are in the frame, and an environment ends with its pointer to the outer one.
        return [(found[ep][1], found[ep][2], found[ep][2]) for ep in eps]
