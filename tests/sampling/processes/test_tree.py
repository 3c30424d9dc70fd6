"""--subprocesses."""

import gc
import signal
from collections import defaultdict

import pytest

from rbsample.operations.vocabulary import Vocabulary
from tests.support.rubies import find_ruby
from tests.support.sampling import sample, sampling, stack_times
from tests.support.scripts import ERAS, on_rubies, script


def pids_by_method(profile):
    found = defaultdict(set)
    for run in profile.runs:
        for frame in profile.stacks.frames_of(run.stack):
            found[frame.name].add(profile.processes[profile.threads[run.thread].process].pid)
    return found


def test_forks_grandchildren_and_other_rubies(start, every_ruby):
    other = find_ruby("3.3.6" if every_ruby.name == "2.5.7" else "2.5.7")
    source = f"""
    code = "def other() gets end; other"
    def early() ready($$) end
    def child() ready($$) end
    def grandchild() ready($$) end
    trap("USR1") do
      fork {{ fork {{ grandchild }}; child }}
      spawn "sh", "-c", '"$@"; true', "sh", "{other.path}", "--disable-gems", "-e", code
    end
    fork {{ early }}
    $stdin.read
    """
    program = script(start, every_ruby, source)
    with sampling(program.pid, subprocesses=True) as (profile, until):
        program.process.send_signal(signal.SIGUSR1)
        forks = {int(program.line()), int(program.line())}
        wanted = {f"Object#{name}" for name in ("early", "child", "grandchild", "other")}
        until(lambda: wanted <= pids_by_method(profile).keys())
    found, processes = pids_by_method(profile), {it.pid: it for it in profile.processes.values()}
    assert found["Object#early"] == {program.said}
    assert found["Object#child"] | found["Object#grandchild"] == forks
    assert {processes[pid].parent_pid for pid in found["Object#grandchild"]} == found["Object#child"]
    assert [processes[pid].ruby_version for pid in found["Object#other"]] == [other.version]


def test_workers_that_are_restarted_or_become_another_ruby(start, ruby):
    source = """
    puts "ready"
    while name = gets
      Process.kill("KILL", $worker) && Process.wait($worker) if $worker
      code = "def #{name.chomp}() sleep 0.01 while Process.ppid == #{$$} end; #{name}"
      $worker = fork do
        next eval(code) unless name =~ /exec/
        sleep 0.1
        exec "/proc/self/exe", "--disable-gems", "-e", code
      end
      puts $worker
    end
    """
    program = script(start, ruby, source)
    with sampling(program.pid, subprocesses=True) as (profile, until):
        for name in ("first", "second", "execed"):
            program.tell(name)
            pid = int(program.line())
            until(lambda name=name: f"Object#{name}" in pids_by_method(profile))
            assert pids_by_method(profile)[f"Object#{name}"] == {pid}


def test_a_program_that_only_starts_ruby(start, ruby):
    program = script(start, ruby, "def work() ready($$) end; work", prefix=["sh", "-c", '"$@"; true', "sh"])
    profile = sample(program.pid, 0.3, subprocesses=True)
    assert pids_by_method(profile)["Object#work"] == {program.said} != {program.pid}


@on_rubies(*ERAS)
def test_commands_on_their_way_to_exec_are_not_sampled(start, every_ruby):
    """A child of spawn has its parent's stack, and with vfork its very memory, until it execs."""
    source = """
    def launch() system("true", "x"); `true`; Process.wait(spawn("true")) end
    puts "ready"
    loop { launch }
    """
    program = script(start, every_ruby, source)
    profile = sample(program.pid, 0.7, subprocesses=True)
    assert pids_by_method(profile)["Object#launch"] == {program.pid}
    assert profile.notes == []


def test_ruby_children_get_a_hint_and_others_do_not(start, ruby):
    parent = script(start, ruby, "fork { ready($$) }; $stdin.read")
    profile = sample(parent.pid, 0.8, rate=50)
    assert len(profile.processes) == 1
    [note] = profile.notes
    assert "--subprocesses" in note
    assert str(parent.said) in note
    assert sample(script(start, ruby, 'spawn "cat"; ready').pid, 0.8, rate=50).notes == []


@pytest.mark.parametrize(("seconds", "least_share"), [(0.05, 0.85), (0.01, 0.6)])
def test_workers_that_fork_for_each_job(start, ruby, seconds, least_share):
    """ci/bench holds these to 10% and 25% on a quiet machine. Polling saw 69% and under 10%."""
    source = f"""
    def now() Process.clock_gettime(Process::CLOCK_MONOTONIC) end
    def job() sleep {seconds} end
    puts "ready"
    gets
    reader, writer = IO.pipe
    {round(2 / seconds)}.times do
      Process.wait(fork {{ began = now; job; writer.puts(now - began); exit! }})
    end
    writer.close
    ready reader.readlines.sum(&:to_f)
    """
    program = script(start, ruby, source)
    with sampling(program.pid, subprocesses=True, rate=200) as (profile, until):
        until(lambda: profile.runs)
        program.tell()
        true_ns = float(program.line()) * 1e9
        until(lambda: any("Object#ready" in stack for stack in stack_times(profile, lambda _: True)))
    seen_ns = sum(ns for stack, ns in stack_times(profile, lambda _: True).items() if "Object#job" in stack)
    # A fork's first sample also stands for the few milliseconds in which it started and we attached.
    assert least_share < seen_ns / true_ns < 1.05 + 0.003 / seconds


def test_forks_that_end_unseen_are_counted(start, ruby):
    source = 'puts "ready"; gets; 3.times { fork { exit! } }; sleep 0.1; ready'
    program = script(start, ruby, source)
    program.tell()
    program.line()
    assert sample(program.pid, 0.2, subprocesses=True).notes == [
        "At least 3 forks ended too soon to be sampled."
    ]


def test_a_fork_that_was_sampled_is_not_counted_as_unseen_when_it_ends(start, ruby):
    source = """
    def job() $stdin.sysread(1); exit! end
    def idle() $stdin.sysread(1) end
    pid = fork { job }
    puts "ready"
    sleep 0.01 until File.read("/proc/#{pid}/stat").include?(") Z ")
    idle
    """
    program = script(start, ruby, source)
    with sampling(program.pid, subprocesses=True) as (profile, until):
        until(lambda: "Object#job" in pids_by_method(profile))
        program.tell()
        until(lambda: "Object#idle" in pids_by_method(profile))
        program.tell()
        until(lambda: False, must=False)  # to the last batch, which has the note
    assert profile.notes == []


def test_nothing_is_kept_of_the_programs_that_have_ended(start, ruby):
    source = f"""
    APP = 'class App; def call(env) = sleep(0.3); end
           App.new.call({{ "REQUEST_METHOD" => "GET", "PATH_INFO" => "/" }})'
    puts "ready"
    gets
    4.times {{ system("{ruby.path}", "--disable-gems", "-e", APP) }}
    def done() = ready
    done
    """

    def vocabularies():
        gc.collect()
        return sum(type(each) is Vocabulary for each in gc.get_objects())

    program = script(start, ruby, source)
    with sampling(program.pid, subprocesses=True) as (profile, until):
        until(lambda: profile.runs)
        before = vocabularies()
        program.tell()
        until(lambda: "Object#done" in pids_by_method(profile))
        assert len(profile.operations) > 2 and vocabularies() <= before + 1
