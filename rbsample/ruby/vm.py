"""A Ruby VM that has been found and checked, with the readers of its parts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from rbsample.profile.model import Labels
from rbsample.ruby.attach.calibration import Check
from rbsample.ruby.attach.data_scan import DataScan
from rbsample.ruby.gc import GcBits, GcProbe, may_have_reused
from rbsample.ruby.objects.basic import Objects
from rbsample.ruby.objects.cache import NameCache
from rbsample.ruby.objects.classes import Classes
from rbsample.ruby.objects.encodings import Encodings
from rbsample.ruby.objects.ids import Ids
from rbsample.ruby.objects.iseqs import Iseqs
from rbsample.ruby.objects.values import Values
from rbsample.ruby.threads.fibers import Fibers
from rbsample.ruby.threads.os_threads import OsThreads
from rbsample.ruby.threads.tags import UNREADABLE_VALUE, Tags
from rbsample.target.base import Target
from rbsample.target.elf.binary import Binary
from rbsample.target.fingerprint import NO_FINGERPRINT, Fingerprint, TracingMemory
from rbsample.target.memory import WORD, BadMemory, Span, pack_spans
from rubystructs.layout import Layout


@dataclass(frozen=True)
class Findings:
    """All that attaching worked out. It holds for a fork of the process too."""

    version: str
    version_source: str
    binary: Binary | None  # None where a core lacks its ELF header
    data_spans: list[Span]
    layout: Layout
    layout_source: str
    vm: int
    vm_variable: int
    vm_source: str
    id_variable: int
    id_source: str
    gc: GcProbe | None
    heap: Layout | None  # to be added to `layout`
    tid_offset: int | None = None
    checks: list[Check] = field(default_factory=list)


class Vm:
    def __init__(self, target: Target, findings: Findings) -> None:
        self.target = target
        self.findings = findings
        self.address = findings.vm
        self.memory = memory = target.memory
        self.layout = layout = findings.layout
        self.gc_bits = findings.gc.bits if findings.gc else GcBits()
        codec_of = Encodings(memory, lambda: DataScan(target, findings.data_spans)).codec_of
        self.objects = Objects(memory, layout, codec_of)
        self.ids = Ids(self.objects, findings.id_variable)
        self.names = NameCache(TracingMemory(memory))
        self._traced = Objects(self.names.traced, layout, codec_of)
        shapes = self.word("vm.shapes") if "vm.shapes" in layout.fields else 0
        self.classes = Classes(self._traced, self.ids, self.names, shapes)
        self.iseqs = Iseqs(self.objects)
        self._traced_values = Values(self, self._traced)
        self.values = Values(self)
        self.fibers = Fibers(self.objects)
        self.os_threads = OsThreads(target, findings.tid_offset)

    def word(self, field_name: str, struct: int | None = None) -> int:
        """A field of the VM, or of the struct at `struct`."""
        return self.memory.word((self.address if struct is None else struct) + self.layout.offset(field_name))

    def is_exiting(self) -> bool:
        """After at_exit, rb_ec_cleanup marks the main thread killed, ends the others and runs finalizers."""
        status = self.layout.fields["thread.status"]
        data = self.memory.read(self.word("vm.main_thread") + status.offset, status.size)
        return status.extract(int.from_bytes(data, "little")) == self.layout.constants["THREAD_KILLED"]

    def gc_state(self) -> bytes:
        """Empty where the GC's words have not been found."""
        spans = self.findings.gc.spans if self.findings.gc else []
        return self.memory.read_packed(pack_spans(spans), sum(size for _, size in spans))

    def is_current(self) -> bool:
        """False once the process has shut its VM down, or has become another program."""
        return self.memory.try_read(self.findings.vm_variable, WORD) == self.address.to_bytes(WORD, "little")

    def read_tags(
        self,
        keys: Sequence[str],
        stores: Sequence[tuple[int, ...]],
        gc_state: bytes,
        copied: Fingerprint = NO_FINGERPRINT,
    ) -> tuple[Labels, Fingerprint | None]:
        """Of a stack that was copied in `gc_state`, with `copied`. Unreadable tags have no fingerprint."""
        self.names.invalidate()
        self.names.traced.earlier = copied.pieces()
        try:
            labels, read = Tags(self._traced_values, self.names, keys).read(stores)
            if read == copied or not may_have_reused(gc_state, self.gc_state(), self.gc_bits):
                return labels, read
        except BadMemory:
            pass
        finally:
            self.names.traced.earlier = {}
        return tuple((key, UNREADABLE_VALUE) for key in keys), None

    def thread_name(self, thread: int) -> str:
        name = self.word("thread.name", thread) if self.layout.has("thread.name") else 0
        if self.objects.is_a(name, "RUBY_T_STRING"):
            return self.objects.string(name)
        return "main" if thread == self.word("vm.main_thread") else ""

    def pthread_of(self, thread: int) -> int:
        if self.layout.has("thread.pthread"):
            return self.word("thread.pthread", thread)
        native = self.word("thread.native", thread)  # none for an M:N thread that is not running
        return native and self.word("native_thread.pthread", native)
