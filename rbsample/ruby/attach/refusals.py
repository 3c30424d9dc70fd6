"""Why a target can't be attached to, and what its user can do about that."""

import posixpath
from contextlib import suppress
from typing import NamedTuple

from rbsample.errors import AttachError
from rbsample.profile.text import escape_control_chars
from rbsample.ruby.attach.calibration import Check
from rbsample.ruby.attach.candidates import FORCED, Candidate
from rbsample.ruby.attach.layouts import LayoutOption
from rbsample.ruby.objects.basic import is_pointer
from rbsample.target.base import Target
from rbsample.target.memory import BadMemory
from rbsample.target.proc import procfs
from rbsample.target.process import LiveProcess
from rubystructs.catalog import PROVISIONAL, known_series, series_of

NO_VM = Check("a variable points to the VM", False)

_T_NONE, _T_ZOMBIE, _T_MASK = 0x00, 0x1D, 0x1F  # the same in every Ruby


class FailedAttempt(NamedTuple):
    candidate: Candidate
    option: LayoutOption
    checks: list[Check]  # the last one failed


class NotRuby(AttachError):
    """No Ruby is loaded, at least not yet."""


class LayoutRefused(AttachError):
    """There is a Ruby, but no layout passes its checks. One that is still booting looks the same."""

    def __init__(self, pid: int, closest: FailedAttempt) -> None:
        super().__init__(
            f"Process {pid} can't be read as Ruby {closest.candidate.version}: with the layout of "
            f"{closest.option.layout.name}, this check failed: {closest.checks[-1].name}.",
            f"{_advice(closest)} `rbsample inspect` lists every check.",
        )
        self.closest = closest


class RubyExiting(AttachError):
    """Ruby has begun to free its VM, so no Ruby code will run again."""

    def __init__(self, target: Target) -> None:
        super().__init__(
            f"Process {target.pid} is exiting: its Ruby code has ended, so it has no Ruby stack."
            + _where_blocked(target),
            "All that is left is to flush and close its files, and to let C libraries clean up.",
        )


def is_torn_down(target: Target, candidate: Candidate) -> bool:
    """Whether Ruby has freed its standard streams, which only the end of rb_ec_cleanup (eval.c) does.

    This needs no layout, and holds after the VM itself has been freed too.
    """
    memory = target.memory
    for name in ("rb_stdin", "rb_stdout", "rb_stderr"):
        symbol = candidate.binary.symbol(name) if candidate.binary else None
        with suppress(BadMemory):
            if symbol and is_pointer(stream := memory.word(symbol.address)):
                if flags := memory.try_read(stream, 1):
                    is_freed = flags[0] & _T_MASK in (_T_NONE, _T_ZOMBIE)
                else:
                    is_freed = not any(each.start <= stream < each.end for each in target.mappings())
                if is_freed and memory.word(symbol.address) == stream:  # or it has just called exec
                    return True
    return False


def explain_failure(target: Target, attempts: list[FailedAttempt], force_version: str | None) -> AttachError:
    if other := _other_runtime(target):
        name, advice = other
        return AttachError(
            f"Process {target.pid} runs {name}, and rbsample reads only 64-bit CRuby (MRI).", advice
        )
    if attempts:
        return LayoutRefused(target.pid, max(attempts, key=_how_telling))
    return _not_ruby(target, force_version)


def _where_blocked(target: Target) -> str:
    if not isinstance(target, LiveProcess):
        return ""
    from rbsample.target.proc.waits import Waits  # sockets are slow to import

    function = procfs.read(f"/proc/{target.pid}/wchan").decode("ascii", "replace")
    awaited = Waits(target.pid, target.memory).of_thread(target.pid)
    places = [f"on {awaited}"] if awaited else []
    if function not in ("", "0"):  # 0 while it runs
        places.append(f"in the kernel's {function}")
    return f" It is blocked {', '.join(places)}." if places else ""


def _how_telling(attempt: FailedAttempt) -> tuple[bool, int]:
    """A missing field names the cause. Otherwise the attempt that passed the most checks comes closest."""
    return bool(attempt.option.missing), len(attempt.checks)


def _other_runtime(target: Target) -> tuple[str, str] | None:
    """The name of a Ruby that can't be profiled, and what to use for it."""
    files = {posixpath.basename(mapping.path) for mapping in target.mappings()}
    arguments = " ".join(target.command_line()).lower()
    is_java = "libjvm.so" in files
    if (
        "librubyvm.so" in files
        or any(name.startswith(("truffleruby", "libtruffleruby")) for name in files)
        or (is_java and "truffleruby" in arguments)
    ):
        return "TruffleRuby", "Use its own profiler: `ruby --cpusampler`."
    if is_java and ("jruby" in arguments or any(name.startswith(("jruby", "libjffi")) for name in files)):
        return "JRuby", "Its stacks are the JVM's: use async-profiler or Java Flight Recorder."
    for binary in target.binaries():
        if binary.word_size == 4 and (binary.symbol("ruby_version") or "libruby" in binary.path):
            return f"a 32-bit Ruby ({binary.machine})", "Use a 64-bit build of Ruby."
    return None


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
        "Check the pid (`rbsample ps`). If it only starts Ruby, add --subprocesses.",
    )


def _advice(closest: FailedAttempt) -> str:
    if closest.candidate.version_source == FORCED:
        return "Leave out --force-version, or give the version that it really runs."
    if closest.option.missing:
        return (
            "Its structs have changed in a way that rbsample does not know. Upgrade, or please report this."
        )
    if series_of(closest.candidate.version) not in set(known_series()) - PROVISIONAL:
        return "Upgrade rbsample, or install this Ruby's debug info, from which a layout can be derived."
    if closest.checks[-1] == NO_VM:
        return "Ruby is loaded, but may not have started yet or may have ended."
    return "If it is a custom build, install its debug info. Otherwise please report this."
