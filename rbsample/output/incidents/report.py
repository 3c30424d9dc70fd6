"""Writes an incident's files. It runs in a worker process."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rbsample.findings.explanation import explain
from rbsample.formats.registry import FORMATS, FormatOptions
from rbsample.formats.snapshot import View, snapshot_json, snapshot_text
from rbsample.formats.text.findings import findings_json, findings_markdown
from rbsample.formats.text.markup import code, section, table
from rbsample.formats.wording import length_of
from rbsample.output.files import replacing
from rbsample.output.incidents.folder import HTML, MARKDOWN, RECORDING, SNAPSHOT, SUMMARY
from rbsample.output.incidents.incident import Cause, Incident
from rbsample.output.sources import LiveFiles, RecordedFiles, add_sources
from rbsample.profile.analysis.names import name_and_place
from rbsample.profile.analysis.operations.tagging import SpanIndex
from rbsample.profile.analysis.rewriting.blame import Charges
from rbsample.profile.frames import UNREADABLE, Frame
from rbsample.profile.io.excerpts import of_processes, since
from rbsample.profile.io.inputs import read_batches
from rbsample.profile.io.loading import load
from rbsample.profile.io.recording import RecordingWriter
from rbsample.profile.io.streams import CHUNK_SIZE, CutShort
from rbsample.profile.model import Batch, Profile
from rbsample.profile.modes import Mode
from rbsample.profile.operations import Operation
from rbsample.profile.text import clock_time

_LEAD_NS = 10 * 10**9  # of the recording, before the trouble began
_MAX_OPERATIONS, _MAX_FRAMES, _MAX_SNAPSHOT_LINES = 10, 20, 150
_HAPPENED = {
    Cause.OUT_OF_MEMORY: "ran out of memory",
    Cause.DIED: "died",
    Cause.DEADLOCK: "is deadlocked",
    Cause.MEMORY: "is near its memory limit",
    Cause.SLOW: "was slow",
    Cause.SATURATED: "is saturated",
}


class _Work(NamedTuple):
    """An operation, and what the samples show of it."""

    key: int
    operation: Operation
    mostly_at: str  # a line of the app
    last_at: str
    last_stack: list[Frame]


def headline(incident: Incident) -> str:
    process = incident.process
    subject = f"{process.service} (pid {process.pid})" if process.service else f"Process {process.pid}"
    longest = max(incident.operations.values(), key=lambda each: each.duration_ns, default=None)
    return f"{subject} {_HAPPENED[incident.cause]}" + (f" in {longest.label}" if longest else "")


def write_incident(incident: Incident, periods: Sequence[int], folder: Path, with_source: bool) -> None:
    """`periods` are the descriptors of the latest raw files, the oldest first."""
    with replacing(folder / RECORDING, private=True) as out:
        writer = RecordingWriter(out)
        own = of_processes(_batches(periods), lambda process: process.pid == incident.process.pid)
        for batch in since(own, incident.since_ns - _LEAD_NS):
            writer.write(batch)
        writer.finish()
    profile = load([folder / RECORDING])
    if with_source:
        add_sources(profile, LiveFiles())
        if not (profile.sources or incident.process.container):  # it has gone, but its files are still here
            add_sources(profile, RecordedFiles())
    works = _works(incident, profile)
    snapshots = (incident.snapshot,) if incident.snapshot else ()
    options = FormatOptions(
        headline(incident), Mode.BUSY, source=with_source, recording=(RECORDING,), snapshots=snapshots
    )
    explanation = explain(profile, snapshots)
    findings = findings_markdown(explanation, options) if explanation.findings else []
    with replacing(folder / MARKDOWN, private=True) as out:
        out.writelines(f"{line}\n".encode() for line in (*_account(incident, works, findings), ""))
        FORMATS["markdown"].write(profile, out, options._replace(title="", findings=False))
        out.writelines(f"{line}\n".encode() for line in _snapshot(incident))
    with replacing(folder / HTML, private=True) as out:
        profile.notes.insert(0, incident.facts)
        FORMATS["html"].write(profile, out, options)
    with replacing(folder / SUMMARY, private=True) as out:
        summary = {**_summary(incident, works), "findings": findings_json(explanation, options)}
        out.write(json.dumps(summary, indent=2).encode() + b"\n")
    if incident.snapshot:
        with replacing(folder / SNAPSHOT, private=True) as out:
            out.write(snapshot_json(incident.snapshot).encode())


def _batches(periods: Sequence[int]) -> Iterator[Batch]:
    for descriptor in periods:
        with open(f"/proc/self/fd/{descriptor}", "rb") as file, suppress(CutShort):  # the last is unfinished
            yield from read_batches(iter(partial(file.read, CHUNK_SIZE // 4), b""))


def _works(incident: Incident, profile: Profile) -> list[_Work]:
    charges, runs, works = Charges(profile.stacks), profile.runs, []
    instances = SpanIndex(profile.spans).instances(runs)
    longest_first = sorted(incident.operations.items(), key=lambda pair: -pair[1].duration_ns)
    for key, operation in longest_first[:_MAX_OPERATIONS]:
        own = [run for run, instance in zip(runs, instances, strict=True) if instance == key]
        own = [run for run in own if profile.stacks.frames_of(run.stack) != [UNREADABLE]]
        lines: Counter[str] = Counter()
        for run in own:
            lines[charges.of(run.stack).text] += run.duration_ns
        last = max(own, key=lambda run: run.start_ns).stack if own else 0
        mostly_at, last_at = (lines.most_common(1)[0][0], charges.of(last).text) if own else ("", "")
        works.append(_Work(key, operation, mostly_at, last_at, profile.stacks.frames_of(last)))
    return works


def _account(incident: Incident, works: list[_Work], findings: list[str]) -> list[str]:
    process = incident.process
    places = [
        f"{name} {code(value)}"
        for name, value in (("pod", process.pod), ("container", process.container))
        if value
    ]
    rows = [
        [code(it.label), code(it.detail), length_of(it), code(mostly_at), code(last_at)]
        for _, it, mostly_at, last_at, _ in works
    ]
    headings = ["Operation", "Instance", "Lasted", "Mostly at", "Last seen at"]
    stack = works[0].last_stack[::-1] if works and not incident.snapshot else []
    return [
        f"# Incident: {code(headline(incident), 300)}",
        "",
        f"- Cause: {incident.cause.value}. {incident.facts}",
        *(f"- Also: {facts}" for facts in dict.fromkeys(incident.also)),
        f"- Noticed at {clock_time(incident.at_ns)}, local time.",
        f"- Process: {', '.join([code(process.command) or str(process.pid), *places])}.",
        *([f"- There is no snapshot: {code(incident.no_snapshot, 300)}"] if incident.no_snapshot else []),
        *section("Findings", findings),
        *section("What it was working on", table(headings, "<<><<", rows) if rows else []),
        *section(
            "Its last stack, innermost first", [f"    {name_and_place(it)}" for it in stack[:_MAX_FRAMES]]
        ),
    ]


def _snapshot(incident: Incident) -> list[str]:
    lines = snapshot_text(incident.snapshot, View(app_only=True)).splitlines() if incident.snapshot else []
    shown = lines[:_MAX_SNAPSHOT_LINES] + [f"… {SNAPSHOT} has the rest."] * (len(lines) > _MAX_SNAPSHOT_LINES)
    return section("Snapshot", [f"    {line}".rstrip() for line in shown])


def _summary(incident: Incident, works: list[_Work]) -> dict[str, object]:
    process = incident.process
    return {
        "cause": incident.cause.value,
        "summary": f"{headline(incident)}. {incident.facts}",
        "time": incident.at_ns / 1e9,
        "pid": process.pid,
        "service": process.service or None,
        "container": process.container or None,
        "pod": process.pod or None,
        "operations": [
            {
                "id": key,
                "kind": it.kind,
                "name": it.label,
                "detail": it.detail,
                "seconds": it.duration_ns / 1e9,
                "mostly_at": mostly_at or None,
                "last_at": last_at or None,
            }
            for key, it, mostly_at, last_at, _ in works
        ],
    }
