"""The few instructions that unwinding has to recognise. Each processor's module has the same names."""

from typing import TYPE_CHECKING

from rbsample.native.capture.registers import IS_ARM

if IS_ARM and not TYPE_CHECKING:
    from rbsample.native.unwind.instructions import aarch64 as instructions
else:
    from rbsample.native.unwind.instructions import x86_64 as instructions

__all__ = ["instructions"]
