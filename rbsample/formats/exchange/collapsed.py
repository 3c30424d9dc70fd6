"""Collapsed stacks: a line for each stack, root first, with its number of samples."""

from typing import BinaryIO

from rbsample.formats.registry import FormatOptions
from rbsample.profile.analysis.calltree import CallTree
from rbsample.profile.analysis.names import UNKNOWN_PATH, display_name, place
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.model import Profile


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    weights = Weights(profile.stacks, profile.runs)
    self_samples = weights.self_samples.__getitem__
    path: list[str] = []
    # Frames that read the same must share a line, so the tree is keyed on their text.
    for depth, frame, stacks in CallTree(weights, lambda frame: Frame(frame_text(frame))).walk():
        path[depth:] = (frame.name,)
        if samples := sum(map(self_samples, stacks)):
            out.write(f"{';'.join(path)} {samples}\n".encode())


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
