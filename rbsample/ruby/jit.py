"""Which JIT compiler a Ruby has switched on."""

from itertools import pairwise

from rbsample.ruby.vm import Vm

_LEAST_REGION = 1 << 20  # --yjit-exec-mem-size is in MiB


def jit_of(vm: Vm) -> str:
    """YJIT, ZJIT or nothing. It may have been switched on long after the start, as Rails does."""
    binary, has_zjit = vm.findings.binary, vm.findings.version >= "4"
    flag = binary.symbol("rb_yjit_enabled_p") if binary and vm.findings.version >= "3.3" else None
    if flag and vm.memory.try_read(flag.address, 1) == b"\1":
        return "YJIT"
    if vm.findings.version < "3.1" or not _has_code_region(vm):
        return ""
    if flag:
        return "ZJIT" if has_zjit else ""
    return "ZJIT" if any(word.startswith("--zjit") for word in vm.target.command_line()) else "YJIT"


def _has_code_region(vm: Vm) -> bool:
    """Both reserve one large region, and make its pages executable as they fill them."""
    anonymous = [mapping for mapping in vm.target.mappings() if not mapping.inode]
    for code, rest in pairwise(anonymous):
        end = rest.end if (rest.start, rest.permissions) == (code.end, "---p") else code.end
        if code.permissions == "r-xp" and end - code.start >= _LEAST_REGION:
            return True
    return False
