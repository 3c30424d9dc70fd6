"""Sentences on what requests waited behind: a server's queues, and the holders of the GVL."""

from collections.abc import Callable

from rbsample.formats.wording import counted, duration
from rbsample.profile.analysis.operations.gvl import NOBODY, GvlHolders, Holder
from rbsample.profile.analysis.servers import ServerTotals

Quote = Callable[[str], str]  # for the target's own text


def server_sentences(server: ServerTotals, gvl: GvlHolders, quote: Quote = str) -> list[str]:
    processes, held = len(server.processes), gvl.held_share(server.processes)
    size = counted(server.capacity, "worker" if server.name == "Unicorn" else "thread")
    size += f" in {processes} processes" * (1 < processes < server.capacity)
    name = server.name if server.name.isalpha() else quote(server.name)
    first = f"{name}, with {size}, was {server.utilisation:.0%} busy"
    return [
        first + ("." if held is None else f", and the GVL was held {held:.0%} of the time."),
        *_queue(server),
    ]


def held_by(holder: Holder, quote: Quote = str) -> str:
    """To follow "waiting for the GVL,"."""
    if holder == NOBODY:
        return "while it passed from one thread to the next"
    return f"held by {quote(holder.name)}, longest at {quote(holder.line)}"


def _queue(server: ServerTotals) -> list[str]:
    wait = None if server.wait_ns is None else duration(server.wait_ns)
    places = {"in its own queue": server.queued, "in the listening socket's queue": server.backlog}
    lengths = " and ".join(f"{mean:.1f} {place}" for place, mean in places.items() if mean is not None)
    if not lengths:
        return [f"A job had waited {wait} in its queue, on average."] if wait else []
    if not server.longest_queue:
        return ["No request was seen in a queue."]
    sentences = [f"Requests that waited: {lengths} on average, and {server.longest_queue:,} at most."]
    if wait:
        bound = "at most" if server.wait_is_limit else "about"
        sentences.append(f"A request spent {bound} {wait} there on average, which its duration leaves out.")
    return sentences
