"""Who waits for whom in a process that hangs."""

from rbsample.sampling.snapshots.process import snapshot_process
from tests.support.scripts import script

HUNG = """
require "monitor"
def hold(name, first, second = nil)
  named(name) { first.synchronize { sleep; second.synchronize {} } }.tap { |thread| asleep(thread) }
end
def want(name, lock) asleep(named(name) { lock.synchronize {} }) end
a, b, c, mutex, monitor, in_fiber = Mutex.new, Mutex.new, Mutex.new, Mutex.new, Monitor.new, Mutex.new
hold("owner", mutex); want("waiter", mutex); want("next waiter", mutex)
hold("monitor owner", monitor); want("monitor waiter", monitor)
asleep(named("fiber owner") { ($fiber = Fiber.new { in_fiber.lock; Fiber.yield }).resume; sleep })
want("fiber waiter", in_fiber)
asleep(named("signalled") { lock = Mutex.new; lock.synchronize { ConditionVariable.new.wait(lock) } })
ring = [hold("a", a, b), hold("b", b, c), hold("c", c, a)].each(&:wakeup)
Thread.pass until ring.all? { |thread| thread.backtrace.grep(/synchronize/).size == 2 }
asleep(*ring); want("bystander", b)
ready
"""


def test_owners_and_a_deadlock(start, every_ruby):
    snapshot = snapshot_process(script(start, every_ruby, HUNG).pid)
    names = {thread.number: thread.name for thread in snapshot.threads}
    owners = {it.name: names.get(it.mutex_owner) for it in snapshot.threads if it.waits_for_mutex}
    assert owners == {
        "waiter": "owner",
        "next waiter": "owner",
        "monitor waiter": "monitor owner",
        "fiber waiter": "fiber owner",
        "a": "b",
        "b": "c",
        "c": "a",
        "bystander": "b",
    }
    assert [sorted(names[number] for number in cycle) for cycle in snapshot.deadlocks()] == [["a", "b", "c"]]


def test_threads_are_numbered_from_the_oldest(start, every_ruby):
    program = script(start, every_ruby, "%w[a b c].each { |name| named(name) { sleep } }; ready")
    assert [thread.name for thread in snapshot_process(program.pid).threads] == ["main", "a", "b", "c"]
