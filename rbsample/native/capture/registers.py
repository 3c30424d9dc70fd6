"""The registers of x86-64, numbered as DWARF numbers them."""

RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15, RIP = range(17)
REGISTER_COUNT = 17
WORD_MASK = (1 << 64) - 1

Registers = list[int | None]  # None where a value is not known


def resting_registers(sp: int, pc: int) -> Registers:
    """All that the kernel tells of a blocked thread."""
    registers: Registers = [None] * REGISTER_COUNT
    registers[RSP], registers[RIP] = sp, pc
    return registers
