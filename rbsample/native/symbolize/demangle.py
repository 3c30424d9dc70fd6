"""C++ and Rust symbols as their authors wrote them."""

import ctypes
import re
from functools import cache
from typing import Any

import rust_demangler

_RUST_HASH = re.compile(r"::h[0-9a-f]{16}$")
_RUST_LEGACY = re.compile(r"_ZN.*17h[0-9a-f]{16}E")


def demangle(symbol: str) -> str:
    """A symbol that is damaged, or of another language, stays as it is."""
    if symbol.startswith("_R") or _RUST_LEGACY.match(symbol):
        try:
            return _RUST_HASH.sub("", str(rust_demangler.demangle(symbol))) or symbol
        except Exception:  # it raises whatever its parser runs into
            return symbol
    return _demangle_cxx(symbol) if symbol.startswith("_Z") else symbol


def _demangle_cxx(symbol: str) -> str:
    function = _cxa_demangle()
    result = function and function(symbol.encode(errors="replace"), None, None, None)
    if not result:
        return symbol
    name = ctypes.string_at(result).decode(errors="surrogateescape")
    ctypes.CDLL(None).free(ctypes.c_void_p(result))
    return name


@cache
def _cxa_demangle() -> Any:
    for name in ("libstdc++.so.6", "libc++abi.so.1"):
        try:
            function = ctypes.CDLL(name)["__cxa_demangle"]
        except (OSError, AttributeError):
            continue
        function.restype = ctypes.c_void_p
        return function
    return None
