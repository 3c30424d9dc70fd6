"""Rubies whose files are not where we would look: in containers, deleted or replaced."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from rbsample.sampling.snapshots.process import snapshot_process
from tests.support.parked import PARKED_STACK, read_parked
from tests.support.rubies import find_ruby
from tests.support.situations import (
    Copy,
    after,
    contained_pid,
    container,
    evaluate,
    library_of,
    park,
    require_root,
    unprivileged,
)
from tests.support.tools import RBSAMPLE, ROOT


def as_owner(*arguments):
    command = [*unprivileged(), *RBSAMPLE, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_owner_reads(pid):
    frames = json.loads(as_owner("snapshot", "--json", "-p", pid))["threads"][0]["frames"]
    assert sorted(frame["name"] for frame in frames) == sorted(name for name, _, _ in PARKED_STACK)


@pytest.fixture
def contained(start, tmp_path):
    """Starts a Ruby at a path with spaces where, outside the container, there is another Ruby."""

    def contained(*user):
        inside, outside = Copy(find_ruby("3.4.8"), tmp_path / "image"), tmp_path / "opt" / "my ruby"
        shutil.copy(Copy(find_ruby("3.3.6"), outside).library, outside / "lib" / inside.library.name)
        mount = after('mount --bind "$1" "$2"', inside.folder, outside)
        # A change of user clears the signal with which unshare ends its child; closed input ends it instead.
        return contained_pid(park(start, *container(), *mount, *user, *inside.command_in(outside)))

    return contained


def test_a_container(contained):
    findings = read_parked(contained())
    assert (findings.version, findings.vm_source) == ("3.4.8", "ruby_current_vm_ptr in .symtab")


def test_a_container_of_ones_own_without_privilege(contained):
    pid = contained(*unprivileged())
    assert_owner_reads(pid)
    assert "ruby_current_vm_ptr in .symtab" in as_owner("inspect", "-p", pid)


def test_a_chroot(start, ruby, tmp_path):
    require_root()
    jail = after('mount --rbind / "$1"', tmp_path)
    pid = contained_pid(park(start, *container(), *jail, "chroot", tmp_path, *unprivileged(), ruby.path))
    assert_owner_reads(pid)
    assert ("in .symtab" in as_owner("inspect", "-p", pid)) == (ruby.name != "debian")


def test_an_overlay(start, tmp_path):
    require_root()
    copy = Copy(find_ruby("3.4.8"), tmp_path / "lower")
    script = 'cd "$1"; mkdir top merged; mount -t tmpfs x top; mount -t overlay -olowerdir=top:lower x merged'
    command = [*container(), *after(script, tmp_path), *unprivileged(), *copy.command_in(tmp_path / "merged")]
    assert "ruby_current_vm_ptr in .symtab" in as_owner("inspect", "-p", contained_pid(park(start, *command)))


def test_thread_ids_are_those_that_we_see(start, every_ruby):
    program = park(start, *container(), every_ruby.path)
    evaluate(program, "File.write('/proc/thread-self/comm', 'second')")
    pid = contained_pid(program)
    main, second = snapshot_process(pid).threads
    assert main.tid == pid
    assert Path(f"/proc/{pid}/task/{second.tid}/comm").read_text() == "second\n"


@pytest.mark.parametrize("successor", [None, "3.3.6"], ids=["deleted", "replaced"])
def test_upgraded_underneath(start, tmp_path, successor):
    copy = Copy(find_ruby("3.4.8"), tmp_path)
    pid = park(start, *unprivileged(), *copy.command).pid
    copy.executable.unlink()
    copy.library.unlink()
    if successor:
        shutil.copy(find_ruby(successor).path, copy.executable)
        shutil.copy(library_of(find_ruby(successor)), copy.library)
    assert read_parked(pid).version == "3.4.8"
    assert_owner_reads(pid)
    assert "the mapped image" in as_owner("inspect", "-p", pid)
