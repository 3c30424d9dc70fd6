"""How full a server is: its threads or workers, and the queues in front of them."""

from typing import NamedTuple

from rbsample.profile.gc import UNKNOWN


class Load(NamedTuple):
    """Of one process at one moment."""

    server: str  # such as "Puma"
    busy: int
    capacity: int  # how many requests or jobs it can work on at once
    queued: int = UNKNOWN  # in its own queue
    backlog: int = UNKNOWN  # connections in the queues of its listening sockets
    socket: int = 0  # the inode of the first of those. Workers that share it have one backlog between them
    served: int = UNKNOWN  # requests that it has begun since it started
    waited_ns: int = UNKNOWN  # the mean time that some of the jobs in hand had spent in their queue


class ServerReading(NamedTuple):
    """Those of all processes are taken together, and have the same time."""

    time_ns: int  # since the start of the profile
    process: int  # key of Profile.processes
    load: Load
