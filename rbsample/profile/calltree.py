"""The tree of calls, with a node for each path of methods or lines."""

from collections import defaultdict

from rbsample.profile.frames import Frame, Kind
from rbsample.profile.names import method_of
from rbsample.profile.stacks import EMPTY_STACK
from rbsample.profile.tables import Grouping, Identity
from rbsample.profile.weights import Weights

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
        weights, numbers = self._weights, self._grouping.numbers()
        leaves = weights.stacks.leaves
        groups = defaultdict(list)
        for stack in node.stacks:
            for child in weights.children(stack):
                groups[numbers[leaves[child]]].append(child)
        nodes = [Node(self._grouping.frames[number], stacks, weights) for number, stacks in groups.items()]
        return sorted(nodes, key=lambda child: (-child.total_ns, child.frame[:3]))
