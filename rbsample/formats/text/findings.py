"""Findings as text for a terminal, as Markdown and as JSON."""

import shlex
import textwrap
from collections.abc import Iterator

from rbsample.findings.explanation import Explanation
from rbsample.findings.finding import Finding, Proof, View, pieces, plain
from rbsample.formats.registry import FormatOptions
from rbsample.formats.text.markup import code
from rbsample.formats.wording import counted
from rbsample.profile.text import escape_control_chars

_SCREEN_LINES = 24
_IN_MARKDOWN = 3
_INDENT = "   "
_FLAGS = {
    View.OPERATIONS: "-f operations",
    View.WAITS: "-f operations",
    View.LINES: "-f summary --blame --rows 20",
    View.ALLOCATIONS: "-f summary --blame --rows 20 --mode allocations",
    View.MEMORY: "-f memory",
    View.THREADS: "-f summary --by-thread --blame --rows 20",
}


def command_for(proof: Proof, options: FormatOptions) -> str:
    """The one that shows the samples behind a finding, or the threads themselves if they are still there."""
    if proof.view is View.THREADS and any(each.pid == proof.pid for each in options.snapshots):
        return f"rbsample snapshot -p {proof.pid}"
    words = ["rbsample report -i", *map(shlex.quote, options.recording or ["RECORDING"])]
    words += [_FLAGS[View.OPERATIONS if proof.instance else proof.view], options.filters]
    if proof.operation and proof.view is not View.MEMORY:
        words.append(f"--operation {shlex.quote(str(proof.instance or proof.operation))}")
    if proof.state:
        words.append(f"--state {proof.state}")
    elif proof.view is View.THREADS and not proof.operation:
        words.append("--mode wall")
    return escape_control_chars(" ".join(filter(None, words)))


def findings_text(explanation: Explanation, options: FormatOptions, width: int) -> list[str]:
    """At most a screen. The findings that don't fit in full get their sentence, or are counted."""
    findings = explanation.findings
    if not findings:
        return textwrap.wrap(explanation.summary, width)
    lines: list[str] = []
    is_short_of_room = False
    for number, finding in enumerate(findings, 1):
        later = len(findings) - number
        room = _SCREEN_LINES - 1 - _height(lines, width) - bool(later)
        block = [""] * bool(lines) + list(_in_full(number, finding, options, width))
        if lines and (is_short_of_room or _height(block, width) > room):
            block = [""] * (not is_short_of_room) + _wrapped(_in_brief(finding), f"{number}. ", width)
            is_short_of_room = True
            if len(block) > room:
                return [*lines, f"And {counted(later + 1, 'more finding')}, which --json lists."]
        lines += block
    return lines


def _height(lines: list[str], width: int) -> int:
    """A command is left whole, to be copied, so the terminal may wrap it."""
    return sum(1 + max(0, len(line) - 1) // width for line in lines)


def _in_brief(finding: Finding) -> str:
    return plain(finding.summary) + (f" At {finding.line}." if finding.line else "")


def _in_full(number: int, finding: Finding, options: FormatOptions, width: int) -> Iterator[str]:
    yield from _wrapped(plain(finding.summary), f"{number}. ", width)
    if finding.line:
        yield f"{_INDENT}At {finding.line}"
    for paragraph in _paragraphs(finding.evidence):
        yield from _wrapped(plain(paragraph), _INDENT, width)
    yield from _wrapped(f"Try: {finding.advice}", _INDENT, width)
    yield f"{_INDENT}More: {command_for(finding.proof, options)}"


def _paragraphs(evidence: list[str]) -> list[str]:
    """Sentences run on, and anything else, such as a query, has its own line."""
    found: list[str] = []
    for each in evidence:
        if found and found[-1].endswith(".") and each.endswith("."):
            found[-1] += f" {each}"
        else:
            found.append(each)
    return found


def _wrapped(text: str, lead: str, width: int) -> list[str]:
    return textwrap.wrap(
        text,
        width,
        initial_indent=lead,
        subsequent_indent=_INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )


def findings_markdown(explanation: Explanation, options: FormatOptions) -> list[str]:
    """A line for each."""
    findings, lines = explanation.findings, []
    for number, finding in enumerate(findings[:_IN_MARKDOWN], 1):
        evidence = [each if each.endswith(".") else f"{each}." for each in finding.evidence]
        sentences = [
            f"**{_marked_up(finding.summary)}**",
            f"At {code(finding.line)}." if finding.line else "",
            *(_marked_up(each) for each in evidence),
            finding.advice,
            f"More: {code(command_for(finding.proof, options), 1000)}",
        ]
        lines.append(f"{number}. {' '.join(filter(None, sentences))}")
    if rest := findings[_IN_MARKDOWN:]:
        lines.append(
            f"{_IN_MARKDOWN + 1}. And {counted(len(rest), 'more finding')}, which `rbsample explain` lists."
        )
    return lines or [explanation.summary]


def _marked_up(sentence: str) -> str:
    return "".join(code(piece) if at % 2 else piece for at, piece in enumerate(pieces(sentence)))


def findings_json(explanation: Explanation, options: FormatOptions) -> list[dict[str, object]]:
    return [
        {
            "kind": each.kind,
            "summary": plain(each.summary),
            "operation": each.operation or None,
            "line": each.line or None,
            "evidence": list(map(plain, each.evidence)),
            "advice": each.advice,
            "command": command_for(each.proof, options),
            "seconds": None if each.cost_bytes else each.cost_ns / 1e9,
            "bytes": each.cost_bytes or None,
            **each.details,
        }
        for each in explanation.findings
    ]
