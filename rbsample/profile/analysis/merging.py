"""Several profiles as one."""

from array import array
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from rbsample.profile.analysis.runs import renumber
from rbsample.profile.model import Profile
from rbsample.profile.samples import Runs
from rbsample.profile.stacks import EMPTY_STACK, Stacks

_Entry = TypeVar("_Entry")


class Merger:
    """Gives the stacks, threads and labels of each part their ids in `profile`."""

    def __init__(self) -> None:
        self.profile = Profile()
        self._is_empty = True

    def absorb(self, part: Profile) -> Runs:
        """Take in all of `part` but its runs, which are returned with their new ids. `part` is used up."""
        whole, runs = self.profile, part.runs
        if self._is_empty:
            self._is_empty = False
            self.profile, part.runs = part, Runs()
            return runs
        starts = [start for start in (whole.header.start_unix_ns, part.header.start_unix_ns) if start]
        period = min(whole.header.period_ns, part.header.period_ns)
        whole.header = whole.header._replace(start_unix_ns=min(starts, default=0), period_ns=period)
        whole.duration_ns += part.duration_ns
        whole.counters.update(part.counters)
        whole.notes += [note for note in part.notes if note not in whole.notes]

        frames = list(map(whole.stacks.frame_id, part.stacks.frames))
        renumber(runs.stacks, copy_stacks(part.stacks, whole.stacks, frames))

        labels = dict(enumerate(whole.labels))
        renumber(runs.labels, _unite(labels, enumerate(part.labels)))
        whole.labels = list(labels.values())
        processes = _unite(whole.processes, part.processes.items())
        threads = ((key, t._replace(process=processes[t.process])) for key, t in part.threads.items())
        renumber(runs.threads, _unite(whole.threads, threads))
        return runs


def copy_stacks(source: Stacks, target: Stacks, frame_ids: list[int]) -> "array[int]":
    """The id in `target` of each stack of `source`, given that of each frame."""
    stacks = array("I", [EMPTY_STACK])
    for parent, leaf in zip(source.parents[1:], source.leaves[1:], strict=True):
        stacks.append(target.push(stacks[parent], frame_ids[leaf]))
    return stacks


def _unite(known: dict[int, _Entry], entries: Iterable[tuple[int, _Entry]]) -> dict[int, int]:
    """Add what is new to `known`, and give each entry's key there. Equal entries of one part stay apart."""
    seen: Counter[_Entry] = Counter()
    keys = {}
    for key, entry in known.items():
        seen[entry] += 1
        keys[entry, seen[entry]] = key
    seen.clear()
    next_key = max(known, default=-1) + 1
    new_keys = {}
    for key, entry in entries:
        seen[entry] += 1
        new_keys[key] = keys.get((entry, seen[entry]), next_key)
        if new_keys[key] == next_key:
            known[next_key] = entry
            next_key += 1
    return new_keys
