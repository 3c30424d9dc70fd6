"""Batches out of samples that each spell out their whole stack."""

from collections.abc import Callable, Iterable, Iterator
from itertools import compress, count
from operator import ne

from rbsample.errors import RecordingError
from rbsample.profile.frames import NO_FRAMES, Frame
from rbsample.profile.io import limits
from rbsample.profile.io.streams import CutShort
from rbsample.profile.model import NO_LABELS, Batch, Header, Process, Thread
from rbsample.profile.samples import Run
from rbsample.profile.stacks import EMPTY_STACK, Stacks

_BATCH_SIZE = 5000


class Builder:
    def __init__(self, parse_frame: Callable[[bytes], Frame]) -> None:
        self.header = Header()
        self.batch = Batch()
        self._parse_frame = parse_frame
        self._stacks = Stacks()
        self._frame_ids: dict[bytes, int] = {}
        self._text_size = 0
        self._last_texts: list[bytes] = []
        self._last_stacks = [EMPTY_STACK]  # the stack of each prefix of those texts
        self._threads: dict[tuple[int, int, str], int] = {}
        self._ends: list[int] = []  # of each thread's last run
        self._frames_sent, self._stacks_sent = 0, 1

    def batches(self, lines: Iterable[tuple[int, bytes]], read: Callable[[bytes], None]) -> Iterator[Batch]:
        """Pass each line to `read`, which calls `add`, or raises ValueError if the line is malformed."""
        try:
            for number, line in lines:
                try:
                    read(line)
                except ValueError as error:
                    raise RecordingError(f"line {number}: {error}") from None
                except RecordingError as error:
                    raise RecordingError(f"line {number}: {error.message}", error.advice) from None
                if max(len(self.batch.runs), len(self._stacks) - self._stacks_sent) >= _BATCH_SIZE:
                    yield self._take_batch()
        except CutShort:
            yield self._take_batch()
            raise
        yield self._take_batch()

    def thread(self, pid: int = 0, tid: int = 0, name: str = "") -> int:
        key = self._threads.setdefault((pid, tid, name), len(self._threads))
        if key == len(self._ends):
            self._ends.append(0)
            self.batch.processes[pid] = Process(pid)
            self.batch.threads[key] = Thread(pid, tid, name)
        return key

    def add(self, texts: list[bytes], samples: int, thread: int, status: int, start_ns: int = 0) -> None:
        """Add samples of the frames in `texts`, outermost first. They begin after the thread's last."""
        start_ns, duration_ns = max(start_ns, self._ends[thread]), samples * self.header.period_ns
        self._ends[thread] = start_ns + duration_ns
        self.batch.end_ns = max(self.batch.end_ns, start_ns + duration_ns)
        limits.TIME.check(self.batch.end_ns)
        stack = self._stack(texts) if texts else self._stacks.intern([NO_FRAMES])
        self.batch.runs.append(Run(start_ns, duration_ns, samples, thread, stack, status, NO_LABELS))

    def _stack(self, texts: list[bytes]) -> int:
        limits.DEPTH.check(len(texts))
        last, stacks, frame_ids = self._last_texts, self._last_stacks, self._frame_ids
        shared = next(compress(count(), map(ne, texts, last)), min(len(texts), len(last)))
        del stacks[shared + 1 :]
        stack, push = stacks[-1], self._stacks.push
        for text in texts[shared:]:
            frame_id = frame_ids.get(text)
            if frame_id is None:
                self._text_size += len(text)
                limits.TEXT.check(self._text_size)
                limits.FRAMES.check(len(frame_ids))
                frame_id = frame_ids[text] = self._stacks.frame_id(self._parse_frame(text))
            stack = push(stack, frame_id)
            stacks.append(stack)
        self._last_texts = texts
        return stack

    def _take_batch(self) -> Batch:
        batch, self.batch, stacks = self.batch, Batch(), self._stacks
        if not self._frames_sent:
            batch.header = self.header
        batch.frames = stacks.frames[self._frames_sent :]
        batch.parents, batch.leaves = stacks.parents[self._stacks_sent :], stacks.leaves[self._stacks_sent :]
        self._frames_sent, self._stacks_sent = len(stacks.frames), len(stacks)
        return batch
