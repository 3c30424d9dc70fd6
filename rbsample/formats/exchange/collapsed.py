"""Collapsed stacks: a line for each stack, root first, with its number of samples, or else its time."""

from typing import BinaryIO

from rbsample.formats.registry import FormatOptions
from rbsample.formats.wording import is_weighted
from rbsample.profile.analysis.calltree import CallTree
from rbsample.profile.analysis.names import UNKNOWN_PATH, display_name, place
from rbsample.profile.analysis.weights import Weights
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.model import Profile


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    weights = Weights(profile.stacks, profile.runs)
    own, unit = (weights.self_ns, _unit_ns(weights)) if is_weighted(profile) else (weights.self_samples, 1)
    path: list[str] = []
    # Frames that read the same must share a line, so the tree is keyed on their text.
    for depth, frame, stacks in CallTree(weights, lambda frame: Frame(frame_text(frame))).walk():
        path[depth:] = (frame.name,)
        if weight := sum(map(own.__getitem__, stacks)):
            out.write(f"{';'.join(path)} {max(1, (weight + unit // 2) // unit)}\n".encode())


def _unit_ns(weights: Weights) -> int:
    """Milliseconds, microseconds or nanoseconds: the coarsest that rounding takes next to nothing from."""
    times = [ns for ns in weights.self_ns if ns]
    fits = (unit for unit in (10**6, 10**3) if all(ns % unit == 0 or ns >= 1000 * unit for ns in times))
    return next(fits, 1)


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
