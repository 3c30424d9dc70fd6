"""Which threads hold what a blocked thread waits on. Those of a Mutex are in ruby/threads/locks.py."""

from collections.abc import Collection, Iterable, Sequence

from rbsample.operations.waiting import RECORD_POOL, SHARE_LOCK
from rbsample.profile.operations import INTERLOCK, POOL, THREAD
from rbsample.ruby.locals import ControlFrame
from rbsample.ruby.objects.basic import is_pointer
from rbsample.ruby.threads.locks import thread_of
from rbsample.ruby.threads.tags import fiber_locals
from rbsample.ruby.vm import Vm

_MAX_CONNECTIONS = 1000
_MAX_PURPOSES = 16


def holders(
    vm: Vm, waiter: int, waits_on: str, frames: Sequence[ControlFrame], threads: Collection[int]
) -> list[int]:
    """Of `threads`, which are addresses as `waiter` is. Raises BadMemory."""
    values = vm.values
    objects: Iterable[int] = ()  # Threads or Fibers
    for frame in reversed(frames):
        name, receiver = frame.frame.name, frame.receiver
        if waits_on == THREAD:
            objects = [receiver]
        elif waits_on == POOL and name == f"{RECORD_POOL}#acquire_connection":
            connections = vm.objects.array_items(values.variable(receiver, "@connections"), _MAX_CONNECTIONS)
            objects = [values.variable(each, "@owner") for each in connections]
        elif waits_on == POOL and name == "ConnectionPool#checkout":
            key = values.text(values.variable(receiver, "@key"))
            return [thread for thread in threads if is_pointer(_thread_variable(vm, thread, key))]
        elif waits_on == INTERLOCK and name == f"{SHARE_LOCK}#wait_for":
            objects = _in_the_way(vm, receiver, vm.word("thread.self", waiter))
        else:
            continue
        break
    found = {thread_of(vm, each, threads) for each in objects}
    return [thread for thread in threads if thread in found]


def _thread_variable(vm: Vm, thread: int, key: str | None) -> int:
    context = vm.word("thread.context", thread) if vm.layout.has("thread.context") else thread
    return dict(fiber_locals(vm.objects, vm.ids, vm.word("context.locals", context))).get(key, 0)


def _in_the_way(vm: Vm, lock: int, waiter: int) -> set[int]:
    """Of a ShareLock: its exclusive holder, and for some waits its sharers or those that asked earlier."""
    values, fields = vm.values, vm.values.variables.of(lock)
    sharing, waiting, sleeping = (
        dict(values.tables.hash_pairs(fields.get(name, 0))) for name in ("@sharing", "@waiting", "@sleeping")
    )
    found, method = {fields.get("@exclusive_thread", 0)}, values.text(sleeping.get(waiter, 0))
    is_exclusive = method == "start_exclusive"
    if is_exclusive:
        found.update(sharing)
    if is_exclusive or (method == "start_sharing" and waiter not in waiting):
        purpose = vm.objects.array_item(waiting.get(waiter, 0), 0) if is_exclusive else 0
        for other, request in waiting.items():
            if purpose not in vm.objects.array_items(vm.objects.array_item(request, 1), _MAX_PURPOSES):
                found.add(other)
    return found - {waiter}
