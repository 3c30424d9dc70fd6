"""Stacks with frames hidden, libraries folded, lines blamed and roots added."""

import re
from collections.abc import Sequence

from rbsample.profile.analysis.names import display_name, file_of
from rbsample.profile.analysis.origins import Origin, library_frame, origin_of, source_of
from rbsample.profile.analysis.rewriting.blame import Charges
from rbsample.profile.frames import UNREADABLE, WAITING_FOR_CPU, Frame, Kind
from rbsample.profile.stacks import EMPTY_STACK, Stacks

ALL_HIDDEN = Frame("(hidden)", kind=Kind.MARKER)


class FramePattern:
    """Tells the frames whose name or file matches any of some regular expressions."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]

    def matches(self, frame: Frame) -> bool:
        texts = filter(None, (display_name(frame), frame.name, file_of(frame)))
        return any(pattern.search(text) for text in texts for pattern in self._patterns)


class StackPattern:
    """Tells the stacks that hold a matching frame. `stacks` may go on growing."""

    def __init__(self, stacks: Stacks, patterns: Sequence[str]) -> None:
        self._stacks = stacks
        self._pattern = FramePattern(patterns)
        self._by_frame = bytearray()
        self._by_stack = bytearray(1)

    def matches(self) -> bytearray:
        """A byte for each stack, which is 1 where it matches."""
        stacks, by_frame, by_stack = self._stacks, self._by_frame, self._by_stack
        by_frame.extend(map(self._pattern.matches, stacks.frames[len(by_frame) :]))
        done = len(by_stack)
        for parent, leaf in zip(stacks.parents[done:], stacks.leaves[done:], strict=True):
            by_stack.append(by_stack[parent] or by_frame[leaf])
        return by_stack


class Rewriter:
    """Copies stacks from `source` into `stacks`, each only once."""

    def __init__(self, source: Stacks, hide: Sequence[str], app_only: bool) -> None:
        self.stacks = Stacks()
        self._source = source
        self._hide = FramePattern(hide)
        self._app_only = app_only
        self._copies: dict[int, dict[int, int]] = {}  # by root, then by stack of the source
        self._frames: dict[int, int | None] = {}  # the id of each frame's copy; None if it is hidden
        self._libraries: dict[int, Origin] = {}  # the copies that stand for a library
        self._foldable: set[int] = set()  # the copies that vanish when a library calls them

    def copy(self, stack: int, root: int) -> int:
        """The rewritten `stack` on top of `root`, which is one of `self.stacks`."""
        copies = self._copies.get(root)
        if copies is None:
            copies = self._copies[root] = {EMPTY_STACK: root}
        parents, leaves = self._source.parents, self._source.leaves
        missing = []
        while (copy := copies.get(stack)) is None:
            missing.append(stack)
            stack = parents[stack]
        for stack in reversed(missing):
            copy = copies[stack] = self._push(copy, leaves[stack])
        return self.stacks.intern([ALL_HIDDEN], root) if copy == root else copy

    def _push(self, stack: int, source_frame: int) -> int:
        if source_frame not in self._frames:
            self._frames[source_frame] = self._copy_frame(self._source.frames[source_frame])
        frame = self._frames[source_frame]
        if frame is None:
            return stack
        if frame in self._foldable and stack and (caller := self._libraries.get(self.stacks.leaves[stack])):
            if caller is Origin.GEM or self._libraries.get(frame) is not Origin.GEM:
                return stack
            stack = self.stacks.parents[stack]  # folded frames are named after their first gem
        return self.stacks.push(stack, frame)

    def _copy_frame(self, frame: Frame) -> int | None:
        if frame not in (UNREADABLE, WAITING_FOR_CPU) and self._hide.matches(frame):
            return None
        origin = origin_of(frame)
        if not self._app_only or origin not in (Origin.GEM, Origin.STDLIB, Origin.C, Origin.NATIVE):
            return self.stacks.frame_id(frame)
        if frame.kind is Kind.RUBY and (source := source_of(frame.path)).library:
            frame = library_frame(source)
        frame_id = self.stacks.frame_id(frame)
        self._foldable.add(frame_id)
        if frame.kind is Kind.GROUP:
            self._libraries[frame_id] = origin
        return frame_id


class BlamingRewriter:
    """A Rewriter for --blame. Frames are hidden first, so a hidden line is never blamed."""

    def __init__(self, source: Stacks, hide: Sequence[str]) -> None:
        self.stacks = Stacks()
        self._hider = Rewriter(source, hide, app_only=False) if hide else None
        self._charges = Charges(self._hider.stacks if self._hider else source)
        self._copies: dict[tuple[int, int], int] = {}

    def copy(self, stack: int, root: int) -> int:
        if (stack, root) not in self._copies:
            shown = self._hider.copy(stack, EMPTY_STACK) if self._hider else stack
            self._copies[stack, root] = self.stacks.intern(self._charges.frames(shown), root)
        return self._copies[stack, root]
