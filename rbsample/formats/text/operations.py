"""Requests, jobs and tests: the time of each name, what they waited for, and the slowest instances."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

from rbsample.formats.registry import FormatOptions
from rbsample.formats.text.dependencies import LONGEST_QUERY, ranking_lines
from rbsample.formats.text.waits import held_by, server_sentences
from rbsample.formats.wording import (
    CUT_OFF,
    CUT_OFF_MEANS,
    counted,
    cut_off_count,
    duration,
    length_of,
    median_and_longest,
    shortened,
    title_of,
    whole_percent,
)
from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.analysis.operations.dependencies import dependencies
from rbsample.profile.analysis.operations.gvl import by_name
from rbsample.profile.analysis.operations.spec_files import by_spec_file
from rbsample.profile.analysis.operations.totals import Instance, OperationAnalysis, OperationTotals
from rbsample.profile.analysis.servers import server_totals
from rbsample.profile.model import Profile
from rbsample.profile.operations import CALL_TAG, QUERY_TAG

_NAMES, _FILES, _WAITS, _INSTANCES = 30, 10, 10, 10  # listed unless --rows says otherwise
_HOLDERS, _SERVERS = 5, 10
_HEADINGS = {
    Activity.RUBY: "Ruby",
    Activity.DATABASE: "DB",
    Activity.POOL: "pool",
    Activity.IO: "I/O",
    Activity.GVL: "GVL",
    Activity.GC: "GC",
    Activity.CPU_WAIT: "no CPU",
}
_NONE_SEEN = (
    "No request, job or test was seen. rbsample finds those of Rack, Sidekiq, ActiveJob, RSpec, Rake and",
    "others, unless it records with --no-operations. For a server with workers, record with -s.",
)


def write(profile: Profile, out: BinaryIO, options: FormatOptions) -> None:
    out.writelines(f"{line}\n".encode() for line in _lines(profile, options))


def _lines(profile: Profile, options: FormatOptions) -> Iterator[str]:
    analysis = OperationAnalysis(profile)
    yield title_of(profile, options)
    for server in server_totals(profile)[:_SERVERS]:
        yield from server_sentences(server, analysis.gvl)
    ranked = dependencies(profile)
    if not analysis.instances:
        yield from _NONE_SEEN
        if any(each.tag in (QUERY_TAG, CALL_TAG) for each in ranked):
            yield from ("", *ranking_lines(ranked, options.rows or _WAITS))
        return
    yield f"{counted(len(analysis.instances), 'operation')} seen in {duration(profile.duration_ns)}"
    yield ""
    yield from _by_name(analysis.by_name(), options.rows or _NAMES, "operation", "more name")
    yield ""
    if files := by_spec_file(analysis.instances):
        yield from (*_by_name(files, options.rows or _FILES, "spec file", "more file"), "")
    if any(each.tag for each in ranked):
        yield from (*ranking_lines(ranked, options.rows or _WAITS), "")
    yield from _gvl_holders(analysis, options.rows or _HOLDERS)
    yield f"{'id':>7} {'start':>10} {'duration':>9}  slowest instances"
    slowest = analysis.slowest(options.rows or _INSTANCES)
    for instance in slowest:
        yield from _instance(profile, analysis, instance)
    yield ""
    if any(each.operation.began_earlier or each.operation.unfinished for each in analysis.instances):
        yield "> marks one that began before the recording or outlasted it."
    if any(each.operation.cut_off for each in analysis.instances):
        yield f"One is {CUT_OFF} when {CUT_OFF_MEANS}."
    tick = duration(profile.header.period_ns)
    yield f"Operations are sampled, not counted: one shorter than a tick ({tick}) is often missed, and a"
    yield "duration may be off by a tick. I/O is any wait but for a database or a pool, sleeps and locks too."
    yield f"For one instance in any format, add --operation {slowest[0].key} or another id."
    if any(instance.times[Activity.CPU_WAIT] for instance in analysis.instances):
        yield '"no CPU" is time in which a thread was ready to run, but the kernel gave it no CPU.'


def activity_columns(times: Counter[Activity]) -> dict[Activity, str]:
    """The heading of each, as wide as its column. A pool or a CPU has one only if it was waited for."""
    shown = (each for each in _HEADINGS if times[each] or each not in (Activity.POOL, Activity.CPU_WAIT))
    return {each: f" {_HEADINGS[each]:>4}" for each in shown}


def activity_shares(times: Counter[Activity], columns: dict[Activity, str]) -> str:
    return "".join(whole_percent(times[each], times.total()).rjust(len(columns[each])) for each in columns)


def _by_name(names: list[OperationTotals], rows: int, heading: str, more: str) -> Iterator[str]:
    columns = activity_columns(sum((each.times for each in names), Counter()))
    headings = "".join(columns.values())
    yield f"{'seen':>7} {'total':>10} {'median':>9} {'longest':>9} {headings}  {heading}"
    for each in names[:rows]:
        shares = activity_shares(each.times, columns)
        median, longest = median_and_longest(each)
        times = f"{duration(each.total_ns):>10} {median:>9} {longest:>9}"
        yield f"{each.seen:7,} {times} {shares}  {each.name}{cut_off_count(each.cut_off)}"
    if rest := names[rows:]:
        seen, total = sum(each.seen for each in rest), duration(sum(each.total_ns for each in rest))
        yield f"{seen:7,} {total:>10}  in {counted(len(rest), more)}; --rows shows them"


def _gvl_holders(analysis: OperationAnalysis, rows: int) -> Iterator[str]:
    waits = analysis.gvl.of(index for instance in analysis.instances for index in instance.runs)
    if holders := by_name(waits)[:rows]:
        yield f"{'share':>7} {'total':>10}  of operations' waits for the GVL"
        for holder, ns in holders:
            yield f"{whole_percent(ns, waits.total()):>7} {duration(ns):>10}  {held_by(holder)}"
        yield ""


def _instance(profile: Profile, analysis: OperationAnalysis, instance: Instance) -> Iterator[str]:
    operation, costs = instance.operation, analysis.costs([instance])
    words = [operation.label, operation.detail if operation.detail != operation.name else ""]
    if profile.header.start_unix_ns:
        seconds = (profile.header.start_unix_ns + operation.start_ns) // 10**9
        words.append(time.strftime("at %H:%M:%S UTC", time.gmtime(seconds)))
    words += [f"({CUT_OFF})"] * operation.cut_off
    start = f"{operation.start_ns / 1e9:.2f} s"
    yield f"{instance.key:7} {start:>10} {length_of(operation):>9}  {'  '.join(filter(None, words))}"
    yield from _costliest("line", costs.lines)
    yield from _costliest("query", costs.queries)
    yield from _costliest("call", costs.calls)
    yield from _costliest("waits on", costs.waits)
    for holder, ns in by_name(analysis.gvl.of(instance.runs))[:1]:
        yield f"{duration(ns):>28}  waiting for the GVL, {held_by(holder)}"
    if operation.allocated:
        yield f"{'':30}allocated about {operation.allocated:,} objects"


def _costliest(label: str, times: Counter[str]) -> Iterator[str]:
    for text, ns in times.most_common(1):
        yield f"{duration(ns):>28}  {label} {shortened(text, LONGEST_QUERY)}"
