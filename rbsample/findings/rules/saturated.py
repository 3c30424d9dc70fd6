"""Every thread of a server is busy, and work waits in front of it."""

from collections.abc import Iterator
from math import ceil

from rbsample.findings.finding import Finding, Proof, View, quoted
from rbsample.findings.look import Look
from rbsample.findings.suspects import MS, commonest, time_of
from rbsample.profile.analysis.operations.activity import Activity
from rbsample.profile.analysis.servers import ServerTotals, server_totals
from rbsample.profile.figures import counted, duration

_FEWEST_READINGS = 3
_LEAST_UTILISATION = 0.8
_LEAST_JOB_WAIT_NS = 1000 * MS
_GVL_TO_AIM_FOR = 0.7  # the share of the time for which it is held; beyond that, threads queue for it
_MOST_GROWTH = 2  # a queue shows that capacity is short, but a long one does not show by how much


def find(look: Look) -> Iterator[Finding]:
    for server in server_totals(look.profile):
        times = {each.time_ns for each in look.profile.servers if each.process in server.processes}
        queue = (server.queued or 0) + (server.backlog or 0)
        has_queue = queue >= 1 or (not server.longest_queue and (server.wait_ns or 0) >= _LEAST_JOB_WAIT_NS)
        if len(times) >= _FEWEST_READINGS and server.utilisation >= _LEAST_UTILISATION and has_queue:
            yield _finding(look, server, queue)


def _finding(look: Look, server: ServerTotals, queue: float) -> Finding:
    cells = [cell for cell in look.work if cell.process in server.processes and cell.operation]
    name = server.name if server.name.isalpha() else quoted(server.name)
    is_threaded = server.capacity > len(server.processes) or server.name != "Unicorn"
    size = counted(server.capacity, "thread" if is_threaded else "worker")
    waiting = f"on average {queue:.1f} requests wait" if queue else "jobs wait"
    evidence, busiest = [], ""
    if server.wait_ns:
        bound = "at most" if server.wait_is_limit else "about"
        evidence.append(f"Each waits {bound} {duration(server.wait_ns)} before it is begun.")
    if cells:
        busiest, ns = commonest(cells, lambda cell: cell.operation)
        evidence.append(f"{quoted(busiest)} takes {ns / time_of(cells):.0%} of the busy time.")
    held = look.gvl.held_share(server.processes) or 0
    threads, workers = _supported(server, queue, held if is_threaded else _GVL_TO_AIM_FOR)
    evidence.append(f"The GVL is held {held:.0%} of the time.")
    advice = f"The measurements support {counted(workers, 'worker')} of {counted(threads, 'thread')}"
    if 4 * time_of(cell for cell in cells if cell.activity is Activity.CPU_WAIT) > held * _life_ns(
        look, server
    ):
        advice += ", but only with more CPUs."
    else:
        advice += ", given the CPUs and connections for them."
    # How many jobs wait is not known, and a backlog of them is often meant.
    cost_ns = round(queue * max(map(look.lifetime_ns, server.processes))) or time_of(cells) // 2
    summary = f"{name} is full: with {size} it is {server.utilisation:.0%} busy, and {waiting} in a queue."
    details: dict[str, str | int] = {"threads": threads, "workers": workers}
    proof = Proof(View.OPERATIONS, busiest)
    return Finding("saturated", summary, evidence, advice, proof, cost_ns=cost_ns, details=details)


def _life_ns(look: Look, server: ServerTotals) -> int:
    return sum(map(look.lifetime_ns, server.processes))


def _supported(server: ServerTotals, queue: float, held: float) -> tuple[int, int]:
    """Threads for each worker, and workers. Threads come first, for as long as the GVL has room."""
    workers = max(1, round(server.capacity / max(1, _threads_of_worker(server))))
    wanted = min(server.capacity + ceil(queue or server.capacity), _MOST_GROWTH * server.capacity)
    room = int(_threads_of_worker(server) * _GVL_TO_AIM_FOR / max(held, 0.01) + 1e-9)
    threads = max(1, min(room, ceil(wanted / workers)))
    return threads, max(workers, min(ceil(wanted / threads), _MOST_GROWTH * workers))


def _threads_of_worker(server: ServerTotals) -> int:
    return ceil(server.capacity / len(server.processes))
