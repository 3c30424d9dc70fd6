"""Which thread does the work of an operation whose own thread only waits for that. It reads no process."""

from collections.abc import Iterator

from rbsample.operations.activity import Activity
from rbsample.profile.operations import ASYNC_TASK, MUTEX, THREAD

WAITS_FOR_THREADS = frozenset({THREAD, ASYNC_TASK, MUTEX, "Queue", "ConditionVariable"})

_LONGEST_CHAIN = 16

_Link = tuple[int, str]  # a process, and the address of an object in it


class Handovers:
    def __init__(self) -> None:
        self._awaits: dict[int, _Link] = {}  # by thread
        self._serves: dict[int, tuple[_Link, ...]] = {}
        self._servers: dict[_Link, int] = {}
        self._activities: dict[int, Activity] = {}
        self.linked: set[int] = set()  # the few threads whose new calls can change a chain

    def see(self, thread: int, process: int, address: int, activity: Activity, is_waiting: bool) -> None:
        """`address` is of its rb_thread_t, or 0 for a fiber."""
        self.forget(thread)
        if activity.awaits and is_waiting:
            self._awaits[thread] = process, activity.awaits
        # The thread of a Live request has a frame like that of its action's.
        serves = "" if activity.operation else activity.serves
        self._serves[thread] = tuple((process, str(name)) for name in (address, serves) if name)
        self._servers.update(dict.fromkeys(self._serves[thread], thread))
        self._activities[thread] = activity
        if activity.awaits or activity.serves:
            self.linked.add(thread)

    def see_turn(self, thread: int, process: int, address: int, is_fiber: bool) -> None:
        """After `see`, of a fiber that is on the thread at that address, or of that thread."""
        link = process, f"the fiber on {address}"
        self.linked.add(thread)
        if not is_fiber:
            self._awaits[thread] = link
        else:
            self._serves[thread] += (link,)
            self._servers[link] = thread

    def is_waiting(self, thread: int) -> bool:
        return thread in self._awaits

    def forget(self, thread: int) -> None:
        self._awaits.pop(thread, None)
        self._activities.pop(thread, None)
        self.linked.discard(thread)
        for link in self._serves.pop(thread, ()):
            if self._servers.get(link) == thread:
                del self._servers[link]

    def chains(self) -> Iterator[list[int]]:
        """Each thread with an operation that it has handed on, and then those that it waits for in turn."""
        taken: set[int] = set()
        for owner in sorted(it for it in self._awaits if self._activities[it].operation):
            chain = [owner]
            while len(chain) < _LONGEST_CHAIN and (link := self._awaits.get(chain[-1])):
                if (worker := self._servers.get(link)) is None or worker in taken:
                    break
                self.linked.add(worker)
                if self._activities[worker].operation:
                    break
                taken.add(worker)
                chain.append(worker)
            if len(chain) > 1:
                yield chain
