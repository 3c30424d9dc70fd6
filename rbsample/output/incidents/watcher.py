"""From the rules' findings to folders on the disk, without holding up the recording."""

import os
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rbsample.errors import RbsampleError
from rbsample.formats.wording import counted
from rbsample.output.incidents.folder import new_incident
from rbsample.output.incidents.incident import Cause, Incident
from rbsample.output.incidents.rules import SECOND_NS, Deadlock, Memory, Rule, Saturated, Slow
from rbsample.output.present import Present
from rbsample.profile.model import Batch
from rbsample.profile.snapshot import Snapshot
from rbsample.workers import call_in_worker

_AFTER_NS = 2 * SECOND_NS  # of the recording, after an incident was noticed
_LONGEST_WAIT_NS = 10 * SECOND_NS  # for a slow operation to end, or for a snapshot
_HISTORY_NS = 180 * SECOND_NS


class _Rate(NamedTuple):
    burst: int
    spacing_ns: int


_OF_ONE_KIND, _OF_ALL = _Rate(5, 300 * SECOND_NS), _Rate(30, 60 * SECOND_NS)


@dataclass
class _Pending:
    incident: Incident
    snapshot: "Future[Snapshot] | None"
    is_suspicion: bool  # of a deadlock


class Watcher:
    def __init__(
        self,
        folder: Path,
        slow_seconds: float | None,
        take_snapshot: Callable[[int], Snapshot],
        with_source: bool,
        say: Callable[[str], None],
        warn: Callable[[str], None],
    ) -> None:
        self.not_saved = 0
        self._folder, self._take_snapshot, self._with_source = folder, take_snapshot, with_source
        self._say, self._warn = say, warn
        self._rules: list[Rule] = [Memory(), Deadlock(), Slow(slow_seconds), Saturated()]
        self._pending: dict[int, _Pending] = {}  # by process
        self._deadlocked: set[int] = set()  # processes, in which more and more operations will be slow
        self._periods: deque[tuple[int, int]] = deque()  # the start of each, and a descriptor
        self._paid_until: dict[tuple[str, Cause] | None, int] = {}  # by what is limited in rate
        self._is_limiting = False
        self._noticed: Counter[tuple[str, str]] = Counter()
        self._snapshots = ThreadPoolExecutor(1, "snapshots")
        self._writing = ThreadPoolExecutor(1, "incidents")

    def add(self, batch: Batch, present: Present, raw: int) -> Counter[tuple[str, str]]:
        """`raw` is open on the file that has the batch. Gives the new incidents, by service and cause."""
        self._noticed = Counter()
        self._keep_periods(batch, present, raw)
        for rule in self._rules:
            for incident in rule.check(batch, present):
                self._notice(incident)
        for pending in list(self._pending.values()):
            incident = pending.incident
            incident.operations |= {
                it: present.operations[it] for it in incident.operations if it in present.operations
            }
            if self._is_ripe(pending, present.now_ns):
                self._settle(pending)
        self._deadlocked &= present.processes.keys()
        return self._noticed

    def close(self) -> None:
        self._snapshots.shutdown()
        for pending in list(self._pending.values()):
            self._settle(pending)
        self._writing.shutdown()
        for _, descriptor in self._periods:
            os.close(descriptor)

    def _keep_periods(self, batch: Batch, present: Present, raw: int) -> None:
        """By descriptor, since a period may be deleted, or be only in memory."""
        periods = self._periods
        if batch.header is not None or not periods:
            periods.append((present.header.start_unix_ns, os.dup(raw)))
        else:
            os.dup2(raw, periods[-1][1], inheritable=False)
        while len(periods) > 1 and periods[1][0] < present.now_ns - _HISTORY_NS:
            os.close(periods.popleft()[1])

    def _notice(self, incident: Incident) -> None:
        key, cause = incident.key, incident.cause
        is_suspicion = cause is Cause.DEADLOCK
        if key in self._deadlocked and cause in (Cause.DEADLOCK, Cause.SLOW, Cause.SATURATED):
            return
        pending = self._pending.get(key)
        if pending and is_suspicion:
            pending.snapshot = self._snapshots.submit(self._take_snapshot, incident.process.pid)
        elif pending and not pending.is_suspicion:
            pending.incident.absorb(incident)
        elif cause is not Cause.SLOW or self._wants_snapshot(incident):
            is_alive = incident.process.end_ns is None
            snapshot = self._snapshots.submit(self._take_snapshot, incident.process.pid) if is_alive else None
            self._pending[key] = _Pending(incident, snapshot, is_suspicion)

    def _wants_snapshot(self, incident: Incident) -> bool:
        """When all is slow at once, most of it is only counted."""
        if self._has_credit(incident):
            return True
        self._leave_out(incident)
        return False

    def _is_ripe(self, pending: _Pending, now_ns: int) -> bool:
        incident, age_ns = pending.incident, now_ns - pending.incident.at_ns
        if age_ns >= _LONGEST_WAIT_NS:
            return True
        if pending.snapshot and not pending.snapshot.done():
            return False
        goes_on = incident.cause is Cause.SLOW and any(it.unfinished for it in incident.operations.values())
        return pending.is_suspicion or (age_ns >= _AFTER_NS and (not goes_on or bool(_cycles(pending))))

    def _settle(self, pending: _Pending) -> None:
        incident = self._pending.pop(pending.incident.key).incident
        if snapshot := pending.snapshot:
            if not snapshot.done():
                snapshot.cancel()
                incident.no_snapshot = "it took too long"
            elif error := snapshot.exception():
                incident.no_snapshot = error.message if isinstance(error, RbsampleError) else repr(error)
            else:
                incident.snapshot = snapshot.result()
        if cycles := _cycles(pending):
            self._deadlocked.add(incident.key)
            if incident.cause.rank >= Cause.DEADLOCK.rank:
                threads = counted(len({thread for cycle in cycles for thread in cycle}), "thread")
                incident.cause, incident.facts = (
                    Cause.DEADLOCK,
                    f"{threads} can never go on, as the snapshot shows.",
                )
        elif pending.is_suspicion:
            return
        if not self._has_credit(incident, spends=True):
            self._leave_out(incident)
            return
        self._is_limiting = False
        self._noticed[incident.process.service, incident.cause.value] += 1
        self._writing.submit(self._write, incident, [os.dup(each) for _, each in self._periods])

    def _has_credit(self, incident: Incident, spends: bool = False) -> bool:
        now_ns, rates = (
            incident.at_ns,
            {(incident.process.service, incident.cause): _OF_ONE_KIND, None: _OF_ALL},
        )
        self._paid_until = {key: until for key, until in self._paid_until.items() if until > now_ns}
        due = {key: self._paid_until.get(key, now_ns) + rate.spacing_ns for key, rate in rates.items()}
        if any(due[key] - now_ns > rate.burst * rate.spacing_ns for key, rate in rates.items()):
            return False
        if spends:
            self._paid_until.update(due)
        return True

    def _leave_out(self, incident: Incident) -> None:
        self._noticed[incident.process.service, incident.cause.value] += 1
        self.not_saved += 1
        if not self._is_limiting:
            self._is_limiting = True
            self._say("Incidents come too often to save them all. The recording has the rest.")

    def _write(self, incident: Incident, periods: list[int]) -> None:
        from rbsample.output.incidents.report import headline, write_incident

        try:
            with new_incident(self._folder, incident) as (draft, name):
                call_in_worker(partial(write_incident, incident, periods, draft, self._with_source), periods)
        except RbsampleError as error:
            self.not_saved += 1
            self._warn(f"an incident can't be saved: {error.message}. {headline(incident)}. {incident.facts}")
        else:
            self._say(f"Incident: {headline(incident)}. See {name}")
        finally:
            for descriptor in periods:
                os.close(descriptor)


def _cycles(pending: _Pending) -> list[list[int]]:
    snapshot = pending.snapshot
    if not snapshot or not snapshot.done() or snapshot.cancelled() or snapshot.exception():
        return []
    return snapshot.result().deadlocks()
