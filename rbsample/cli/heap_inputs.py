"""What `rbsample heap` reads: a process, a core, a saved census or a heap dump."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from rbsample.cli.messages import warn
from rbsample.errors import AttachError, RecordingError
from rbsample.formats.heap.saved import read_census
from rbsample.profile.analysis.heap.dumped import DumpedHeap
from rbsample.profile.heap import Census
from rbsample.profile.io.heap_dump import is_heap_dump, read_heap_dump
from rbsample.profile.io.streams import CHUNK_SIZE, GZIP_MAGIC, Inflater, Stream, as_utf8
from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.heap.objspace import HeapUnreadable, Objspace
from rbsample.sampling.processes.attaching import attach_patiently
from rbsample.target.memory import BadMemory, TargetGone
from rbsample.target.proc.limits import free_memory
from rbsample.target.proc_mem import ProcMem
from rbsample.target.process import LiveProcess

_QUIET_SECONDS = 0.4  # a shorter walk shows no progress bar


def load(path: str, max_bytes: int | None) -> Census | DumpedHeap:
    with open(path, "rb") as file:
        stream = Stream(iter(partial(file.read, CHUNK_SIZE), b""))
        try:
            if stream.peek(2) == GZIP_MAGIC:
                stream = Stream(Inflater(stream).all_members())
            if is_heap_dump(stream := as_utf8(stream)):
                return DumpedHeap(read_heap_dump(stream, max_bytes or free_memory(None) // 2))
        except RecordingError as error:
            raise RecordingError(f"Can't read {path}: {error.message}.", error.advice) from None
        return read_census(stream, path)


@contextmanager
def opened(args: argparse.Namespace) -> Iterator[Callable[[], Objspace]]:
    """Each call attaches anew, so that no name is remembered of a class that has since been freed."""
    with ExitStack() as stack:
        try:
            if args.core is not None:
                from rbsample.target.coredump.file import CoreFile

                core = stack.enter_context(CoreFile(args.core, args.exe))
                yield lambda: Objspace(attach(core, args.force_version, warn))
            else:
                process = stack.enter_context(LiveProcess(args.pid))
                process.memory = stack.enter_context(closing(ProcMem(args.pid)))
                yield lambda: Objspace(attach_patiently(process, args.force_version, warn))
        except TargetGone:
            raise AttachError(
                f"Process {args.pid} exited, or became another program, before its heap had been read."
            ) from None
        except BadMemory as error:
            raise HeapUnreadable(f"The heap can't be read: {error}.") from None


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """On a terminal, and only once the work has taken a while, since importing rich takes time too."""
    due = time.monotonic() + _QUIET_SECONDS
    show: Callable[[int, int], None] | None = None

    def start() -> Callable[[int, int], None]:
        from rich.console import Console
        from rich.progress import Progress

        bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
        task = bar.add_task(title)
        return lambda done, total: bar.update(task, completed=done, total=total)

    def progress(done: int, total: int) -> None:
        nonlocal show
        if not show and sys.stderr.isatty() and time.monotonic() > due:
            show = start()
        if show:
            show(done, total)

    with ExitStack() as stack:
        yield progress
