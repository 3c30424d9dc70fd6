"""Reads things that every Ruby has, so that a layout which is only nearly right is refused."""

from rbsample.ruby.attach.calibration import Calibration, Check
from rbsample.ruby.stack.reader import StackReader
from rbsample.ruby.vm import Vm
from rbsample.target.memory import WORD, BadMemory
from rubystructs.features import feature_of
from rubystructs.layout import Layout

_WALKS = 50  # the main thread may be moving


def validate(vm: Vm, calibration: Calibration) -> None:
    """Adds to the calibration's checks, and raises CheckFailed if one that matters fails."""
    if vm.classes.have_names:
        calibration.require("the VM's class is named RubyVM, as is its singleton", lambda: names_classes(vm))
    calibration.require("the main thread's stack can be walked", lambda: _walks(vm, calibration.main_thread))
    vm.os_threads.calibrate(vm.pthread_of(calibration.main_thread))
    has_ids, has_gc = vm.os_threads.offset is not None, vm.findings.gc is not None
    calibration.checks += [
        Check(
            "struct pthread has the thread id",
            has_ids,
            f"at {vm.os_threads.offset}" if has_ids else "not used",
        ),
        Check("the GC's state was found", has_gc, "" if has_gc else "GC time is not shown"),
    ]
    for layout in filter(None, (vm.layout, vm.findings.heap)):
        calibration.checks += [Check(f"{field} is now {path}", True) for field, path in layout.followed]
    calibration.checks += [
        Check(f"the layout serves for {feature}", False, "not shown") for feature in lost_features(vm.layout)
    ]


def names_classes(vm: Vm) -> bool:
    try:
        vm_class = vm.memory.word(vm.word("vm.self") + WORD)
        return (
            vm.classes.prefix(vm_class) == "RubyVM#"
            and vm.classes.prefix(vm.memory.word(vm_class + WORD)) == "RubyVM."
        )
    except BadMemory:
        return False


def lost_features(layout: Layout) -> list[str]:
    return sorted(set(filter(None, map(feature_of, layout.lost))))


def _walks(vm: Vm, main_thread: int) -> bool:
    reader = StackReader(vm)
    has_contexts = vm.layout.has("thread.context")
    for _ in range(_WALKS):
        try:
            reader.read(vm.word("thread.context", main_thread) if has_contexts else main_thread)
        except BadMemory:
            continue
        return True
    return False
