"""Profiles made up for tests, whose counts are known."""

import io
from contextlib import contextmanager

from rbsample.formats.registry import FORMATS, FormatOptions
from rbsample.profile.analysis.operations.tagging import tag_operations
from rbsample.profile.analysis.selection import Selection, select
from rbsample.profile.frames import UNREADABLE, Frame, Kind, NativeCode
from rbsample.profile.gc import GcReading
from rbsample.profile.io.recording import RecordingWriter
from rbsample.profile.model import Batch, Header, Process, Profile, Thread
from rbsample.profile.operations import JOB, REQUEST, Operation, Span
from rbsample.profile.samples import ACTIVE, BLOCKED, GVL_WAIT, NATIVE, ON_CPU, RUNNING, Run
from rbsample.profile.text import escape_control_chars

PERIOD_NS = 10_000_000
BUSY = RUNNING | ACTIVE | ON_CPU

MAIN = Frame("<main>", "/srv/shop/bin/server", 9, first_line=1)
RACK = Frame("Rack::Runtime#call", "/usr/local/bundle/gems/rack-3.1.8/lib/rack/runtime.rb", 24, first_line=20)
INDEX = Frame("OrdersController#index", "/srv/shop/app/controllers/orders_controller.rb", 5, first_line=4)
TOTAL = Frame("Order#total", "/srv/shop/app/models/order.rb", 12, first_line=10)
GENERATE = Frame("JSON.generate", "/usr/local/lib/ruby/3.4.0/json/common.rb", 310, first_line=300)
EACH = Frame("Array#each", kind=Kind.C_METHOD)
SLEEP = Frame("Kernel#sleep", kind=Kind.C_METHOD)
FIND = Frame(
    "ActiveRecord::Core.find", "/usr/local/bundle/gems/activerecord-8.0.1/lib/core.rb", 7, first_line=5
)
HTTP = Frame("Net::HTTP.get", "/usr/local/lib/ruby/3.4.0/net/http.rb", 80, first_line=78)
POP = Frame("Thread::Queue#pop", kind=Kind.C_METHOD)
GC = Frame("(garbage collection: marking)", kind=Kind.GC)
OUTER = Frame("hot_outer", "/build/ext.c", 30, Kind.NATIVE, code=NativeCode("/opt/ext.so", "ab12", 0x1234))
INLINED = Frame("hot_leaf", "/build/ext.c", 12, Kind.NATIVE, code=OUTER.code._replace(inlined=True))
MEMCPY = Frame("memcpy", kind=Kind.NATIVE, code=NativeCode("/lib/libc.so.6", "cd34", 0x99))

HOSTILE_NAMES = [
    escape_control_chars(name)
    for name in (
        "a;b",
        "line\nbreak\r",
        "</script><script>alert(1)</script>",
        '"><img src=x onerror=alert(1)>',
        "]]>&amp;<!--",
        "[/x][bold]",
        "\x1b[31mred\x1b]0;title\x07",
        "(1) fn=x",
        "計算\u202e",
        b"caf\xe9 \x83\x5c".decode("utf-8", "surrogateescape"),
    )
]


def new_profile(*threads):
    """A profile of process 100, with the threads given or else one called main."""
    profile = Profile(Header(1_700_000_000 * 10**9, PERIOD_NS))
    profile.processes[0] = Process(100, 1, "ruby bin/server", "3.4.1")
    profile.threads.update(enumerate(threads or [Thread(0, 100, "main")]))
    return profile


def add(profile, frames, samples=1, thread=0, status=BUSY, **tags):
    """Add a run after the last one of its thread."""
    labels = tuple(tags.items())
    if labels not in profile.labels:
        profile.labels.append(labels)
    start = end_of(profile, thread)
    stack, duration = profile.stacks.intern(frames), samples * PERIOD_NS
    profile.runs.append(Run(start, duration, samples, thread, stack, status, profile.labels.index(labels)))
    profile.duration_ns = max(profile.duration_ns, start + duration)
    return profile


def shop():
    """One second of two processes: 100 samples at work, and 200 waiting."""
    profile = new_profile(Thread(0, 100, "main"), Thread(0, 101, "worker 1"), Thread(1, 200, "worker 2"))
    profile.processes[1] = Process(200, 100, "ruby bin/worker", "3.4.1")
    request = [MAIN, RACK, INDEX]
    add(profile, [MAIN, SLEEP], 100, 0, BLOCKED)
    add(profile, [*request, TOTAL], 30, 1, endpoint="orders")
    add(profile, [*request, TOTAL, EACH, TOTAL._replace(line=14)], 20, 1, endpoint="orders")
    add(profile, [*request, TOTAL, GC], 10, 1, endpoint="orders")
    add(profile, request, 40, 1, GVL_WAIT)
    add(profile, [MAIN, SLEEP], 60, 2, BLOCKED)
    add(profile, [*request, GENERATE], 25, 2, endpoint="export")
    add(profile, [*request, EACH, OUTER, INLINED, MEMCPY], 13, 2, endpoint="export")
    add(profile, [UNREADABLE], 2, 2)
    return profile


