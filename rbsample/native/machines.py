"""Where native frames can be had."""

import os

from rbsample.errors import AttachError


def require_supported() -> None:
    machine = os.uname().machine
    if machine != "x86_64":
        raise AttachError(
            f"Native frames can be read on x86-64 only, and this is {machine}.",
            "Leave out --native: Ruby frames and C methods are still shown.",
        )
