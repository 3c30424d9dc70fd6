"""The processes, threads and operations of a recording as they stand, for what watches it being made."""

from collections import defaultdict

from rbsample.profile.analysis.servers import combined
from rbsample.profile.model import Batch, Header, Labels, Process
from rbsample.profile.operations import Operation, continued
from rbsample.profile.servers import Load


class Present:
    def __init__(self) -> None:
        self.header = Header()
        self.processes: dict[int, Process] = {}  # of this period, those that have ended included
        self.process_of: dict[int, int] = {}  # by thread
        self.labels: list[Labels] = [()]
        self.operations: dict[int, Operation] = {}  # those of the last batch, with times since 1970
        self.loads: dict[int, Load] = {}  # the latest of each living process that runs a server
        self.now_ns = 0  # since 1970: the end of the last batch
        self.batch_ns = 0  # its length
        self._end_ns = 0

    def add(self, batch: Batch) -> None:
        if batch.header is not None:
            self.header, self.processes, self.process_of, self.labels = batch.header, {}, {}, [()]
            self._end_ns = 0
        self.processes |= batch.processes
        self.process_of |= {key: thread.process for key, thread in batch.threads.items()}
        self.labels += batch.labels
        self.batch_ns, self._end_ns = batch.end_ns - self._end_ns, batch.end_ns
        self.now_ns = self.header.start_unix_ns + batch.end_ns
        self.loads |= {each.process: each.load for each in batch.servers}
        for key in (key for key, process in batch.processes.items() if process.end_ns is not None):
            self.loads.pop(key, None)
        origin_ns, earlier = self.header.start_unix_ns, self.operations
        self.operations = {
            key: continued(
                earlier.get(key), Operation(*it[:4], it[4] + origin_ns, it[5] + origin_ns, *it[6:])
            )
            for key, it in batch.operations.items()
        }

    def servers(self) -> dict[tuple[str, int], list[int]]:
        """The processes of each, by its service and its listening socket."""
        found = defaultdict(list)
        for key, load in self.loads.items():
            found[self.processes[key].service, load.socket].append(key)
        return found

    def load_of(self, processes: list[int]) -> Load:
        return combined([self.loads[key] for key in processes])

    def under_way(self, process: int) -> dict[int, Operation]:
        """At the end of the last batch, or of the process."""
        return {
            key: each
            for key, each in self.operations.items()
            if (each.unfinished or each.cut_off) and self.process_of.get(each.thread) == process
        }
