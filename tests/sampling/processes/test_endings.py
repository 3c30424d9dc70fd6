"""A process's end, and whether it cut off what the process worked on."""

import os
import signal

import pytest

from rbsample.profile.io.loading import load
from rbsample.profile.operations import JOB, REQUEST, TASK, TEST, is_cut_off
from rbsample.target.process import LiveProcess
from tests.support.tools import rbsample

# Workers are waited for only at the end, so that any kernel can tell how they ended.
WORKERS = """
class App
  def call(env) = (sleep 0.5; Process.kill(9, $$) if env["killed"])
end
[true, false].each do |killed|
  env = { "REQUEST_METHOD" => "GET", "PATH_INFO" => "/", "killed" => killed }
  fork { sleep 0.3; App.new.call(env); exit!(0) }
  sleep 1.2
end
Process.waitall
"""


def test_a_killed_worker_cuts_off_its_request_and_one_that_exits_at_once_does_not(ruby, tmp_path):
    raw = tmp_path / "a.raw"
    flags = "-s", "-f", os.devnull, "--raw-file", raw
    done = rbsample("record", *flags, "--", ruby.path, "--disable-gems", "-e", WORKERS)
    assert done.returncode == 0, done.stderr
    profile = load([raw])
    assert [each.cut_off for each in profile.operations.values()] == [True, False]
    for operation in profile.operations.values():
        process = profile.processes[profile.threads[operation.thread].process]
        assert 0 < process.start_ns < operation.start_ns < operation.end_ns <= process.end_ns
        assert process.end_ns - operation.end_ns < 0.5e9


@pytest.mark.parametrize(("ending", "code"), [("exit 0", 0), ("exit 3", 3), ("kill -9 $$", -signal.SIGKILL)])
def test_the_exit_code_is_read_without_waiting_for_the_process(start, ending, code):
    program = start("sh", "-c", f"read line; {ending}")
    with LiveProcess(program.pid) as process:
        assert process.exit_code() is None
        program.tell()
        os.waitid(os.P_PID, program.pid, os.WEXITED | os.WNOWAIT)
        assert process.exit_code() == code
        program.process.wait()
        has_pidfd_info = tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 15)
        assert process.exit_code() in ({code} if has_pidfd_info else {code, None})


def test_a_run_of_tests_may_fail_after_its_last_one_but_a_server_may_not():
    cut = {kind: [is_cut_off(kind, code) for code in (0, 1, -9, None)] for kind in (REQUEST, JOB, TEST, TASK)}
    assert cut[REQUEST] == cut[JOB] == [False, True, True, True]
    assert cut[TEST] == cut[TASK] == [False, False, True, False]
