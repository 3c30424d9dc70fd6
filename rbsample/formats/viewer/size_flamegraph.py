"""A flamegraph of memory: each box is as wide as the bytes that are reached through it."""

from collections.abc import Iterable, Sequence
from typing import BinaryIO, NamedTuple

from rbsample.formats.viewer.palette import COLOURS
from rbsample.formats.viewer.svg import Heading, Look, draw
from rbsample.formats.wording import counted, percent, size
from rbsample.profile.analysis.calltree import Node
from rbsample.profile.analysis.origins import Origin
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.samples import Run, Runs
from rbsample.profile.stacks import EMPTY_STACK, Stacks
from rbsample.profile.text import escape_control_chars

_ROOT, _STEP, _UNKNOWN = COLOURS[Origin.APP], COLOURS[Origin.GEM], COLOURS[Origin.MARKER]


class PathSize(NamedTuple):
    """The objects at the end of one path."""

    steps: Sequence[str]  # from the root; a step in parentheses, such as `(no path found)`, is drawn grey
    size: int  # in bytes
    objects: int


def write(
    paths: Iterable[PathSize], out: BinaryIO, title: str, facts: Sequence[str] = (), min_width: float = 0.1
) -> None:
    stacks, runs = Stacks(), Runs()
    for steps, held, objects in paths:
        stack = stacks.intern(Frame(escape_control_chars(step), kind=Kind.GROUP) for step in steps)
        runs.append(Run(0, held, objects, 0, stack, 0, 0))  # a call tree sums any weight as it sums time
    weights = Weights(stacks, runs)

    def amount(label: str, held: int, objects: int) -> str:
        return f"{label} {percent(held, weights.total_ns[0])} · {size(held)} · {counted(objects, 'object')}"

    def look(node: Node) -> Look:
        details = [amount("total", node.total_ns, node.total_samples)]
        if node.self_ns:
            details.append(amount("self", node.self_ns, node.self_samples))
        if node.stacks == [EMPTY_STACK] or node.frame.name.startswith("("):
            return Look(_UNKNOWN, details)
        return Look(_ROOT if stacks.parents[node.stacks[0]] == EMPTY_STACK else _STEP, details)

    whole = f"{size(weights.total_ns[0])} in {counted(weights.total_samples[0], 'object')}"
    heading = Heading(
        escape_control_chars(title),
        [whole, *map(escape_control_chars, facts)],
        "A box is as wide as the bytes reached through it:",
        [(_ROOT, "root"), (_STEP, "what it holds")],
    )
    draw(out, weights, look, heading, min_width)
