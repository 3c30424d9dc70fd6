"""`rbsample snapshot` on real servers that are stuck."""

import json
import os
import re
import signal
from unittest.mock import ANY

from tests.operations.support import APPS, PLANTED, debian, free_port, snapshot, threads_once, wait_for
from tests.support.scripts import script
from tests.support.situations import gcore
from tests.support.stacks import SYSTEM
from tests.support.tools import rbsample

SCREEN = 40


def waiting_on(threads, what):
    return [thread for thread in threads if thread["waits_on"] == what]


def test_a_sidekiq_with_six_of_eight_workers_stuck(sidekiq, stack, peer, tmp_path):
    worker, enqueue = sidekiq
    ids = enqueue(*["ChargeJob"] * 6)
    peer.accept(2)
    gateway = f"tcp 127.0.0.1:{peer.port}"
    threads = threads_once(
        worker.pid,
        lambda it: (len(waiting_on(it, "connection pool")), len(waiting_on(it, gateway))) == (4, 2),
    )
    holders = [thread["number"] for thread in waiting_on(threads, gateway)]
    assert [thread["holders"] for thread in waiting_on(threads, "connection pool")] == [holders] * 4
    jobs = [thread["operation"] for thread in threads if thread["operation"]]
    assert sorted(jobs, key=lambda job: ids.index(job["detail"])) == [
        {"kind": "job", "name": "ChargeJob", "detail": each, "seconds": ANY} for each in ids
    ]

    text = snapshot(worker.pid, "--app-only")
    assert len(text.splitlines()) <= SCREEN
    assert sorted(re.findall(r"> thread \d+: job ChargeJob (\w+)", text)) == sorted(ids)
    assert f"waiting on {gateway}, holding up 4 threads" in text
    assert re.search(r"^2 idle threads .*Sidekiq::", text, re.MULTILINE)
    assert PLANTED not in text + snapshot(worker.pid) + snapshot(worker.pid, "--json")

    with_values = snapshot(worker.pid, "--locals")
    assert 'account = "planted-argument"' in with_values
    assert 'options = {"currency" => "EUR", "api_token" => (masked)}' in with_values
    assert "planted-token" not in with_values
    assert '"api_token" => "planted-token"' in snapshot(worker.pid, "--locals", "--show-secrets")

    if stack.name != SYSTEM:  # this machine's gdb would look for the binaries in its own /usr
        return
    core = gcore(worker.pid, tmp_path / "core")
    from_core = json.loads(rbsample("snapshot", "--core", core, "--json").stdout)["threads"]
    core.unlink()
    assert [thread["operation"] for thread in from_core if thread["operation"]] == [
        job | {"seconds": None} for job in jobs
    ]
    assert [thread["holders"] for thread in waiting_on(from_core, "connection pool")] == [holders] * 4


def test_rails_stuck_on_postgres_its_pool_and_a_peer(rails, postgres, peer, start):
    locker = start(debian("psql"), "-qAt", "-h", postgres.folder, "-p", postgres.port, "postgres", "test")
    locker.tell("SELECT 'locked' FROM pg_advisory_lock(1);")
    assert locker.line() == "locked"
    server = rails(f"postgresql://test@127.0.0.1:{postgres.port}/postgres?pool=2&checkout_timeout=100")
    clients = [server.send("/report") for _ in range(3)]
    clients.append(server.send("/pay/planted", "POST", {"X-Request-Id": "planted-id"}))
    peer.accept()
    query = "SELECT pg_advisory_xact_lock_shared(?), ?"
    threads = threads_once(
        server.pid,
        lambda it: [each["query"] for each in it].count(query) == 2 and waiting_on(it, "connection pool"),
    )
    in_database = waiting_on(threads, f"tcp 127.0.0.1:{postgres.port}")
    assert [thread["query"] for thread in in_database] == [query] * 2
    (queued,) = waiting_on(threads, "connection pool")
    assert queued["holders"] == [thread["number"] for thread in in_database]
    assert queued["operation"] == {"kind": "request", "name": "orders#report", "detail": ANY, "seconds": ANY}
    assert re.fullmatch(r"GET /report [-0-9a-f]{36}", queued["operation"]["detail"])

    text = snapshot(server.pid, "--app-only", "-d", 0.3)
    assert f"waiting on tcp 127.0.0.1:{peer.port}, did not move in 0.3 s\n" in text
    assert re.search(r"\n  > request POST /pay/:token \(orders#pay\), for [\d.]+ m?s\n", text)
    assert f"\n  > query {query}\n" in text
    assert PLANTED not in text + snapshot(server.pid, "--json")
    without = snapshot(server.pid, "--no-operations")
    assert not re.search(r"^  >|waiting on", without, re.MULTILINE)

    assert not re.findall(r".{0,60}planted-(?!id)\w+", snapshot(server.pid, "--locals"))
    for client in clients:
        client.close()


