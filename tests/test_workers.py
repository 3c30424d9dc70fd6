import os
import signal
import time
from functools import partial

import pytest

from rbsample.errors import OutputError, RbsampleError
from rbsample.output.files import check_writable
from rbsample.workers import Worker, call_in_worker


def test_a_call_runs_in_another_process_with_the_descriptors_that_it_is_given(tmp_path):
    (tmp_path / "file").write_bytes(b"content")
    with open(tmp_path / "file") as file:
        assert call_in_worker(partial(os.pread, file.fileno(), 99, 0), [file.fileno()]) == b"content"
    assert call_in_worker(os.getppid) == os.getpid()


def test_the_cpu_time_of_workers_is_counted():
    before = Worker.cpu_seconds
    its_own_count = call_in_worker(time.process_time)
    assert Worker.cpu_seconds - before == pytest.approx(its_own_count, abs=0.03)
    assert Worker.cpu_seconds > before


def test_no_module_comes_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    assert call_in_worker(os.getcwd) == str(tmp_path)


def test_a_worker_outlasts_sigterm_and_the_caller_keeps_its_signals():
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    assert call_in_worker(partial(signal.raise_signal, signal.SIGTERM)) is None
    assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == before


@pytest.mark.parametrize(
    ("function", "kind", "message"),
    [
        (partial(check_writable, "/"), OutputError, "Is a directory\nName a file in it"),
        (partial(int, "x"), RbsampleError, "failed: ValueError"),
        (partial(signal.raise_signal, signal.SIGKILL), RbsampleError, "ended unexpectedly"),
    ],
)
def test_failures_come_back_as_errors(function, kind, message):
    with pytest.raises(kind, match=message):
        call_in_worker(function)


def test_a_worker_leaves_our_process_group_but_not_the_session_whose_share_of_a_cpu_it_uses():
    assert call_in_worker(os.getpgrp) != os.getpgrp()
    assert call_in_worker(partial(os.getsid, 0)) == os.getsid(0)
