"""Real Rubies, rearranged as deployments have them."""

import os
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil
import pytest
from elftools.elf.elffile import ELFFile

from tests.support.tools import missing, tool

PARKED = Path(__file__).with_name("parked.rb")
NOBODY = 65534


def run(program, *arguments, **options):
    """The output of a tool, which must succeed."""
    done = subprocess.run([tool(program), *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def park(start, *command, **options):
    """Runs parked.rb on `command`, a Ruby and whatever wraps it."""
    program = start(*command, "--disable-gems", PARKED, **options)
    assert program.line() == "ready"
    return program


def evaluate(program, code):
    program.tell(code)
    return program.line()


@cache
def library_of(ruby):
    """Its libruby, under the name by which the executable asks for it."""
    lines = [line.split() for line in run("ldd", ruby.path).splitlines()]
    found = [Path(os.path.normpath(words[2])) for words in lines if words[0].startswith("libruby")]
    return found[0] if found else missing(f"a libruby for Ruby {ruby.name}")


class Copy:
    """A Ruby's executable and libruby, for a test to alter."""

    def __init__(self, ruby, folder):
        original = library_of(ruby)
        self.folder = folder
        self.executable = folder / "bin" / "ruby"
        self.library = folder / "lib" / original.name
        for source, copy in ((ruby.path, self.executable), (original, self.library)):
            copy.parent.mkdir(parents=True)
            shutil.copy(source, copy)
        self._ruby = ruby

    @property
    def command(self):
        return self.command_in(self.folder)

    def command_in(self, folder):
        """For a process that sees the copy at `folder`."""
        libraries = f"{folder / 'lib'}:{library_of(self._ruby).parent}"
        return ["env", f"LD_LIBRARY_PATH={libraries}", folder / "bin" / self.executable.name]

    def strip(self):
        run("strip", "--strip-all", self.executable, self.library)
        return self

    def claim_version(self, version):
        """Makes it a release that does not exist. `version` must be as long as the true one."""
        old, new = (text.encode() + b"\0" for text in (self._ruby.version, version))
        address, _, _ = symbols_of(self.library)["ruby_version"]
        data = bytearray(self.library.read_bytes())
        assert data[address : address + len(new)] == old  # constants are mapped at their file offset
        data[address : address + len(new)] = new
        self.library.write_bytes(data)
        return self

    def split_debug_file(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        run("objcopy", "--only-keep-debug", self.library, path)
        self.strip()
        run("objcopy", f"--add-gnu-debuglink={path}", self.library)
        return self


def symbols_of(path):
    """The value, size and table of each defined symbol, according to readelf."""
    symbols, table = {}, ""
    for words in map(str.split, run("readelf", "--wide", "--symbols", path).splitlines()):
        if words[:2] == ["Symbol", "table"]:
            table = words[2].strip("'")
        elif len(words) >= 8 and words[3] in ("FUNC", "OBJECT") and words[6] != "UND":
            symbols.setdefault(words[7].partition("@")[0], (int(words[1], 16), int(words[2], 0), table))
    return symbols


def build_id_of(path):
    words = run("readelf", "--notes", path).partition("Build ID:")[2].split()
    return words[0] if words else ""


def two_cpus():
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("there is only one CPU")
    return cpus[:2]


@contextmanager
def repeating(action, pause):
    def repeat():
        while not is_over.wait(pause):
            action()

    is_over, thread = threading.Event(), threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def require_root():
    if os.geteuid() != 0:
        missing("a way to change user (run the tests as root)")


def as_user(uid=NOBODY, gid=NOBODY):
    """A prefix for a command. The user may still read every file, as the tests' own may be in root's home."""
    require_root()
    keep = [f"--{kind}-caps=-all,+dac_read_search" for kind in ("inh", "ambient")]
    return [tool("setpriv"), f"--reuid={uid}", f"--regid={gid}", "--clear-groups", *keep]


def unprivileged():
    return as_user() if os.geteuid() == 0 else []


@cache
def container():
    """A prefix for a command that is to be pid 1 of new pid and mount namespaces."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    prefix = (tool("unshare"), *as_root, "--pid", "--mount-proc", "--fork", "--kill-child")
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        missing("support for namespaces")
    return prefix


def after(script, *arguments):
    """A prefix that runs a shell script, which sees `arguments` as $1 and on, and then execs the command."""
    return ["sh", "-ec", f'{script}; shift {len(arguments)}; exec "$@"', "sh", *arguments]


def contained_pid(program):
    (child,) = psutil.Process(program.pid).children()
    return child.pid


def gcore(pid, path):
    run(
        "gdb",
        "-nx",
        "--batch",
        "--readnever",
        "-iex",
        "set auto-solib-add off",
        "-p",
        pid,
        "-ex",
        f"gcore {path}",
    )
    return path


def kernel_core(start, command, folder):
    """The core that the kernel writes when parked.rb is killed in `folder`."""
    if not Path("/proc/sys/kernel/core_pattern").read_text().startswith("core"):
        pytest.skip("this system sends core files elsewhere")
    program = park(start, *after("ulimit -c unlimited"), *command, cwd=folder)
    program.process.send_signal(signal.SIGXCPU)  # Ruby has no handler for this one
    program.process.wait()
    (core,) = folder.glob("core*")
    return core


def without_notes(core, kinds):
    """Hides the notes of those kinds, such as NT_FILE, as old kernels and other dumpers leave them out."""
    with open(core, "r+b") as file:
        notes = next(segment for segment in ELFFile(file).iter_segments() if segment["p_type"] == "PT_NOTE")
        offsets = [note["n_offset"] for note in notes.iter_notes() if note["n_type"] in kinds]
        assert offsets
        for offset in offsets:
            os.pwrite(file.fileno(), b"\xff\x7f\x00\x00", offset + 8)
    return core


_WITHOUT_SYSCALL = """
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CALL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ERROR),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, rules};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)
        || execv(argv[1], argv + 1);
}
"""


def without_syscall(name, error, folder):
    """A prefix for a command in which that system call fails with that errno."""
    program = folder / f"without-{name}"
    run("gcc", f"-DCALL=SYS_{name}", f"-DERROR={error}", "-xc", "-", "-o", program, input=_WITHOUT_SYSCALL)
    return [program]
