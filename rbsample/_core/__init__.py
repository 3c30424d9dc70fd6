"""The C sources of the tick, and the extension `_compiled` that they are built into.

The extension is optional, and imports nothing. `rbsample.sampling.compiled` is its Python side.
"""

import os
from importlib import import_module
from typing import Any, NamedTuple


class Choice(NamedTuple):
    compiled: Any  # the extension, or None if the plain Python reader is to run
    description: str


def choose_core() -> Choice:
    if os.environ.get("RBSAMPLE_PURE_PYTHON", "") not in ("", "0"):
        return Choice(None, "Python core, as RBSAMPLE_PURE_PYTHON is set")
    try:
        return Choice(import_module("rbsample._core._compiled"), "compiled core")
    except ImportError:
        return Choice(None, "Python core, as it was installed without a C compiler")
