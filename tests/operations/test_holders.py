"""Who waits for whom, through anything that has a holder."""

import re

import rbsample
from rbsample.formats.snapshot import snapshot_text
from rbsample.sampling.snapshots.process import snapshot_process
from tests.support.scripts import PRELUDE, on_rubies, script, since


def graph_of(pid):
    """Each waiter with what and whom it waits for, the deadlocks, and the text."""
    snapshot = snapshot_process(pid)
    names = {thread.number: thread.name for thread in snapshot.threads}
    edges = {it.name: (it.waits_on, *map(names.get, it.waits_for)) for it in snapshot.threads if it.waits_for}
    return edges, sorted(sorted(map(names.get, it)) for it in snapshot.deadlocks()), snapshot_text(snapshot)


def with_gems(start, stack, source):
    program = start(*stack.command("ruby", "-W0", "-e", PRELUDE, "-e", source))
    assert program.line() == "ready"
    return program.pid


@on_rubies(*since(2, 6))
def test_cycles_through_join_require_and_autoload(start, every_ruby, tmp_path):
    (tmp_path / "base.rb").write_text("GATE.pop; class Base; end")
    (tmp_path / "mail.rb").write_text("require './base'; class Mail < Base; end")
    (tmp_path / "sms.rb").write_text("class Sms < Base; end")
    source = """
    %i[Base Mail Sms].each { |name| autoload name, "./#{name.downcase}" }
    GATE = Queue.new
    def stuck(thread) Thread.pass until thread.inspect.include?("sleep_forever"); thread end
    mail = stuck(named("mail") { Mail })
    stuck(named("sms") { Sms })
    stuck(named("late") { Sms })
    GATE << true
    Thread.pass while mail.backtrace[0].end_with?("pop'")
    stuck(mail)
    lock = Mutex.new
    asleep(named("parent") { lock.lock; asleep(child = named("child") { lock.lock }); child.join })
    ready
    """
    pid = script(start, every_ruby, source, cwd=tmp_path).pid
    edges, deadlocks, text = graph_of(pid)
    assert edges.pop("sms") in (("require", "mail"), ("autoload", "mail"))
    assert edges == {
        "mail": ("autoload", "sms"),
        "late": ("autoload", "sms"),
        "parent": ("thread", "child"),
        "child": ("Mutex", "parent"),
    }
    assert deadlocks == [["child", "parent"], ["mail", "sms"]]
    assert 'base.rb:1 for an autoload in thread 3 "sms"\n' in text
    assert ' for thread 6 "child" to end\n' in text
    threads = rbsample.snapshot(pid)
    assert [(it.name, threads[it.waits_for[0]].name) for it in threads if it.deadlocked] == [
        ("mail", "sms"),
        ("sms", "mail"),
        ("parent", "child"),
        ("child", "parent"),
    ]


def test_the_interlock_and_pools(start, every_stack):
    source = """
    require "active_support"
    require "active_support/concurrency/share_lock"
    require "active_record"
    require "connection_pool"
    def parked(name, &block) named(name, &block).tap { |thread| asleep(thread) } end
    def resume(thread)
      thread.wakeup
      Thread.pass while thread.backtrace[0].include?("sleep") && thread.backtrace[1].start_with?("-e")
      asleep(thread)
    end

    interlock = ActiveSupport::Concurrency::ShareLock.new
    request = parked("request") { interlock.sharing { sleep; $loader.join } }
    $loader = parked("loader") { interlock.sharing { interlock.exclusive(purpose: :load) {} } }
    parked("next request") { interlock.sharing {} }
    resume(request)

    # One holder that can go on is enough for a pool.
    [1, 2].each do |size|
      pool, lock = ConnectionPool.new(size: size, timeout: 999) { Object.new }, Mutex.new
      parked("free") { pool.with { sleep } } if size == 2
      holder = parked("holder #{size}") { pool.with { sleep; lock.lock } }
      parked("waiter #{size}") { lock.synchronize { pool.with {} } }
      resume(holder)
    end

    ActiveRecord::Base.establish_connection("sqlite3::memory:?pool=1&checkout_timeout=999")
    records = ActiveRecord::Base.connection_pool
    owner = named("owner") { records.checkout; $has_one = true; sleep; $helper.join }
    Thread.pass until $has_one
    asleep(owner)
    $helper = parked("helper") { records.checkout }
    resume(owner)
    ready
    """
    edges, deadlocks, text = graph_of(with_gems(start, every_stack, source))
    assert edges["loader"] == ("interlock", "request")
    assert edges["next request"] == ("interlock", "loader")
    assert edges["waiter 2"] == ("connection pool", "free", "holder 2")
    assert deadlocks == [["helper", "owner"], ["holder 1", "waiter 1"], ["loader", "request"]]
    assert re.search(r"waiting for Rails' interlock behind thread \d+ .request.", text)
