"""Part of a recording, batch by batch: some of its processes, or a stretch of its time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from rbsample.profile.analysis.runs import kept, shift
from rbsample.profile.frames import UNREADABLE, WAITING_FOR_CPU, Kind
from rbsample.profile.model import CPU_WAIT_NS, UNREADABLE_SAMPLES, Batch, Header, Process, Thread
from rbsample.profile.samples import Runs
from rbsample.profile.stacks import Stacks


def of_processes(batches: Iterable[Batch], is_wanted: Callable[[Process], bool]) -> Iterator[Batch]:
    """A process that changes, as one does that takes a title, is wanted or not as it was at each batch."""
    stacks, processes, threads = Stacks(), set[int](), dict[int, Thread]()
    wanted: set[int] = set()
    for batch in batches:
        if batch.header is not None:
            stacks, processes, threads = Stacks(), set(), {}
        stacks.extend(batch.frames, batch.parents, batch.leaves)
        threads |= batch.threads
        described = {key: each for key, each in batch.processes.items() if is_wanted(each)}
        joined = described.keys() - processes
        processes = (processes - batch.processes.keys()) | described.keys()
        if batch.header is not None or batch.processes or batch.threads:
            wanted = {key for key, each in threads.items() if each.process in processes}
        runs = kept(batch.runs, [thread in wanted for thread in batch.runs.threads])
        operations = {key: each for key, each in batch.operations.items() if each.thread in wanted}
        counters = Counter(batch.counters)
        if counters.pop(CPU_WAIT_NS, 0) + counters.pop(UNREADABLE_SAMPLES, 0):
            counters += marker_counts(stacks, runs)
        yield replace(
            batch,
            processes=described,
            threads={
                key: threads[key]
                for key in sorted(wanted)
                if key in batch.threads or threads[key].process in joined
            },
            runs=runs,
            counters=counters,
            gc=[each for each in batch.gc if each.process in processes],
            servers=[each for each in batch.servers if each.process in processes],
            operations=operations,
            spans=[each for each in batch.spans if each.operation in operations],
        )


def since(batches: Iterable[Batch], unix_ns: int) -> Iterator[Batch]:
    """From the batch that holds that moment on, as a recording that begins with that batch."""
    skipped, header, cut_ns = Batch(), Header(), 0
    for batch in batches:
        if batch.header is not None:
            skipped, header, cut_ns = Batch(), batch.header, 0
        if header.start_unix_ns + batch.end_ns <= unix_ns:
            _add_tables(skipped, batch)
            skipped.header, cut_ns = header, batch.end_ns
            continue
        if skipped.header:
            _add_tables(skipped, batch)
            batch = replace(
                batch,
                header=header._replace(start_unix_ns=header.start_unix_ns + cut_ns),
                **{name: getattr(skipped, name) for name in _TABLES},
            )
            skipped = Batch()
        yield _earlier(batch, cut_ns) if cut_ns else batch


def marker_counts(stacks: Stacks, runs: Runs) -> Counter[str]:
    """The counters that runs tell exactly."""
    frames, parents, leaves = stacks.frames, stacks.parents, stacks.leaves
    counters: Counter[str] = Counter()
    for stack, ns, samples in zip(runs.stacks, runs.durations, runs.samples, strict=True):
        while stack and (frame := frames[leaves[stack]]).kind in (Kind.MARKER, Kind.GC):
            if frame == UNREADABLE:
                counters[UNREADABLE_SAMPLES] += samples
            elif frame == WAITING_FOR_CPU:
                counters[CPU_WAIT_NS] += ns
            stack = parents[stack]
    return counters


_TABLES = ("frames", "parents", "leaves", "labels", "processes", "threads")


def _add_tables(total: Batch, batch: Batch) -> None:
    total.frames += batch.frames
    total.parents += batch.parents
    total.leaves += batch.leaves
    total.labels += batch.labels
    total.processes |= batch.processes
    total.threads |= batch.threads


def _earlier(batch: Batch, ns: int) -> Batch:
    def moved(time_ns: int) -> int:
        return max(time_ns - ns, 0)

    shift(batch.runs, -ns)
    return replace(
        batch,
        end_ns=moved(batch.end_ns),
        processes={key: each.shifted(-ns) for key, each in batch.processes.items()},
        gc=[each._replace(time_ns=moved(each.time_ns)) for each in batch.gc],
        servers=[each._replace(time_ns=moved(each.time_ns)) for each in batch.servers],
        operations={
            key: it._replace(
                start_ns=moved(it.start_ns),
                end_ns=moved(it.end_ns),
                began_earlier=it.began_earlier or it.start_ns < ns,
            )
            for key, it in batch.operations.items()
        },
        spans=[it._replace(start_ns=moved(it.start_ns), end_ns=moved(it.end_ns)) for it in batch.spans],
    )
