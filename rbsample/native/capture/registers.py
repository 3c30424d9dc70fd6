"""The registers of this machine's processor, numbered as DWARF numbers them."""

import ctypes
import os

MACHINES = ("x86_64", "aarch64")
IS_ARM = os.uname().machine == "aarch64"
WORD_MASK = (1 << 64) - 1

Registers = list[int | None]  # None where a value is not known


def _address_mask() -> int:
    """Our first stack lies at the top of the address space, whose size the kernel chooses."""
    getauxval, random_bytes_on_stack = ctypes.CDLL(None).getauxval, 25
    getauxval.restype = ctypes.c_ulong
    return (1 << int(getauxval(ctypes.c_ulong(random_bytes_on_stack))).bit_length()) - 1


# A call leaves its return address in LINK, and keeps what is in PRESERVED. A signed return address has its
# signature outside ADDRESS_MASK. Ruby's vm_exec.c and its JITs choose the registers for cfp and pc.
PRESERVED: tuple[int, ...]
if IS_ARM:
    FP, LINK, SP, PC = range(29, 33)
    PRESERVED = tuple(range(19, 29))
    ADDRESS_MASK = _address_mask()
    INTERPRETER_PC, INTERPRETER_CFP, JIT_CFP = 19, 20, 19
else:
    FP, SP, PC = 6, 7, 16
    LINK = PC  # as the tables have it
    PRESERVED = (3, 12, 13, 14, 15)
    ADDRESS_MASK = WORD_MASK
    INTERPRETER_PC, INTERPRETER_CFP, JIT_CFP = 14, 15, 13
REGISTER_COUNT = PC + 1


def resting_registers(sp: int, pc: int) -> Registers:
    """All that the kernel tells of a blocked thread."""
    registers: Registers = [None] * REGISTER_COUNT
    registers[SP], registers[PC] = sp, pc
    return registers
