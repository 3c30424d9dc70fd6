"""From a target to a checked VM, or to a refusal that says why not."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from rbsample.errors import AttachError, UsageError
from rbsample.profile.text import harmless
from rbsample.ruby.calibration import Calibration, Check, Misfit
from rbsample.ruby.data_scan import DataScan
from rbsample.ruby.gc import find_gc_probe
from rbsample.ruby.globals import id_variable, vm_variables
from rbsample.ruby.layouts import candidate_layouts
from rbsample.ruby.objects import Objects
from rbsample.ruby.other_runtimes import refuse_other_runtimes
from rbsample.ruby.proofs import prove
from rbsample.ruby.vm import Findings, Vm
from rbsample.target.base import Target
from rbsample.target.binary import Binary
from rbsample.target.memory import WORD, BadMemory, Span
from rubystructs.catalog import known_series, series_of
from rubystructs.layout import Layout
from rubystructs.macros import Series

Progress = Callable[[str], None]

_MAX_VERSION_BYTES = 32
_MAX_VM_CANDIDATES = 16
_MAX_BLIND_SCANS = 64
_MAX_BLIND_MAPPING = 1 << 20


class NotRuby(AttachError):
    """No Ruby is loaded, at least not yet."""


class LayoutRefused(AttachError):
    """There is a Ruby, but no layout passes its checks. One that is still booting looks the same."""

    def __init__(self, message: str, advice: str, checks: list[Check]) -> None:
        super().__init__(message, advice)
        self.checks = checks


class _Suspect(NamedTuple):
    """Where a Ruby's variables may be."""

    binary: Binary | None
    data_spans: list[Span]
    version: str
    version_source: str


def attach(target: Target, force_version: str | None = None, progress: Progress = lambda _: None) -> Vm:
    if force_version and not series_of(force_version):
        raise UsageError(f"{harmless(force_version)!r} is not a Ruby version.", "Give one such as 3.4.8.")
    closest: tuple[_Suspect, Layout, Misfit] | None = None
    for suspect in _suspects(target, force_version):
        series = series_of(suspect.version)
        assert series
        scan = DataScan(target, suspect.data_spans)
        for layout, source in candidate_layouts(series, None if force_version else suspect.binary, progress):
            try:
                return _fit(target, suspect, scan, layout, source)
            except Misfit as misfit:
                if closest is None or len(misfit.checks) > len(closest[2].checks):
                    closest = (suspect, layout, misfit)
    refuse_other_runtimes(target)
    if closest is None or (force_version and not has_ruby(target) and len(closest[2].checks) == 1):
        raise _not_ruby(target)
    raise _refusal(target, *closest, is_forced=bool(force_version))


def is_fork_of(target: Target, parent: Vm) -> bool:
    findings = parent.findings
    return target.memory.try_read(findings.vm_variable, WORD) == findings.vm.to_bytes(WORD, "little")


def attach_to_fork(target: Target, parent: Vm) -> Vm | None:
    """Reuses what is known of `parent`. None if the fork is not yet a Ruby of its own."""
    try:
        vm = Vm(target, parent.findings)
        # Until Ruby has cleaned up after the fork, and in a child of vfork, the threads are the parent's.
        has_ids = vm.os_threads.offset is not None
        if has_ids and not vm.os_threads.id_of(vm.pthread_of(vm.word("vm.main_thread"))):
            return None
    except BadMemory:
        return None
    vm.facts.inherit(parent.facts)
    return vm


def _suspects(target: Target, force_version: str | None) -> Iterator[_Suspect]:
    binaries = [binary for binary in target.binaries() if binary.word_size == 8]
    binaries.sort(key=lambda binary: ("ruby" not in binary.path.rpartition("/")[2], not binary.is_executable))
    found = False
    for binary in binaries:
        is_likely = binary.is_executable or "ruby" in binary.path.rpartition("/")[2]
        symbol = binary.symbol("ruby_version") if is_likely else binary.exported("ruby_version")
        if symbol and force_version:
            found = True
            yield _Suspect(binary, binary.data_spans(), force_version, "--force-version")
        elif symbol and series_of(version := _c_string(target, symbol.address)):
            yield _Suspect(binary, binary.data_spans(), version, f"ruby_version in {symbol.source}")
    if force_version and not found:
        places: list[tuple[Binary | None, list[Span]]] = [
            (binary, binary.data_spans()) for binary in binaries
        ]
        for place, spans in places[:_MAX_BLIND_SCANS] or [(None, _small_writable_spans(target))]:
            yield _Suspect(place, spans, force_version, "--force-version")


