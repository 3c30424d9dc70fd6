"""Tries one layout on one suspect."""

import struct
from dataclasses import replace
from itertools import islice

from rbsample.ruby.attach.calibration import Calibration, Check, Misfit
from rbsample.ruby.attach.candidates import Suspect
from rbsample.ruby.attach.data_scan import DataScan
from rbsample.ruby.attach.globals import id_variable, vm_variables
from rbsample.ruby.attach.layouts import Candidate
from rbsample.ruby.attach.validation import prove
from rbsample.ruby.gc import find_gc_probe
from rbsample.ruby.objects.basic import Objects
from rbsample.ruby.vm import Findings, Vm
from rbsample.target.base import Target
from rbsample.target.memory import WORD, BadMemory

NO_VM = Check("a variable points to the VM", False)

_MAX_VM_CANDIDATES = 16


def fit(target: Target, suspect: Suspect, scan: DataScan, candidate: Candidate) -> Vm:
    """A checked VM, or Misfit."""
    try:
        return _fit(target, suspect, scan, candidate)
    except BadMemory as error:
        raise Misfit([Check("the VM can be read", False, str(error))]) from None
    except (KeyError, ArithmeticError, struct.error) as error:
        if not candidate.is_derived:
            raise
        raise Misfit([Check("the DWARF has all that is needed", False, repr(error))]) from None


def _fit(target: Target, suspect: Suspect, scan: DataScan, candidate: Candidate) -> Vm:
    objects = Objects(target.memory, candidate.layout, lambda _: "utf-8")
    calibration, variable, source = _find_vm(target, suspect, scan, objects)
    if candidate.is_a_guess:
        calibration.require_all()
    ids = id_variable(suspect.binary, objects, scan)
    calibration.require("the ID table names +, - and *", lambda: ids)
    assert ids
    findings = Findings(
        version=suspect.version,
        version_source=suspect.version_source,
        binary=suspect.binary,
        data_spans=suspect.data_spans,
        layout=calibration.layout,
        layout_source=candidate.source,
        vm=calibration.vm,
        vm_variable=variable,
        vm_source=source,
        id_variable=ids[0],
        id_source=ids[1],
        gc=find_gc_probe(suspect.binary, target.memory, calibration.vm) if suspect.binary else None,
    )
    vm = Vm(target, findings)
    prove(vm, calibration)
    vm.findings = replace(findings, tid_offset=vm.os_threads.offset, checks=calibration.checks)
    return vm


def _find_vm(
    target: Target, suspect: Suspect, scan: DataScan, objects: Objects
) -> tuple[Calibration, int, str]:
    """Also gives the variable that points to it, and how that was found."""
    closest = Misfit([NO_VM])
    for variable, source in islice(vm_variables(suspect.binary, objects, scan), _MAX_VM_CANDIDATES):
        address = int.from_bytes(target.memory.try_read(variable, WORD) or b"", "little")
        if not address:  # Ruby has not started, or has ended
            break
        fits = []
        for growth in _mutex_growths(target, suspect):
            try:
                fits.append(Calibration(objects, address, growth))
            except Misfit as misfit:
                closest = max(misfit, closest, key=lambda failure: len(failure.checks))
        if fits:
            return max(fits, key=lambda fit: sum(check.passed for check in fit.checks)), variable, source
    raise closest


def _mutex_growths(target: Target, suspect: Suspect) -> tuple[int, ...]:
    """Likeliest first. A pthread mutex has 48 bytes in glibc on aarch64, and 40 on x86-64 and in musl."""
    if (suspect.binary.machine if suspect.binary else target.machine) != "aarch64":
        return (0,)
    return (0, 8) if any("musl" in mapping.path for mapping in target.mappings()) else (8, 0)
