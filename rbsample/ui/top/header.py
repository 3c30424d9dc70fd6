"""The lines above the list: what is sampled, how well, how its threads fare, and what is chosen."""

import re

from rbsample.formats.advice import cpu_wait_share, waits_much_for_cpu
from rbsample.formats.wording import duration, has_times, is_too_late, ruby_versions, size
from rbsample.profile.analysis.names import threads_and_fibers
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.analysis.servers import server_totals
from rbsample.profile.gc import UNKNOWN, gc_intervals
from rbsample.profile.model import LATE, NATIVE_LOST, TICKS, UNLISTED, UNREADABLE_SAMPLES, Profile
from rbsample.profile.text import escape_control_chars
from rbsample.ui.paint import Line, clock, cut_end, width_of
from rbsample.ui.top.figures import Figures
from rbsample.ui.top.states import shares

_LABEL, _VALUE, _TROUBLE = "cyan", "bold", "bold red"
_READING_LASTS_NS = 3 * 10**9
_PROGRAM_FOLDER = re.compile(r"^/\S*/")


def header(figures: Figures, source: str, status: str, span: str, width: int) -> list[Line]:
    """`source` names a recording; `status` says why no samples come; `span` is the time that is shown."""
    return [
        _identity(figures.profile, source, status, width),
        _health(figures),
        _meters(figures, width),
        *filter(None, [_memory(figures), _server(figures)]),
        _choices(figures, span),
    ]


def _identity(profile: Profile, source: str, status: str, width: int) -> Line:
    processes = list(profile.processes.values())
    versions = ruby_versions(processes)
    left = [(" rbsample", "bold red"), *(_fact("Ruby", versions) if versions else [])]
    if processes and processes[0].pid:
        left += _fact("pid", str(processes[0].pid))
    right = [(f" {status} ", "black on yellow")] if status else []
    if has_times(profile):
        right.append((f" {clock(profile.duration_ns)} ", _VALUE))
    command = _PROGRAM_FOLDER.sub("", processes[0].command) if processes else ""
    title = "  ".join(filter(None, (source, command)))
    return [*left, (cut_end(f"  {title} ", width - width_of(left + right)), ""), *right]


def _health(figures: Figures) -> Line:
    profile, counters = figures.profile, figures.profile.counters
    line: Line = []
    if counters[TICKS] and profile.duration_ns:
        achieved, asked = counters[TICKS] * 1e9 / profile.duration_ns, 1e9 / profile.header.period_ns
        line += _fact("rate", f"{achieved:.{int(asked < 500)}f}/{asked:.5g} Hz")
        late, errors = counters[LATE], counters[UNREADABLE_SAMPLES] + counters[UNLISTED]
        line += _fact("late", f"{late:,}", _TROUBLE if is_too_late(counters) else _VALUE)
        line += _fact("errors", f"{errors:,}", _TROUBLE if errors else _VALUE)
        if counters[NATIVE_LOST]:
            line += _fact("lost", f"{counters[NATIVE_LOST]:,}", _TROUBLE)
        if waits_much_for_cpu(profile):
            line += _fact("cpu wait", f"{cpu_wait_share(counters, profile.header.period_ns):.0%}", _TROUBLE)
    line += _fact("samples", f"{figures.table.total_samples:,}")
    threads = {key.thread for key in figures.all_times}
    processes = {profile.threads[thread].process for thread in threads}
    thread_count, fiber_count = threads_and_fibers(profile, threads)
    line += _fact("threads", f"{thread_count:,}")
    if fiber_count:
        line += _fact("fibers", f"{fiber_count:,}")
    if len(processes) > 1:
        line += _fact("procs", f"{len(processes):,}")
    return _flush_left(line)


