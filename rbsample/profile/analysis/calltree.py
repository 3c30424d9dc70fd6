"""The tree of calls, with a node for each path of methods or lines."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from rbsample.profile.analysis.names import method_of, order_of
from rbsample.profile.analysis.tables import Grouping, Identity
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.stacks import EMPTY_STACK

ROOT = Frame("all", kind=Kind.GROUP)


class Node:
    __slots__ = ("frame", "self_ns", "self_samples", "stacks", "total_ns", "total_samples")

    def __init__(self, frame: Frame, stacks: list[int], weights: Weights) -> None:
        self.frame = frame
        self.stacks = stacks  # those that this node merges
        self.self_ns = sum(map(weights.self_ns.__getitem__, stacks))
        self.total_ns = sum(map(weights.total_ns.__getitem__, stacks))
        self.self_samples = sum(map(weights.self_samples.__getitem__, stacks))
        self.total_samples = sum(map(weights.total_samples.__getitem__, stacks))


class CallTree:
    """Nodes are made when asked for, from `weights` as it then is, so a view pays only for what it shows."""

    def __init__(self, weights: Weights, identity: Identity = method_of) -> None:
        self._weights = weights
        self._grouping = Grouping(weights.stacks, identity)

    def root(self) -> Node:
        return Node(ROOT, [EMPTY_STACK], self._weights)

    def children(self, node: Node) -> list[Node]:
        """What `node` calls, most time first."""
        weights = self._weights
        groups = self._group(child for stack in node.stacks for child in weights.children(stack))
        nodes = [Node(self._grouping.frames[number], stacks, weights) for number, stacks in groups.items()]
        return sorted(nodes, key=lambda child: (-child.total_ns, child.frame[:3]))

    def walk(self) -> Iterator[tuple[int, Frame, list[int]]]:
        """Every node but the root, depth first, as its number of callers, its frame and its stacks.

        The order depends on the frames alone, not on when each was first seen.
        """
        numbers, leaves = self._grouping.numbers(), self._weights.stacks.leaves
        frames, children = self._grouping.frames, self._weights.children
        keys = list(map(order_of, frames))
        pending = [(-1, 0, [EMPTY_STACK])]
        while pending:
            depth, number, stacks = pending.pop()
            if depth >= 0:
                yield depth, frames[number], stacks
            above = children(stacks[0]) if len(stacks) == 1 else [c for s in stacks for c in children(s)]
            if len(above) == 1:
                pending.append((depth + 1, numbers[leaves[above[0]]], above))
            elif above:
                groups = self._group(above)
                for number in sorted(groups, key=keys.__getitem__, reverse=True):
                    pending.append((depth + 1, number, groups[number]))

    def _group(self, stacks: Iterable[int]) -> dict[int, list[int]]:
        numbers, leaves = self._grouping.numbers(), self._weights.stacks.leaves
        groups = defaultdict(list)
        for stack in stacks:
            groups[numbers[leaves[stack]]].append(stack)
        return groups