def test_a_server_with_workers(serve, peer):
    port = free_port()
    flags = ["-E", "production", "-l", f"127.0.0.1:{port}"]
    server = serve("unicorn", *flags, APPS / "sinatra.ru", port=port, env={"PEER": peer.port})
    client = server.send("/api/pay", "POST")
    peer.accept()
    assert "has Ruby children" in rbsample("snapshot", "-p", server.pid).stderr
    master, worker = json.loads(snapshot(server.pid, "-s", "--json"))
    assert (master["pid"], master["threads"][0]["operation"]) == (server.pid, None)
    assert worker["threads"][0]["operation"]["name"] == "POST /api/pay"
    text = snapshot(server.pid, "-s", "--app-only")
    assert re.findall(r"^Process (\d+)", text, re.MULTILINE) == [str(server.pid), str(worker["pid"])]
    client.close()


def test_rubies_under_a_shell(start, ruby):
    program = script(start, ruby, "ready Process.pid", prefix=("sh", "-c", '"$@"; :', "sh"))
    assert [it["pid"] for it in json.loads(snapshot(program.pid, "-s", "--json"))] == [program.said]
    assert "Add -s" in rbsample("snapshot", "-p", program.pid).stderr


def test_threads_that_did_not_move(start, ruby):
    source = """
    asleep(
      named("stuck") { sleep },
      named("polling") { loop { sleep 0.01 } },
      named("working") { (1..).each { |n| n.then { n.instance_eval { sleep 0.02 } } } },
    )
    ready
    """
    program = script(start, ruby, source)
    threads = {it["name"]: it for it in json.loads(snapshot(program.pid, "--json", "-d", 0.3))["threads"]}
    assert (threads["stuck"]["moved"], threads["stuck"]["wakeups"]) == (False, 0)
    assert threads["working"]["moved"]
    assert threads["polling"]["wakeups"] > 0


def test_choosing_threads(start, ruby):
    source = """
    lock = Mutex.new
    asleep(owner = named("owner") { lock.lock; sleep })
    asleep(named("waiter") { lock.lock }, named("joiner") { owner.join })
    ready
    """
    pid = script(start, ruby, source).pid
    text = snapshot(pid, "--thread", "wait*", "--thread", 4)
    assert "2 of 4 threads" in text
    assert re.findall(r"^Thread .*?: (.*)", text, re.MULTILINE) == [
        'blocked, waiting for a Mutex held by thread 2 "owner"',
        'blocked, waiting for thread 2 "owner" to end',
    ]
    refused = rbsample("snapshot", "-p", pid, "--thread", "nobody")
    assert (refused.returncode, "no thread matches --thread nobody" in refused.stderr) == (2, True)


def test_a_stopped_process_is_not_called_running(start, ruby):
    program = script(start, ruby, 'puts "ready"; spin')
    threads_once(program.pid, lambda it: it[0]["frames"][0]["name"] == "Object#spin")
    os.kill(program.pid, signal.SIGSTOP)
    wait_for(lambda: json.loads(snapshot(program.pid, "--json"))["stopped"])
    text = snapshot(program.pid)
    assert "1 thread, stopped by a signal or a debugger\n" in text
    assert f"(tid {program.pid}): stopped\n" in text
