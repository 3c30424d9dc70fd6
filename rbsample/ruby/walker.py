"""The one stack walker: from a copy of a fiber's stack to the frames of Ruby's own backtrace."""

from bisect import bisect_left
from typing import NamedTuple

from rbsample.profile.frames import FRAMES_CUT
from rbsample.ruby.levels import BUILTIN, HANDLER, HIDDEN, HIDDEN_KEY, RUBY, Key, Level, Levels
from rbsample.ruby.objects import read_words
from rbsample.ruby.stack_copy import StackCopy
from rbsample.target.memory import WORD, BadMemory, Memory
from rubystructs.layout import Layout

MAX_DEPTH = 4000  # control frames of one fiber; a deeper stack keeps both ends

_MAX_SCOPES = 200
_ENV_WORDS = 3


class Step(NamedTuple):
    """A control frame, and the walk up to and including it."""

    level: Level
    flags: int
    stack: int
    is_within_builtin: bool


class Walk(NamedTuple):
    """What a walk of one fiber found, for another thread to go through while the walker moves on."""

    steps: list[Step]
    below: int
    top: int  # the address of the innermost control frame
    cut: int  # control frames left out of the middle
    frame_size: int
    finish_flag: int


class Walker:
    """Walks only the frames that differ from the last copy's: real stacks change at the top."""

    def __init__(self, memory: Memory, layout: Layout, levels: Levels) -> None:
        self.steps: list[Step] = []  # outermost first
        self.has_stayed = False  # the last walk found the frames of the one before, but for the innermost pc
        self._memory = memory
        self._levels = levels
        self._constants = layout.constants
        self._frame_size = layout.sizes["frame"]
        self._word_indexes = [layout.offset(f"frame.{name}") // WORD for name in ("pc", "iseq", "ep")]
        # Where a frame's flags are in the frame, an environment has two words instead of three.
        self._flags_index = layout.offset("frame.flags") // WORD if layout.has("frame.flags") else None
        self._method_slot = -2 if self._flags_index is None else -1
        self._moving = layout.offset("frame.iseq")  # pc and sp come first
        self._frames = b""
        self._setting = (0, 0, False)
        self._top = self._cut = 0
        # A C method's frame does not say which method it is, so its word on the value stack is compared too.
        self._c_depths: list[int] = []
        self._c_slots: list[int] = []
        self._c_words: list[int] = []

    def walk(self, copy: StackCopy, below: int) -> int:
        """The stack that is `below` with the copy's frames on top. BadMemory if they make no sense."""
        frames, size = copy.frames, self._frame_size
        self._top = copy.top
        self._cut = max(len(frames) // size - MAX_DEPTH, 0)
        if self._cut:
            frames = frames[: MAX_DEPTH // 2 * size] + frames[-MAX_DEPTH // 2 * size :]
        setting = (self._levels.era, below, bool(self._cut))
        self.has_stayed = len(frames) == len(self._frames) and frames.endswith(self._frames[self._moving :])
        kept = self._unchanged(frames, copy) if setting == self._setting else 0
        self._frames = b""  # until the walk has succeeded
        at = bisect_left(self._c_depths, kept)
        del self.steps[kept:], self._c_depths[at:], self._c_slots[at:], self._c_words[at:]
        if kept * size < len(frames):
            self._extend(*self._keys(frames, kept, copy), below)
        self._frames, self._setting = frames, setting
        return self.steps[-1].stack if self.steps else below

    def last_walk(self) -> Walk:
        finish = self._constants["VM_FRAME_FLAG_FINISH"]
        return Walk(self.steps.copy(), self._setting[1], self._top, self._cut, self._frame_size, finish)

    def _unchanged(self, frames: bytes, copy: StackCopy) -> int:
        """How many of the outermost frames are as they were."""
        before, size = self._frames, self._frame_size
        low, high = 0, min(len(before), len(frames)) // size
        if self.has_stayed:
            low = high = max(high - 1, 0)
        while low < high:
            middle = (low + high + 1) // 2
            if frames.endswith(before[-middle * size :]):
                low = middle
            else:
                high = middle - 1
        try:
            count = bisect_left(self._c_depths, low)
            if list(map(copy.values.__getitem__, self._c_slots[:count])) == self._c_words[:count]:
                return low
        except IndexError:
            pass
        return 0

    def _keys(self, frames: bytes, depth: int, copy: StackCopy) -> tuple[list[Key], list[int]]:
        """The key and the flags of each frame from `depth` inward."""
        constants = self._constants
        mask, c_magic = constants["VM_FRAME_MAGIC_MASK"], constants["VM_FRAME_MAGIC_CFUNC"]
        local = constants["VM_ENV_FLAG_LOCAL"]
        pc_index, iseq_index, ep_index = self._word_indexes
        flags_index, method_slot = self._flags_index, self._method_slot
        words = memoryview(frames).cast("Q")
        stride = self._frame_size // WORD
        values, base = copy.values, copy.base
        limit = len(values)
        keys, all_flags = [], []
        for at in range(len(words) - (depth + 1) * stride, -1, -stride):
            pc, iseq, ep = words[at + pc_index], words[at + iseq_index], words[at + ep_index]
            env, slot = values, (ep - base) >> 3
            if not 2 <= slot < limit:
                env, slot = self._escaped(ep), 2
            flags = env[slot] if flags_index is None else words[at + flags_index]
            magic = flags & mask
            word = env[slot + method_slot]
            if not flags & 1 or (magic == c_magic and (iseq or not word)):
                raise BadMemory("a frame without its environment")
            if magic == c_magic:
                key = (0, 0, word)
                if env is values:
                    self._c_depths.append(depth)
                    self._c_slots.append(slot + method_slot)
                    self._c_words.append(word)
            elif not (depth and iseq) or (not pc and (at or magic != constants["VM_FRAME_MAGIC_METHOD"])):
                key = HIDDEN_KEY  # as Ruby does, but a JIT may not have stored the pc of a method just begun
            elif env[slot] & local:
                key = (pc, iseq, word)
            elif magic == constants["VM_FRAME_MAGIC_IFUNC"]:
                key = HIDDEN_KEY
            else:
                key = (pc, iseq, self._enclosing_method(word, env[slot + method_slot + 1], copy))
            keys.append(key)
            all_flags.append(flags)
            depth += 1
        return keys, all_flags

    def _enclosing_method(self, word: int, outer: int, copy: StackCopy) -> int:
        """A block's method is that of the nearest environment around it that has one."""
        for _ in range(_MAX_SCOPES):
            if word and self._levels.methods.behind(word):
                return word
            outer &= ~3
            env, slot = copy.values, (outer - copy.base) >> 3
            if not 2 <= slot < len(env):
                env, slot = self._escaped(outer), 2
            word, outer = env[slot + self._method_slot], env[slot + self._method_slot + 1]
            if env[slot] & self._constants["VM_ENV_FLAG_LOCAL"]:
                return word
        raise BadMemory("environments without end")

    def _escaped(self, ep: int) -> "list[int]":
        """The last words of an environment that a closure has moved to the heap."""
        return read_words(self._memory, ep - (_ENV_WORDS - 1) * WORD, _ENV_WORDS).tolist()

    def _extend(self, keys: list[Key], all_flags: list[int], below: int) -> None:
        steps, stacks = self.steps, self._levels.stacks
        stack, is_within_builtin = steps[-1][2:] if steps else (below, False)
        cut_at = MAX_DEPTH // 2 if self._cut else -1
        innermost = len(steps) + len(keys) - 1
        for (role, frame_id, level), flags in zip(self._levels.look_up(keys), all_flags, strict=True):
            depth = len(steps)
            if depth == cut_at:
                stack = stacks.intern([FRAMES_CUT], stack)
            if level.iseq and not level.pc and depth != innermost:
                raise BadMemory("a caller whose pc is not in its code")
            if role <= HANDLER:
                if role != RUBY and stack != below and depth != cut_at:
                    stack = stacks.parents[stack]
                stack, is_within_builtin = stacks.push(stack, frame_id), False
            elif role != HIDDEN and not is_within_builtin:
                stack, is_within_builtin = stacks.push(stack, frame_id), role == BUILTIN
            steps.append(Step(level, flags, stack, is_within_builtin))