@contextmanager
def operation(profile, name, detail="", thread=0, kind=REQUEST, **fields):
    """Makes one instance of the runs that are added to `thread` inside the block. See `tagged`."""
    start = end_of(profile, thread)
    yield
    key, end = len(profile.operations) + 1, end_of(profile, thread)
    profile.operations[key] = Operation(name, kind, detail, thread, start, end, **fields)
    profile.spans.append(Span(key, thread, start, end))


def end_of(profile, thread):
    return sum(run.duration_ns for run in profile.runs if run.thread == thread)


def tagged(profile):
    """`profile` as it is once saved and loaded, with its operations joined to its samples."""
    result = Profile(sources=profile.sources)
    for batch in tag_operations([as_batch(profile)]):
        result.add(batch)
    return result


QUERY = "SELECT * FROM orders WHERE id = ?"


def server():
    """Two seconds of a server as they are recorded: three requests, a job, an idle thread and GC figures."""
    profile = new_profile(Thread(0, 100, "main"), Thread(0, 101, "web"), Thread(0, 102, "jobs"))
    request = [RACK, INDEX]
    add(profile, [MAIN, SLEEP], 100, 0, BLOCKED)
    add(profile, [MAIN, SLEEP], 100, 0, BLOCKED | ACTIVE)
    with operation(profile, "orders#index", "GET /orders", 1, allocated=120_000):
        add(profile, [*request, TOTAL], 20, 1)
        add(profile, [*request, TOTAL, FIND], 30, 1, NATIVE | ACTIVE, query=QUERY)
        add(profile, [*request, TOTAL, GC], 10, 1)
    with operation(profile, "orders#index", "GET /orders/all", 1):
        add(profile, [*request, TOTAL], 20, 1)
    with operation(profile, "orders#show", "GET /orders/7", 1):
        add(profile, request, 10, 1, GVL_WAIT)
        add(profile, request, 10, 1)
    add(profile, [POP], 100, 1, BLOCKED)
    add(profile, [POP], 80, 2, BLOCKED)
    with operation(profile, "ExportJob", "jid b4a577", 2, JOB):
        add(profile, [TOTAL._replace(line=15)], 10, 2)
        add(profile, [TOTAL._replace(line=16), HTTP], 90, 2, BLOCKED, waits_on="tcp 10.0.0.9:443")
    add(profile, [POP], 20, 2, BLOCKED)
    for step in range(5):
        figures = (100 + step) << 20, 50_000 + 1000 * step, 40_000, 1 << 20, 10**5 * step, 2 * step, step // 4
        profile.gc.append(GcReading(step * 500_000_000, 0, *figures, step * 25_000_000))
    return profile


def killed():
    """A worker that dies half a second into a request."""
    profile = new_profile()
    with operation(profile, "orders#export", "GET /export", cut_off=True):
        add(profile, [RACK, INDEX], 50)
    profile.processes[0] = profile.processes[0]._replace(end_ns=profile.duration_ns)
    return profile


def hostile():
    """Each of HOSTILE_NAMES in every place that holds text, with one sample."""
    profile = new_profile(*(Thread(0, 100, name) for name in HOSTILE_NAMES))
    profile.processes[0] = Process(100, 1, " ".join(HOSTILE_NAMES), HOSTILE_NAMES[2])
    for thread, name in enumerate(HOSTILE_NAMES):
        add(profile, [MAIN, Frame(name, f"/{name}.rb", 3, first_line=1)], 1, thread, **{name: name})
    return profile


def as_batch(profile):
    stacks = profile.stacks
    tables = stacks.frames, stacks.parents[1:], stacks.leaves[1:], profile.labels[1:]
    rest = profile.processes, profile.threads, profile.runs, profile.counters, profile.notes
    optional = {name: getattr(profile, name) for name in ("gc", "servers", "operations", "spans")}
    return Batch(profile.header, profile.duration_ns, *tables, *rest, **optional)


def save(path, *profiles):
    """Write a recording that holds `profiles`, one after another."""
    with open(path, "wb") as file:
        writer = RecordingWriter(file)
        for profile in profiles:
            writer.write(as_batch(profile))
        writer.finish()
    return path


def render(profile, format_name, selection=None, **options):
    """The bytes of `profile` in a format, by default in the default mode."""
    selection, format, out = selection or Selection(), FORMATS[format_name], io.BytesIO()
    options = FormatOptions(mode=selection.mode, **options)
    format.write(select(profile, format.selection(selection)), out, options)
    return out.getvalue()


def counts(profile):
    """The samples of each stack, by its frames' names joined with semicolons."""
    found = {}
    for run in profile.runs:
        key = ";".join(frame.name for frame in profile.stacks.frames_of(run.stack))
        found[key] = found.get(key, 0) + run.samples
    return found