def _c_string(target: Target, address: int) -> str:
    data = target.memory.try_read(address, _MAX_VERSION_BYTES) or b""
    return data.partition(b"\0")[0].decode("ascii", "replace")


def _small_writable_spans(target: Target) -> list[Span]:
    spans = [(m.start, m.end - m.start) for m in target.mappings() if m.permissions.startswith("rw")]
    return [span for span in spans if span[1] <= _MAX_BLIND_MAPPING]


def _fit(target: Target, suspect: _Suspect, scan: DataScan, layout: Layout, layout_source: str) -> Vm:
    closest = Misfit([Check("a variable points to the VM", False)])
    try:
        objects = Objects(target.memory, layout, lambda _: "utf-8")
        for attempt, (variable, source) in enumerate(vm_variables(suspect.binary, objects, scan)):
            address = int.from_bytes(target.memory.try_read(variable, WORD) or b"", "little")
            if attempt == _MAX_VM_CANDIDATES or not address:  # null: Ruby has not started, or has ended
                break
            try:
                calibration = Calibration(objects, address, _mutex_growth(target, suspect.binary))
            except Misfit as misfit:
                closest = max(closest, misfit, key=lambda failure: len(failure.checks))
                continue
            ids = id_variable(suspect.binary, objects, scan)
            calibration.require("the ID table names +, - and *", lambda: ids)  # noqa: B023
            assert ids
            gc = find_gc_probe(suspect.binary, target.memory, address) if suspect.binary else None
            findings = Findings(
                suspect.version, suspect.version_source, suspect.binary, suspect.data_spans,
                calibration.layout, layout_source, address, variable, source, *ids, gc,
            )  # fmt: skip
            vm = Vm(target, findings)
            prove(vm, calibration)
            vm.findings = replace(findings, tid_offset=vm.os_threads.offset, checks=calibration.checks)
            return vm
    except KeyError as error:  # a layout from DWARF that lacks what every known Ruby has
        closest = Misfit([*closest.checks[:-1], Check(f"the layout has {error.args[0]}", False)])
    except BadMemory as error:
        closest = Misfit([*closest.checks[:-1], Check("the VM can be read", False, str(error))])
    raise closest


def _mutex_growth(target: Target, binary: Binary | None) -> int:
    """A pthread mutex has 48 bytes in glibc on aarch64, and 40 on x86-64 and in musl."""
    if (binary.machine if binary else target.machine) != "aarch64":
        return 0
    return 0 if any("musl" in mapping.path for mapping in target.mappings()) else 8


def has_ruby(target: Target) -> bool:
    return any(binary.exported("ruby_version") for binary in target.binaries())


def _not_ruby(target: Target) -> NotRuby:
    if has_ruby(target):
        return NotRuby(
            f"The version of the Ruby in process {target.pid} can't be read.",
            "Give it with --force-version, or for a core file give the binary with --exe.",
        )
    program = harmless(target.executable_path or " ".join(target.command_line()[:1]) or "an unknown program")
    return NotRuby(
        f"Process {target.pid} is not a Ruby: it runs {program}.",
        "Check the pid (`pgrep -a ruby`). If it only starts Ruby, add --subprocesses. "
        "If it is a Ruby without symbols, give --force-version.",
    )


def _refusal(
    target: Target, suspect: _Suspect, layout: Layout, misfit: Misfit, is_forced: bool
) -> LayoutRefused:
    series: Series | None = series_of(suspect.version)
    if is_forced:
        advice = "Leave out --force-version, or give the version that it really runs."
    elif series in known_series():
        advice = "If it is a custom build, install its debug info. Otherwise please report this."
    else:
        advice = "Upgrade rbsample, or install this Ruby's debug info, from which a layout can be derived."
    return LayoutRefused(
        f"Process {target.pid} can't be read as Ruby {suspect.version}: "
        f"with the layout of {layout.name}, this check failed: {misfit}.",
        f"{advice} `rbsample inspect` lists every check.",
        misfit.checks,
    )
