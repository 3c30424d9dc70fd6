"""What the instructions of any processor are decoded to."""

from typing import NamedTuple

INDIRECT = -1  # as the target of a call through a pointer
MAX_EXITS = 64


class Prologue(NamedTuple):
    """What the start of a function has done to the stack."""

    sets_frame_pointer: bool
    reserved: int  # bytes below the frame pointer, or all of them if it is not set
    above: int  # bytes from the frame pointer up to the caller's stack pointer
