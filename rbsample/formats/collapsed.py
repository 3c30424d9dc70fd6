"""Collapsed stacks: a line for each stack, root first, with its number of samples."""

from typing import BinaryIO

from rbsample.formats.registry import FormatOptions
from rbsample.profile.calltree import CallTree
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.model import Profile
from rbsample.profile.names import UNKNOWN_PATH, display_name, place
from rbsample.profile.weights import Weights


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    # Frames that read the same must share a line, so the tree is keyed on their text.
    tree = CallTree(Weights(profile.stacks, profile.runs), lambda frame: Frame(frame_text(frame)))
    line = bytearray()
    pending = [(node, 0) for node in reversed(tree.children(tree.root()))]
    while pending:
        node, length = pending.pop()
        del line[length:]
        line += node.frame.name.encode()
        if node.self_samples:
            out.write(line + b" %d\n" % node.self_samples)
        if node.total_samples > node.self_samples:
            line += b";"
            pending += [(child, len(line)) for child in reversed(tree.children(node))]


def frame_text(frame: Frame) -> str:
    """A frame as rbspy writes it."""
    if frame.kind is Kind.NATIVE:
        where = place(frame) or UNKNOWN_PATH
    elif frame.path:
        where = f"{frame.path}:{frame.line}"
    else:
        where = UNKNOWN_PATH if frame.kind is Kind.C_METHOD else ""
    text = f"{display_name(frame)} - {where}" if where else display_name(frame)
    return text.replace(";", r"\x3b")