def _meters(figures: Figures, width: int) -> Line:
    if figures.all_times and not figures.profile.counters[TICKS]:
        return [(" This file does not tell GC or GVL time.", "dim")]
    meters = (("GC", "red"), ("GVL held", "green"), ("GVL wait", "yellow"))
    room = max(6, (width - sum(len(f" {label} [] ") for label, _ in meters)) // len(meters))
    line: Line = []
    for (label, colour), share in zip(meters, shares(figures.profile, figures.chosen_times), strict=True):
        figure = f"{share:.1%}"
        bar = ("|" * round(share * room)).ljust(room)[: room - len(figure)]
        line += [(f" {label} ", _LABEL), ("[", _VALUE), (bar, colour), (f"{figure}] ", _VALUE)]
    return line


def _memory(figures: Figures) -> Line:
    """Sums over the chosen processes. Those that have ended count in the rates, but hold no memory."""
    pids, processes = figures.choice.selection.process, figures.profile.processes
    readings = [each for each in figures.gc_readings if not pids or processes[each.process].pid in pids]
    if not readings:
        return []
    times = [each.time_ns for each in readings]
    since_ns = max(times) - _READING_LASTS_NS
    latest = {each.process: each for each in readings if each.time_ns >= since_ns}.values()
    line: Line = []
    if resident := sum(each.resident_bytes for each in latest if each.resident_bytes != UNKNOWN):
        line += _fact("RSS", size(resident))
    if live := sum(each.live_objects for each in latest if each.live_objects != UNKNOWN):
        line += _fact("objects", _compact(live))
    intervals = [each for own in gc_intervals(readings).values() for each in own]
    if intervals := [each for each in intervals if each.after.allocated_objects != UNKNOWN]:
        seconds = (max(times) - min(times)) / 1e9
        line += _fact(
            "allocated", f"{_compact(sum(each.allocated_objects for each in intervals) / seconds)}/s"
        )
        line += _fact("minor GC", f"{sum(each.minor_collections for each in intervals) / seconds:.1f}/s")
        line += _fact("major", f"{sum(each.major_collections for each in intervals) / seconds:.1f}/s")
    return line and _flush_left(line)


def _server(figures: Figures) -> Line:
    """The fullest of the chosen ones: as it is now, and over the window."""
    pids, processes = figures.choice.selection.process, figures.profile.processes
    readings = [each for each in figures.server_readings if not pids or processes[each.process].pid in pids]
    if not readings:
        return []
    server = server_totals(figures.profile, readings)[0]
    now = server.latest
    line = _fact(
        now.server, f"{now.busy}/{now.capacity} busy", _TROUBLE if now.busy >= now.capacity else _VALUE
    )
    line += _fact("utilisation", f"{server.utilisation:.0%}")
    for label, length in (("own queue", now.queued), ("socket queue", now.backlog)):
        if length != UNKNOWN:
            line += _fact(label, f"{length:,}", _TROUBLE if length else _VALUE)
    if server.wait_ns:
        line += _fact("queued", "≤ " * server.wait_is_limit + duration(server.wait_ns))
    return _flush_left(line)


def _compact(number: float) -> str:
    if number < 9999.5:
        return f"{number:.0f}"
    return f"{number / 1e3:.0f}k" if number < 999_500 else f"{number / 1e6:.1f}M"


def _choices(figures: Figures, span: str) -> Line:
    selection = figures.choice.selection
    line = _fact("mode", selection.mode_name) + _fact("window", span)
    line += _fact("by", "line" if figures.choice.by_line else "method")
    for label, values in _narrowings(selection):
        if values:
            line += _fact(label, escape_control_chars(", ".join(values)), "bold yellow")
    if selection.blame or selection.app_only:
        line.append(("  blame" if selection.blame else "  app only", "bold yellow"))
    return _flush_left(line)


def _narrowings(selection: Selection) -> list[tuple[str, list[str]]]:
    return [
        ("process", list(map(str, selection.process))),
        ("thread", [name.removeprefix("thread ") for name in selection.thread]),
        ("operation", list(selection.operation)),
        ("state", list(selection.state)),
        ("tag", list(map("=".join, selection.where))),
        ("focus", list(selection.focus)),
        ("ignore", list(selection.ignore)),
        ("hide", list(selection.hide)),
    ]


def _fact(label: str, value: str, style: str = _VALUE) -> Line:
    return [(f"  {label} ", _LABEL), (value, style)]


def _flush_left(line: Line) -> Line:
    return [(line[0][0][1:], line[0][1]), *line[1:]]
