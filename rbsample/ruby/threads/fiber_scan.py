"""Finds fibers in the heap, by the thread that each points to. The VM keeps no list of them."""

from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext

from rbsample.ruby.objects.basic import read_fields
from rbsample.ruby.threads.fibers import HEAD_WORDS
from rbsample.ruby.vm import Vm
from rbsample.target.base import Target
from rbsample.target.memory import WORD, BadMemory
from rbsample.target.proc_mem import ProcMem
from rbsample.target.process import LiveProcess

MAX_FIBERS = 100_000

_CHUNK = 4 << 20
_MAX_BYTES = 64 << 30
_FEW_THREADS = 32  # for more, one slow pass beats a quick one for each


def find_fibers(vm: Vm, threads: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The thread and the context of every fiber that has a stack."""
    has_contexts = vm.layout.has("thread.context")
    field = "context.thread" if has_contexts else "thread.self"
    offset = vm.layout.offset(field)
    marks = {thread if has_contexts else vm.word(field, thread): thread for thread in threads}
    found = 0
    for start, data in _heap_chunks(vm.target):
        present = marks if len(marks) <= _FEW_THREADS else marks.keys() & memoryview(data).cast("Q").tolist()
        for mark in present:
            needle, at = mark.to_bytes(WORD, "little"), -1
            while (at := data.find(needle, at + 1)) >= 0 and found < MAX_FIBERS:
                if at % WORD == 0 and _is_in_a_fiber(vm, start + at - offset):
                    found += 1
                    yield marks[mark], start + at - offset


def _is_in_a_fiber(vm: Vm, context: int) -> bool:
    try:
        base, words, top = read_fields(
            vm.memory, vm.layout.unpacker("context", "stack stack_words top_frame"), context
        )
        if not 0 < base < top < base + words * WORD:
            return False
        if vm.layout.has("thread.context"):
            fiber = vm.word("context.fiber", context)
            return 0 < context - fiber < HEAD_WORDS * WORD and vm.fibers.is_fiber(fiber)
        return any(vm.fibers.is_fiber(context - index * WORD) for index in range(HEAD_WORDS))
    except BadMemory:
        return False


def _heap_chunks(target: Target) -> Iterator[tuple[int, bytes]]:
    """Not through process_vm_readv, which would make a fork copy every page that it shares."""
    budget = _MAX_BYTES
    is_live = isinstance(target, LiveProcess)
    with closing(ProcMem(target.pid)) if is_live else nullcontext(target.memory) as memory:
        for mapping in target.mappings():
            if mapping.permissions.startswith("rw") and not mapping.inode:
                for start, size in target.populated(mapping):
                    for at in range(start, start + min(size, budget), _CHUNK):
                        length = min(_CHUNK, start + size - at) // WORD * WORD
                        budget -= length
                        yield at, memory.try_read(at, length) or b""
