"""The one stack walker: from a copy of a fiber's stack to the frames of Ruby's own backtrace."""

from collections.abc import Mapping
from operator import eq
from typing import NamedTuple

from rbsample.profile.frames import FRAMES_CUT
from rbsample.ruby.frame_keys import FrameKeys
from rbsample.ruby.levels import BUILTIN, HANDLER, HIDDEN, RUBY, Key, Level, Levels
from rbsample.ruby.stack_copy import StackCopy
from rbsample.target.memory import BadMemory, Memory
from rubystructs.layout import Layout

MAX_DEPTH = 4000  # control frames of one fiber; a deeper stack keeps both ends

# A control frame's level and flags; the stack up to and including it; and whether it is within a builtin.
Step = tuple[Level, int, int, bool]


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
        self._levels = levels
        self._reader = FrameKeys(memory, layout, levels.methods)
        self._finish_flag = layout.constants["VM_FRAME_FLAG_FINISH"]
        self._frame_size = layout.sizes["frame"]
        self._keys: list[Key] = []
        self._setting = (0, 0, False)
        self._top = self._cut = self._collections = 0

    def walk(self, copy: StackCopy, below: int, is_exact: bool = True) -> int:
        """The stack that is `below` with the copy's frames on top. BadMemory if they make no sense."""
        try:
            return self._walk(copy, below, {})
        except BadMemory:
            if is_exact:
                raise
        stack = self._walk(copy, below, self._levels.sole_methods)
        self.has_stayed = False
        return stack

    def _walk(self, copy: StackCopy, below: int, sole_methods: Mapping[int, int]) -> int:
        frames, size, reader = copy.frames, self._frame_size, self._reader
        self._top = copy.top
        self._cut = max(len(frames) // size - MAX_DEPTH, 0)
        if self._cut:
            frames = frames[: MAX_DEPTH // 2 * size] + frames[-MAX_DEPTH // 2 * size :]
        setting = (self._levels.era, below, bool(self._cut))
        is_fresh = setting != self._setting
        self._setting = (0, 0, False)  # until the walk has succeeded
        if self._collections != self._levels.collections:
            self._collections = self._levels.collections
            reader.forget_environments()
        kept, keys, flags = reader.read(frames, copy, is_fresh, sole_methods)
        self.has_stayed = reader.has_stayed
        if len(keys) > 1 and not is_fresh:
            # Closures move to another address at each call, yet are the same frames.
            same = [*map(eq, keys[:-1], self._keys[kept:-1]), False].index(False)
            kept, keys, flags = kept + same, keys[same:], flags[same:]
        self._keys[kept:] = keys
        del self.steps[kept:]
        stack = self._extend(keys, flags, below)
        self._setting = setting
        return stack

    @property
    def method_slots(self) -> list[int]:
        return self._reader.slots

    def last_walk(self) -> Walk:
        return Walk(
            self.steps.copy(), self._setting[1], self._top, self._cut, self._frame_size, self._finish_flag
        )

    def _extend(self, keys: list[Key], all_flags: list[int], below: int) -> int:
        steps, stacks = self.steps, self._levels.stacks
        push = stacks.push
        stack, is_within_builtin = steps[-1][2:] if steps else (below, False)
        cut_at = MAX_DEPTH // 2 if self._cut else -1
        depth = len(steps)
        innermost = depth + len(keys) - 1
        for (role, frame_id, level), flags in zip(self._levels.look_up(keys), all_flags, strict=True):
            if depth == cut_at:
                stack = stacks.intern([FRAMES_CUT], stack)
            if role <= HANDLER:
                if not level.pc and depth != innermost:
                    raise BadMemory("a caller whose pc is not in its code")
                if role != RUBY and stack != below and depth != cut_at:
                    stack = stacks.parents[stack]
                stack, is_within_builtin = push(stack, frame_id), False
            elif role != HIDDEN and not is_within_builtin:
                stack, is_within_builtin = push(stack, frame_id), role == BUILTIN
            steps.append((level, flags, stack, is_within_builtin))
            depth += 1
        return stack
