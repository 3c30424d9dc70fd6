"""Tells the interpreter's own frames from the rest, with or without symbols."""

import re
from collections.abc import Iterable

from rbsample.native.regions import Library, Regions, Site
from rbsample.native.unwind.instructions import instructions
from rbsample.target.memory import WORD

_MIN_EXEC_CORE_SIZE = 4096
_MAX_TRIES = 200
_MAX_ROLES = 50_000

# What calls a method or a block, and does no work of its own.
_DISPATCH = re.compile(
    r"(?:rb_)?(?:vm_|yield|funcall|call0|check_funcall|block_call|iterate|proc_call|method_call|[mr]jit_exec)"
    r"|(?:ractor_safe_)?call_cfunc|invoke_(?:i?seq_)?b(?:lock|method)|invoke_bf|builtin_invoker|jit_exec"
    r"|send_internal|rb_f_(?:public_)?send$"
)

# The role of a frame is a byte, so that those of a stack can be searched as a string.
VM_EXEC = 0  # rb_vm_exec: C code enters here to run Ruby code
EXEC_CORE = 1  # vm_exec_core, which runs the instructions
JIT = 2
DISPATCH = 3  # or any function of the interpreter's that has no symbol
RUNTIME = 4  # the rest of the interpreter: strings, regular expressions, the collector
FOREIGN = 5


class Interpreter:
    def __init__(self, regions: Regions) -> None:
        self._regions = regions
        self._library: Library | None = None
        self._functions: dict[int | None, int] = {}
        self._roles: dict[Site, int] = {}
        self._tries = 0

    def locate(self, pcs: Iterable[int]) -> bool:
        """Whether it has been found, by now, from the pcs of Ruby frames.

        Ruby's instructions are stored as the addresses of labels in vm_exec_core; rb_vm_exec is its caller.
        """
        for pc in pcs:
            if self._library or self._tries >= _MAX_TRIES:
                break
            self._tries += 1
            word = self._regions.memory.try_read(pc, WORD)
            site = word and self._regions.site(int.from_bytes(word, "little"))
            if site and site.library:
                self._try(site.library, site.address)
        return self._library is not None

    def roles(self, sites: list[Site]) -> bytes:
        try:
            return bytes(map(self._roles.__getitem__, sites))
        except KeyError:
            if len(self._roles) > _MAX_ROLES:
                self._roles.clear()
            self._roles.update((site, self._role(site)) for site in sites if site not in self._roles)
            return self.roles(sites)

    def _try(self, library: Library, label: int) -> None:
        core = library.extent(label)
        if not core or core.stop - core.start < _MIN_EXEC_CORE_SIZE or core.start in self._functions:
            return
        self._functions[core.start] = EXEC_CORE  # or its cold part, which has no callers
        for start, size in library.binary.code_spans():
            code = self._regions.memory.try_read(start, size) or b""
            for call in instructions.calls_to(code, start, core.start):
                if caller := library.extent(call):
                    self._functions[caller.start] = VM_EXEC
                    self._library = library
        self._roles.clear()

    def _role(self, site: Site) -> int:
        if site.library is None:
            return JIT
        if site.library is not self._library:
            return FOREIGN
        if site.function in self._functions:
            return self._functions[site.function]
        if site.symbol in ("rb_vm_exec", "vm_exec"):  # its cold part, or a build that inlined less
            return VM_EXEC
        return DISPATCH if not site.symbol or _DISPATCH.match(site.symbol) else RUNTIME
