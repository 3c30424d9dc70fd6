"""Builds the compiled core. Without a compiler the install still succeeds, and the plain reader runs."""

import os
from glob import glob

from setuptools import Extension, setup

# RBSAMPLE_STRICT_BUILD=1 makes every warning, and a missing compiler, an error.
is_strict = os.environ.get("RBSAMPLE_STRICT_BUILD") == "1"
warnings = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-Wstrict-prototypes", "-Wvla", "-Werror"]

setup(
    ext_modules=[
        Extension(
            "rbsample._core._compiled",
            sources=sorted(glob("rbsample/_core/*.c")),
            depends=["rbsample/_core/core.h"],
            define_macros=[("_GNU_SOURCE", None), ("Py_LIMITED_API", "0x030A0000")],
            extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden", *(warnings if is_strict else [])],
            py_limited_api=True,
            optional=not is_strict,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
