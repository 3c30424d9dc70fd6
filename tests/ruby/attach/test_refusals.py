"""Rubies that can't be read are refused for the true reason."""

import os
import shutil
import time
from pathlib import Path

import pytest

from rbsample.errors import AttachError
from rbsample.sampling.snapshots.process import snapshot_process
from tests.support.rubies import foreign_root
from tests.support.scripts import ERAS, on_rubies
from tests.support.situations import Copy, gcore, park, run
from tests.support.tools import rbsample, tool


def test_32_bit_ruby_is_refused_by_name(start):
    root = foreign_root("i386")
    libraries = f"LD_LIBRARY_PATH={root}/lib/i386-linux-gnu:{root}/usr/lib/i386-linux-gnu"
    pid = park(start, tool("qemu-i386"), "-L", root, "-E", libraries, root / "usr/bin/ruby").pid
    with pytest.raises(AttachError, match=r"32-bit Ruby \(i386\)"):
        snapshot_process(pid)


def test_jruby_is_refused_by_name(start):
    with pytest.raises(AttachError, match="runs JRuby"):
        snapshot_process(park(start, tool("jruby"), "--dev").pid)


def test_truffleruby_is_refused_by_name(start, tmp_path):
    """No package of it is at hand, so a shell bears the name of its executable."""
    program = start(shutil.copy("/bin/sh", tmp_path / "truffleruby"), "-c", "echo ready; read line")
    program.line()
    with pytest.raises(AttachError, match="runs TruffleRuby"):
        snapshot_process(program.pid)


# Its output is a full pipe, so the flush of its last line never returns.
HUNG_IN_FLUSH = """
require "fcntl"
$log = IO.new(IO.sysopen(ARGV[0], File::RDWR), "w")
nil until $log.write_nonblock("x" * 4096, exception: false) == :wait_writable
$log.fcntl(Fcntl::F_SETFL, 0)
$log.write "last line"
puts $log.fileno
$stdout.flush
"""

HUNG_IN_ATEXIT = """
#include <unistd.h>

__attribute__((destructor)) static void hang(void) {
    char byte;
    read(0, &byte, 1);
}
"""


def wait_until_blocked_on(pid, descriptor):
    while Path(f"/proc/{pid}/syscall").read_text().split()[1:2] != [hex(descriptor)]:
        time.sleep(0.01)


def assert_is_exiting(*source):
    done = rbsample("snapshot", *source)
    assert (done.returncode, done.stdout) == (1, "")
    assert "is exiting" in done.stderr
    return done.stderr


def test_a_ruby_that_hangs_in_its_last_flush(start, every_ruby, tmp_path):
    os.mkfifo(log := tmp_path / "log")
    program = start(every_ruby.path, "--disable-gems", "-e", HUNG_IN_FLUSH, log)
    descriptor = int(program.line())
    wait_until_blocked_on(program.pid, descriptor)
    assert f"It is blocked on file {log}" in assert_is_exiting("-p", program.pid)


@on_rubies(*ERAS)
def test_a_ruby_that_hangs_in_a_c_library_after_its_vm_is_gone(start, every_ruby, tmp_path):
    run("gcc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "hang.so", input=HUNG_IN_ATEXIT)
    env, *command = Copy(every_ruby, tmp_path).strip().command
    program = start(env, f"LD_PRELOAD={tmp_path / 'hang.so'}", *command, "--disable-gems", "-e", "puts 1")
    program.line()
    wait_until_blocked_on(program.pid, 0)
    assert "It is blocked on pipe" in assert_is_exiting("-p", program.pid)
    if every_ruby.series < (3, 3):  # later cores take 400 MB
        assert_is_exiting("--core", gcore(program.pid, tmp_path / "core"))


def test_a_ruby_that_has_dropped_its_standard_streams_is_not_exiting(start, every_ruby):
    source = """
    pipe = $stdout.dup
    $stdin = $stdout = $stderr = File.open(File::NULL, "r+")
    %i[STDIN STDOUT STDERR].each { |name| Object.send(:remove_const, name) }
    3.times { GC.start }
    GC.compact if GC.respond_to?(:compact)
    pipe.syswrite("ready\\n")
    sleep
    """
    program = start(every_ruby.path, "--disable-gems", "-e", source)
    program.line()
    assert snapshot_process(program.pid).threads[0].frames[0].name == "<main>"
