"""What a blocked thread waits on."""

import json
import os
import subprocess

from rbsample.operations.details import Details
from rbsample.profile.operations import UNKNOWN_WAIT
from rbsample.sampling.snapshots.process import snapshot_process
from tests.operations.support import debian, threads_once, wait_for
from tests.support.scripts import on_rubies, script, since
from tests.support.situations import unprivileged
from tests.support.tools import RBSAMPLE, missing, tool

WAITS = """
require "socket"
require "monitor"
require "io/wait"
tcp, unix, udp = TCPServer.new("127.0.0.1", 0), UNIXServer.new("#{ARGV[0]}/socket"), UDPSocket.new
udp.bind("127.0.0.1", 0)
idle = TCPServer.new("127.0.0.1", 0)
File.mkfifo(fifo = "#{ARGV[0]}/fifo")
($locked = File.open("#{ARGV[0]}/lock", "w")).flock(File::LOCK_EX)
mutex, monitor = Mutex.new.lock, Monitor.new.tap(&:enter)
connect = -> { TCPSocket.new("127.0.0.1", tcp.addr[1]) }
pipe = -> { ($pipes ||= []).push(IO.pipe).last }
named("read") { connect.call.read }
named("wait_readable") { connect.call.wait_readable(100) }
named("select") { IO.select([pipe.call[0], connect.call]) }
named("accept") { idle.accept }
named("udp") { UDPSocket.new.tap { |it| it.connect("127.0.0.1", udp.addr[1]) }.recv(1) }
named("unix") { UNIXSocket.new(unix.path).tap { $accepted = unix.accept }.read }
named("pipe") { pipe.call[0].read }
named("full pipe") { pipe.call[1].write("x" * 1_000_000) }
named("fifo") { File.open(fifo, "r+").read }
named("flock") { File.open($locked.path).flock(File::LOCK_EX) }
named("child") { Process.wait(spawn("cat", in: pipe.call[0])) }
named("mutex") { mutex.synchronize {} }
named("monitor") { monitor.synchronize {} }
named("queue") { Queue.new.pop }
named("full queue") { SizedQueue.new(1) << 1 << 2 }
named("condition") { ConditionVariable.new.wait(Mutex.new.lock) }
sleeper = named("sleep") { sleep }
named("join") { sleeper.join }
ready "[#{tcp.addr[1]}, #{idle.addr[1]}, #{udp.addr[1]}]"
"""


def check(program, folder):
    port, idle, udp = program.said
    expected = {
        "main": "pipe",
        "read": f"tcp 127.0.0.1:{port}",
        "wait_readable": f"tcp 127.0.0.1:{port}",
        "select": f"pipe, tcp 127.0.0.1:{port}",
        "accept": f"tcp listening on 127.0.0.1:{idle}",
        "udp": f"udp 127.0.0.1:{udp}",
        "unix": f"unix {folder}/socket",
        "pipe": "pipe",
        "full pipe": "pipe",
        "fifo": f"file {folder}/fifo",
        "flock": f"lock on file {folder}/lock",
        "child": "child process",
        "mutex": "Mutex",
        "monitor": "Mutex",
        "queue": "Queue",
        "full queue": "full Queue",
        "condition": "ConditionVariable",
        "join": "thread",
        "sleep": "sleep",
    }
    found = {}

    def agrees():
        found.update(
            {
                it.name: it.waits_on
                for it in snapshot_process(program.pid, details=Details(show_secrets=True)).threads
            }
        )
        return found == expected

    try:
        wait_for(agrees, 3)
    finally:
        assert found == expected


def test_each_kind_of_wait(start, every_ruby, tmp_path):
    check(script(start, every_ruby, WAITS.replace("ARGV[0]", f"'{tmp_path}'")), tmp_path)


@on_rubies(*since(3, 3))
def test_under_m_n_scheduling(start, every_ruby, tmp_path, monkeypatch):
    monkeypatch.setenv("RUBY_MN_THREADS", "1")
    check(script(start, every_ruby, WAITS.replace("ARGV[0]", f"'{tmp_path}'")), tmp_path)


def test_the_name_of_a_file_may_be_a_users(start, ruby, tmp_path):
    (tmp_path / "log").mkdir()
    for name in ("production.log", "jo-passport.pdf"):
        os.mkfifo(tmp_path / "log" / name)
    source = 'asleep(*Dir["log/*"].sort.map { |path| named("") { File.open(path, "r+").read } }); ready'
    program = script(start, ruby, source, cwd=tmp_path)
    threads = threads_once(program.pid, lambda it: all(each["waits_on"] for each in it))
    assert [it["waits_on"].partition("/log/")[2] for it in threads[1:]] == [":id.pdf", "production.log"]


def test_with_only_the_right_to_read_memory_it_names_the_missing_one(start):
    if os.geteuid():
        missing("root")
    program = start(*unprivileged(), debian("ruby"), "-e", "$stdout.sync = true; puts 1; gets", cwd="/")
    program.line()
    threads_once(program.pid, lambda it: it[0]["waits_on"] == "pipe")

    def waits_on(rights):
        command = [tool("setpriv"), f"--bounding-set=-all,{rights}", *RBSAMPLE, "snapshot", "--json"]
        done = subprocess.run([*command, "-p", str(program.pid)], stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout)["threads"][0]["waits_on"]

    assert waits_on("+sys_ptrace") == UNKNOWN_WAIT
    assert waits_on("+sys_ptrace,+dac_read_search") == "pipe"
