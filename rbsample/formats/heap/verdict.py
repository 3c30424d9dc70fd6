"""A verdict in words: what it is, its evidence, and the next step."""

from typing import NamedTuple

from rbsample.formats.wording import counted, percent, size
from rbsample.profile.analysis.heap.verdict import C_BYTES, KEPT_BYTES, Kind, Verdict, reachable_change
from rbsample.profile.heap import Growth

PARTS = {
    "ruby_pages": "Ruby's heap pages",
    "malloc_in_use": "malloc, in use",
    "malloc_free": "malloc, free",
    "other_malloc": "malloc, in use or free",
    "stacks": "thread and fiber stacks",
    "jit_code": "JIT code",
    "mapped_files": "mapped files, with the variables of libraries",
    "unexplained": "unexplained",
}
_GARBAGE = (
    "It is garbage, or room that a burst left. Work in smaller batches, and see that GC is not disabled."
)
_OTHER_STEPS = {
    "ruby_pages": _GARBAGE,
    "malloc_in_use": _GARBAGE,
    "other_malloc": "Run it with glibc's malloc or jemalloc, whose use can be read, and watch again.",
    "stacks": "See which threads and fibers pile up, with `rbsample snapshot --fibers`.",
    "jit_code": "That ends when the JIT reaches its limit, which --yjit-mem-size sets.",
    "mapped_files": "The kernel can drop those pages when it needs room. `pmap -x` lists the files.",
}


class Wording(NamedTuple):
    text: str
    evidence: list[str]
    next_step: str


def signed_size(amount: int) -> str:
    return f"{'-' if amount < 0 else '+'}{size(abs(amount))}"


def words_for(verdict: Verdict, growth: Growth) -> Wording:
    kind, holder, name = verdict.kind, verdict.holder, verdict.name
    evidence = [_changes(growth)]
    if holder:
        path = " -> ".join(holder.steps)
        evidence.insert(0, f"{path} gained {counted(holder.objects, 'object')} and {size(holder.bytes)}.")
    if kind is Kind.RUBY_OBJECTS:
        by = f"by {holder.steps[0]}" if holder else "by many paths"
        step = "Bound or clear what grows on that path. " if holder else ""
        return Wording(f"Ruby objects are kept, {by}.", evidence, step + _retainers_step(name))
    if kind is Kind.C_MEMORY:
        row = next(row for row in growth.classes + growth.internal if row.name == name)
        evidence.insert(0, f"{name} owns {size(row.c_bytes)} more of it, in {row.count:+,} objects.")
        step = (
            "Close them or let go of them."
            if row.count > 0
            else "The same objects grow: reset or replace them."
        )
        return Wording(f"The C memory of {name} grows.", evidence, f"{step} {_retainers_step(name)}")
    if kind is Kind.C_LEAK:
        if lost := verdict.lost:
            chunks = f"{counted(lost.chunks, 'more chunk')} of {lost.size:,} bytes"
            evidence.insert(
                0, f"Nothing points to {size(verdict.bytes)} more of malloc's memory, such as {chunks}."
            )
        else:
            evidence.insert(
                0, f"C variables, and no object, hold {size(verdict.bytes)} more of malloc's memory."
            )
        step = (
            "Upgrade the gems that have C code. To find the call, run the work under heaptrack or valgrind."
        )
        return Wording("A C extension leaks.", evidence, step)
    if kind is Kind.FRAGMENTATION:
        return _fragmentation(growth, evidence)
    if kind is Kind.OTHER:
        text = f"No leak shows, but resident memory grows, most in this part: {PARTS[name]}."
        return Wording(text, evidence, _OTHER_STEPS.get(name, "`pmap -x` lists the mappings."))
    evidence.append(
        f"A path with many new objects would show from {size(KEPT_BYTES)}, and C memory from {size(C_BYTES)}."
    )
    step = "For a slower leak, watch for longer, or --save a census and compare with it in some hours."
    return Wording("Nothing grows.", evidence, step)


def _retainers_step(name: str) -> str:
    return (
        f"`--retainers {name}` lists all that holds them." if name[:1] != "(" else "`-o heap.svg` draws it."
    )


def _fragmentation(growth: Growth, evidence: list[str]) -> Wording:
    census = growth.after
    assert census.division and census.malloc
    free, arenas = census.division.malloc_free, counted(census.malloc.arenas or 1, "arena")
    share = percent(free, census.resident_bytes or free)
    evidence.insert(
        0, f"{size(free)} is free within its {arenas} and still resident, which is {share} of the process."
    )
    step = (
        "Start the process with MALLOC_ARENA_MAX=2, or preload jemalloc."
        if census.malloc.allocator == "glibc"
        else "Start the process with MALLOC_CONF=background_thread:true,dirty_decay_ms:1000."
    )
    return Wording("malloc is fragmented.", evidence, step)


def _changes(growth: Growth) -> str:
    before, after, change = growth.before, growth.after, reachable_change(growth)
    facts = [f"Reachable objects {change.objects:+,} and {signed_size(change.bytes - change.c_bytes)}"]
    if growth.has_c_memory:
        facts.append(f"their C memory {signed_size(change.c_bytes)}")
    if before.malloc and after.malloc and None not in (before.malloc.lost_bytes, after.malloc.lost_bytes):
        facts.append(
            f"lost C memory {signed_size((after.malloc.lost_bytes or 0) - (before.malloc.lost_bytes or 0))}"
        )
    if before.division and after.division and not after.division.other_malloc:
        facts.append(
            f"malloc's free space {signed_size(after.division.malloc_free - before.division.malloc_free)}"
        )
    if before.resident_bytes and after.resident_bytes:
        facts.append(f"resident {signed_size(after.resident_bytes - before.resident_bytes)}")
    return ", ".join(facts) + "."
