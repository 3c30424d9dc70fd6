"""Tries each layout on each candidate binary, until one gives a VM that passes every check."""

import struct
from dataclasses import replace
from itertools import islice

from rbsample.errors import UsageError
from rbsample.profile.text import escape_control_chars
from rbsample.ruby.attach.calibration import Calibration, Check, CheckFailed
from rbsample.ruby.attach.candidates import Candidate, find_candidates, has_ruby
from rbsample.ruby.attach.collector import find_gc_probe
from rbsample.ruby.attach.data_scan import DataScan
from rbsample.ruby.attach.globals import id_variable, vm_variables
from rbsample.ruby.attach.layouts import LayoutOption, Progress, layout_options
from rbsample.ruby.attach.partial import without
from rbsample.ruby.attach.refusals import (
    NO_VM,
    FailedAttempt,
    LayoutRefused,
    NotRuby,
    RubyExiting,
    explain_failure,
    is_torn_down,
)
from rbsample.ruby.attach.validation import lost_features, names_classes, validate
from rbsample.ruby.objects.basic import Objects
from rbsample.ruby.vm import Findings, Vm
from rbsample.target.base import Target
from rbsample.target.memory import WORD, BadMemory
from rubystructs.catalog import series_of

__all__ = [
    "LayoutRefused",
    "NotRuby",
    "Progress",
    "RubyExiting",
    "attach",
    "attach_to_fork",
    "has_ruby",
    "is_fork_of",
]

_MAX_VM_VARIABLES = 16


def attach(
    target: Target,
    force_version: str | None = None,
    progress: Progress = lambda _: None,
    may_be_booting: bool = False,
) -> Vm:
    """`may_be_booting`: the caller will try again, so slow ways of finding a layout can wait."""
    if force_version and not series_of(force_version):
        raise UsageError(
            f"{escape_control_chars(force_version)!r} is not a Ruby version.", "Give one such as 3.4.8."
        )
    attempts = []
    for candidate in find_candidates(target, force_version):
        if is_torn_down(target, candidate):
            raise RubyExiting(target)
        scan = DataScan(target, candidate.data_spans)
        for option in layout_options(candidate, may_be_booting, progress):
            try:
                vm = _try_layout(target, candidate, scan, option)
            except CheckFailed as failure:
                if candidate.is_ruby or len(failure.checks) > 1:
                    attempts.append(FailedAttempt(candidate, option, failure.checks))
                continue
            if lost := lost_features(vm.layout):
                progress(f"This Ruby's structs have changed, so rbsample can't show {'; '.join(lost)}.")
            return vm
    raise explain_failure(target, attempts, force_version)


def is_fork_of(target: Target, parent: Vm) -> bool:
    findings = parent.findings
    return target.memory.try_read(findings.vm_variable, WORD) == findings.vm.to_bytes(WORD, "little")


def attach_to_fork(target: Target, parent: Vm) -> Vm | None:
    """Reuses what is known of `parent`. None if the fork is not yet a Ruby of its own."""
    try:
        findings = parent.findings
        if findings.gc and findings.layout.has(
            "ractor.objspace"
        ):  # the Ractor that forked is now the main one
            gc = find_gc_probe(None, target.memory, findings.vm, findings.layout, findings.heap, False)
            findings = replace(findings, gc=gc)
        vm = Vm(target, findings)
        # Until Ruby has cleaned up after the fork, and in a child of vfork, the threads are the parent's.
        has_ids = vm.os_threads.offset is not None
        if has_ids and not vm.os_threads.id_of(vm.pthread_of(vm.word("vm.main_thread"))):
            return None
    except BadMemory:
        return None
    vm.names.inherit(parent.names)
    return vm


def _try_layout(target: Target, candidate: Candidate, scan: DataScan, option: LayoutOption) -> Vm:
    """Whatever goes wrong because of the layout is raised as CheckFailed."""
    if option.missing:
        raise CheckFailed([Check(f"the DWARF has {', '.join(option.missing)}", False)])
    try:
        return _checked_vm(target, candidate, scan, option)
    except BadMemory as error:
        raise CheckFailed([Check("the VM can be read", False, str(error))]) from None
    except (KeyError, ArithmeticError, struct.error) as error:
        if not option.is_derived:
            raise
        raise CheckFailed([Check("the DWARF has all that is needed", False, repr(error))]) from None


def _checked_vm(target: Target, candidate: Candidate, scan: DataScan, option: LayoutOption) -> Vm:
    """DWARF leaves no doubt about the stacks, so with it names that can't be read cost only those names."""
    objects = Objects(target.memory, option.layout, lambda _: "utf-8")
    calibration, variable, source = _find_vm(target, candidate, scan, objects, option.is_derived)
    if option.is_a_guess:
        calibration.require_all()
    ids = id_variable(candidate.binary, objects, scan)
    if ids is None and option.is_derived:
        calibration.layout, ids = without(calibration.layout, ["id_entry.name"]), (0, "")
    else:
        calibration.require("the ID table names +, - and *", lambda: ids)
    assert ids
    findings = Findings(
        version=candidate.version,
        version_source=candidate.version_source,
        binary=candidate.binary,
        data_spans=candidate.data_spans,
        layout=calibration.layout,
        layout_source=option.source,
        vm=calibration.vm,
        vm_variable=variable,
        vm_source=source,
        id_variable=ids[0],
        id_source=ids[1],
        gc=find_gc_probe(
            candidate.binary,
            target.memory,
            calibration.vm,
            calibration.layout,
            option.heap,
            option.is_a_guess,
        ),
        heap=option.heap,
    )
    vm = Vm(target, findings)
    if option.is_derived and not names_classes(vm):
        findings = replace(findings, layout=without(findings.layout, ["class_extension.path"]))
        vm = Vm(target, findings)
    validate(vm, calibration)
    vm.findings = replace(findings, tid_offset=vm.os_threads.offset, checks=calibration.checks)
    return vm


def _find_vm(
    target: Target, candidate: Candidate, scan: DataScan, objects: Objects, is_derived: bool
) -> tuple[Calibration, int, str]:
    """Also gives the variable that points to it, and how that was found."""
    closest = CheckFailed([NO_VM])
    for variable, source in islice(vm_variables(candidate.binary, objects, scan), _MAX_VM_VARIABLES):
        address = int.from_bytes(target.memory.try_read(variable, WORD) or b"", "little")
        if not address:  # Ruby has not started, or has ended
            break
        passed = []
        for growth in (0,) if is_derived else _mutex_growths(target, candidate):
            try:
                passed.append(Calibration(objects, address, growth))
            except CheckFailed as failure:
                closest = max(failure, closest, key=lambda each: len(each.checks))
        if passed:
            return max(passed, key=lambda each: sum(check.passed for check in each.checks)), variable, source
    raise closest


def _mutex_growths(target: Target, candidate: Candidate) -> tuple[int, ...]:
    """Likeliest first. A pthread mutex has 48 bytes in glibc on aarch64, and 40 on x86-64 and in musl."""
    if (candidate.binary.machine if candidate.binary else target.machine) != "aarch64":
        return (0,)
    return (0, 8) if any("musl" in mapping.path for mapping in target.mappings()) else (8, 0)
