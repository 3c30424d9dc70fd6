"""What attaching found, in words for a bug report."""

import os
import platform

from rbsample import __version__
from rbsample.profile.text import escape_control_chars
from rbsample.ruby.attach.calibration import Check
from rbsample.ruby.attach.refusals import FailedAttempt
from rbsample.ruby.vm import Findings
from rbsample.target.base import Target
from rbsample.target.elf.binary import Binary

Row = tuple[str, str]


def describe_target(target: Target) -> str:
    """The command line is left out, as it may hold secrets."""
    system = os.uname()
    runtime = f"Python {platform.python_version()}, Linux {system.release}, {system.machine}"
    return _table(
        [
            ("rbsample", f"{__version__} on {runtime}, as uid {os.geteuid()}"),
            ("process", f"{target.pid}, {target.executable_path or 'an unknown program'}"),
        ]
    )


def describe_findings(findings: Findings) -> str:
    gc = findings.gc
    rows = [
        ("version", f"{findings.version}, from {findings.version_source}"),
        *_binary_rows(findings.binary),
        ("layout", f"{findings.layout.name} ({findings.layout_source})"),
        ("VM pointer", f"{findings.vm_variable:#x}, by {findings.vm_source}"),
        ("VM", f"{findings.vm:#x}"),
        (
            "ID table",
            f"{findings.id_variable:#x}, by {findings.id_source}" if findings.id_variable else "not found",
        ),
        ("GC state", f"{gc.flags:#x}, by {gc.source}" if gc else "not found"),
    ]
    return f"{_table(rows)}\n\n{_checks(findings.checks)}"


def describe_refusal(attempt: FailedAttempt) -> str:
    candidate, option, checks = attempt
    rows = [
        ("version", f"{candidate.version}, from {candidate.version_source}"),
        *_binary_rows(candidate.binary),
        ("layout", f"{option.layout.name} ({option.source}): refused"),
    ]
    return f"{_table(rows)}\n\n{_checks(checks)}"


def _binary_rows(binary: Binary | None) -> list[Row]:
    if binary is None:
        return [("binary", "none: the core lacks its ELF header")]
    return [
        ("binary", f"{binary.path} ({binary.machine}), loaded at {binary.image.start:#x}"),
        ("read from", binary.origin),
        ("build id", binary.build_id or "none"),
    ]


def _checks(checks: list[Check]) -> str:
    return _table(
        [
            ("ok" if passed else "FAILED", f"{name}: {detail}" if detail else name)
            for name, passed, detail in checks
        ]
    )


def _table(rows: list[Row]) -> str:
    return "\n".join(f"{label:<12}{escape_control_chars(text)}" for label, text in rows)
