"""Reads things that every Ruby has, so that a layout which is only nearly right is refused."""

from rbsample.ruby.attach.calibration import Calibration, Check
from rbsample.ruby.stack.names import FiberReader
from rbsample.ruby.stack.offsets import offsets_of
from rbsample.ruby.vm import Vm
from rbsample.target.memory import WORD, BadMemory

_WALKS = 50  # the main thread may be moving


def validate(vm: Vm, calibration: Calibration) -> None:
    """Adds to the calibration's checks, and raises CheckFailed if one that matters fails."""
    vm_class = vm.memory.word(vm.word("vm.self") + WORD)
    calibration.require("the VM's class is named RubyVM", lambda: vm.classes.prefix(vm_class) == "RubyVM#")
    calibration.require(
        "that class has a singleton class",
        lambda: vm.classes.prefix(vm.memory.word(vm_class + WORD)) == "RubyVM.",
    )
    calibration.require("the main thread's stack can be walked", lambda: _walks(vm, calibration.main_thread))
    vm.os_threads.calibrate(vm.pthread_of(calibration.main_thread))
    has_ids, has_gc = vm.os_threads.offset is not None, vm.findings.gc is not None
    calibration.checks += [
        Check(
            "struct pthread has the thread id",
            has_ids,
            f"at {vm.os_threads.offset}" if has_ids else "not used",
        ),
        Check("rb_during_gc shows where the GC's state is", has_gc, "" if has_gc else "GC time is not shown"),
    ]


def _walks(vm: Vm, main_thread: int) -> bool:
    reader = FiberReader(vm, offsets_of(vm))
    has_contexts = vm.layout.has("thread.context")
    for _ in range(_WALKS):
        try:
            reader.frames(vm.word("thread.context", main_thread) if has_contexts else main_thread)
        except BadMemory:
            continue
        return True
    return False
