"""The call tree. Its hot paths are open until the user says otherwise."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from rbsample.profile.analysis.calltree import Node
from rbsample.ui.columns import SHARE_WIDTH, Columns
from rbsample.ui.paint import Line
from rbsample.ui.top.methods import FrameItem, FrameView
from rbsample.ui.top.view import Context

_OPENS_ITSELF = 0.05  # a node with this share of the tree
_SHOWN_UNASKED = 0.01  # a child with this share of a node that opened itself
_MOST_ROWS_UNASKED = 5000
_LEVEL = 2  # cells


class _Place(NamedTuple):
    """A node, and where it stands in the drawing."""

    node: Node
    key: int  # the same for the same path of frames, whenever it is worked out
    parent: int | None  # index of its row
    branch: str  # the lines to its left
    trunk: str  # those to the left of what it calls


class TreeView(FrameView):
    """An only child stands straight below its caller, or a Rails stack would run off the screen."""

    def __init__(self) -> None:
        super().__init__()
        self._opened: dict[Hashable, bool] = {}  # by the user
        self._parents: list[int | None] = []
        self._has_open_children: set[int] = set()

    def find_items(self, context: Context) -> Sequence[FrameItem]:
        tree = context.figures.tree
        roots = _outermost_matches(context) if context.filter else tree.children(tree.root())
        whole_ns = sum(root.total_ns for root in roots)
        items: list[FrameItem] = []
        self._parents, self._has_open_children = [], set()
        pending = _places(roots, 0, None, "")
        while pending:
            node, key, parent, branch, trunk = pending.pop()
            children = tree.children(node)
            is_hot = node.total_ns >= _OPENS_ITSELF * whole_ns and len(items) < _MOST_ROWS_UNASKED
            if key in self._opened:
                shown = children if self._opened[key] else []
            else:
                shown = [c for c in children if is_hot and c.total_ns >= _SHOWN_UNASKED * node.total_ns]
            if shown:
                self._has_open_children.add(len(items))
                pending += _places(shown, key, len(items), trunk)
            marker = "+ " if len(shown) < len(children) else "  " if not branch.endswith("─") else "─ "
            self._parents.append(parent)
            items.append(FrameItem(key, node.frame, node.self_ns, node.total_ns, branch + marker))
        return items

    def open(self) -> None:
        """Show all that the row calls; if it does already, step into it."""
        if item := self.current:
            if "+" in item.indent:
                self._opened[item.key] = True
            self.go_to(self.cursor + ("+" not in item.indent and self.cursor in self._has_open_children))

    def close(self) -> None:
        """Hide what the row calls; if it is hidden already, step out to its caller."""
        if item := self.current:
            if self.cursor in self._has_open_children:
                self._opened[item.key] = False
                self.go_to(self.cursor)
            elif (parent := self._parents[self.cursor]) is not None:
                self.go_to(parent)

    def columns(self, context: Context, width: int) -> Columns:
        name_width = max(width * 11 // 20, width - 70) - SHARE_WIDTH // 2
        return Columns(width, context.figures.table.total_ns, name_width, self.seconds(context))

    def heading(self, context: Context, width: int) -> Line:
        return self.columns(context, width).headings(name="call tree")

    def lines(self, items: Sequence[FrameItem], context: Context, width: int) -> list[Line]:
        # Slide left, so that the row at the cursor keeps room for its name.
        spare = max(0, len(self.current.indent) - width // 6) if self.current else 0
        cut = spare - spare % _LEVEL
        slid = [item._replace(indent=_slid(item.indent, cut, width // 3)) for item in items]
        return super().lines(slid, context, width)


def _slid(indent: str, cut: int, most: int) -> str:
    if len(indent) - cut < _LEVEL:
        return "«" + indent[-_LEVEL]
    return indent[cut:] if len(indent) - cut <= most else f"{indent[cut : cut + most - 3]}»{indent[-2:]}"


def _places(nodes: list[Node], parent_key: int, parent: int | None, trunk: str) -> list[_Place]:
    """The places of siblings, last first."""
    places: list[_Place] = []
    for node in reversed(nodes):
        branch, below = ("", "") if len(nodes) == 1 else ("├─", "│ ") if places else ("└─", "  ")
        places.append(_Place(node, hash((parent_key, node.frame)), parent, trunk + branch, trunk + below))
    return places


def _outermost_matches(context: Context) -> list[Node]:
    """A tree for each method that matches, merged from wherever it is called by no match."""
    weights, grouping = context.figures.weights, context.figures.grouping
    numbers, leaves = grouping.numbers(), weights.stacks.leaves
    matches = list(map(context.admits_frame, grouping.frames))
    found = defaultdict(list)
    pending = weights.children(0)
    while pending:
        stack = pending.pop()
        if matches[number := numbers[leaves[stack]]]:
            found[number].append(stack)
        else:
            pending += weights.children(stack)
    nodes = (Node(grouping.frames[number], stacks, weights) for number, stacks in found.items())
    return sorted(nodes, key=lambda node: (-node.total_ns, node.frame[:3]))
