"""Stacks, interned as a tree of shared prefixes."""

from array import array
from collections.abc import Iterable

from rbsample.profile.frames import Frame

EMPTY_STACK = 0


class Stacks:
    """Stack `n` is stack `parents[n]` with `frames[leaves[n]]` on top. A parent precedes its children."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.parents = array("I", [EMPTY_STACK])
        self.leaves = array("I", [0])
        self._frame_ids: dict[Frame, int] = {}
        self._branches: dict[int, int] = {}  # the stacks that don't come just after their parents, as most do
        self._indexed = True

    def __len__(self) -> int:
        return len(self.parents)

    def frame_id(self, frame: Frame) -> int:
        if not self._indexed:
            self._index()
        found = self._frame_ids.get(frame)
        if found is None:
            found = self._frame_ids[frame] = len(self.frames)
            self.frames.append(frame)
        return found

    def push(self, stack: int, frame_id: int) -> int:
        """The stack that is `stack` with one more frame on top."""
        if not self._indexed:
            self._index()
        parents, found = self.parents, stack + 1
        if found < len(parents):
            if parents[found] == stack and self.leaves[found] == frame_id:
                return found
            found = self._branches.setdefault(stack << 32 | frame_id, len(parents))
            if found < len(parents):
                return found
        parents.append(stack)
        self.leaves.append(frame_id)
        return found

    def intern(self, frames: Iterable[Frame], stack: int = EMPTY_STACK) -> int:
        """The stack that is `stack` with `frames` on top, outermost first."""
        for frame in frames:
            stack = self.push(stack, self.frame_id(frame))
        return stack

    def frame_ids(self, stack: int) -> list[int]:
        """The frames of `stack` as indexes into `frames`, outermost first."""
        parents, leaves = self.parents, self.leaves
        found = []
        while stack:
            found.append(leaves[stack])
            stack = parents[stack]
        found.reverse()
        return found

    def frames_of(self, stack: int) -> list[Frame]:
        """The frames of `stack`, outermost first."""
        return [self.frames[frame_id] for frame_id in self.frame_ids(stack)]

    def extend(self, frames: Iterable[Frame], parents: Iterable[int], leaves: Iterable[int]) -> None:
        """Append entries that were interned elsewhere."""
        self.frames.extend(frames)
        self.parents.extend(parents)
        self.leaves.extend(leaves)
        self._indexed = False

    def _index(self) -> None:
        # Built on demand: the index is larger than the tree, and readers seldom need it.
        self._frame_ids = {frame: index for index, frame in enumerate(self.frames)}
        pairs = enumerate(zip(self.parents, self.leaves, strict=True))
        self._branches = {parent << 32 | leaf: n for n, (parent, leaf) in pairs if n > parent + 1}
        self._indexed = True
