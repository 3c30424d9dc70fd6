"""From a target to a checked VM, or to a refusal that says why not."""

from typing import NamedTuple

from rbsample.errors import AttachError, UsageError
from rbsample.profile.text import escape_control_chars
from rbsample.ruby.attach.calibration import Check, Misfit
from rbsample.ruby.attach.candidates import FORCED, Suspect, find_suspects, has_ruby
from rbsample.ruby.attach.data_scan import DataScan
from rbsample.ruby.attach.fitting import NO_VM, fit
from rbsample.ruby.attach.layouts import Candidate, Progress, candidate_layouts
from rbsample.ruby.attach.other_runtimes import refuse_other_runtimes
from rbsample.ruby.vm import Vm
from rbsample.target.base import Target
from rbsample.target.memory import WORD, BadMemory
from rbsample.target.process import LiveProcess
from rubystructs.catalog import known_series, series_of

__all__ = ["LayoutRefused", "NotRuby", "Progress", "attach", "attach_to_fork", "has_ruby", "is_fork_of"]


class Attempt(NamedTuple):
    suspect: Suspect
    candidate: Candidate
    checks: list[Check]  # the last one failed


class NotRuby(AttachError):
    """No Ruby is loaded, at least not yet."""


class LayoutRefused(AttachError):
    """There is a Ruby, but no layout passes its checks. One that is still booting looks the same."""

    def __init__(self, pid: int, closest: Attempt) -> None:
        super().__init__(
            f"Process {pid} can't be read as Ruby {closest.suspect.version}: with the layout of "
            f"{closest.candidate.layout.name}, this check failed: {closest.checks[-1].name}.",
            f"{_advice(closest)} `rbsample inspect` lists every check.",
        )
        self.closest = closest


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
    for suspect in find_suspects(target, force_version):
        scan = DataScan(target, suspect.data_spans)
        for candidate in candidate_layouts(suspect, may_be_booting, progress):
            try:
                return fit(target, suspect, scan, candidate)
            except Misfit as misfit:
                if suspect.is_ruby or len(misfit.checks) > 1:
                    attempts.append(Attempt(suspect, candidate, misfit.checks))
    refuse_other_runtimes(target)
    if attempts:
        raise LayoutRefused(target.pid, max(attempts, key=lambda attempt: len(attempt.checks)))
    raise _not_ruby(target, force_version)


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


def _not_ruby(target: Target, force_version: str | None) -> NotRuby:
    program = escape_control_chars(
        target.executable_path or " ".join(target.command_line()[:1]) or "an unknown program"
    )
    if not isinstance(target, LiveProcess):
        version = f"Ruby {force_version}" if force_version else "Ruby version"
        return NotRuby(
            f"No {version} was found in this core of {program}.",
            "If it is a Ruby from another machine, give its binary with --exe, "
            "or the version that it ran with --force-version.",
        )
    return NotRuby(
        f"Process {target.pid} is not a Ruby: it runs {program}.",
        "Check the pid (`pgrep -a ruby`). If it only starts Ruby, add --subprocesses.",
    )


def _advice(closest: Attempt) -> str:
    if closest.suspect.version_source == FORCED:
        return "Leave out --force-version, or give the version that it really runs."
    if series_of(closest.suspect.version) not in known_series():
        return "Upgrade rbsample, or install this Ruby's debug info, from which a layout can be derived."
    if closest.checks[-1] == NO_VM:
        return "Ruby is loaded, but may not have started yet or may have ended."
    return "If it is a custom build, install its debug info. Otherwise please report this."
