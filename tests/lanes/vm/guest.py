"""A virtual machine with a stock kernel of Debian, systemd, Ruby and the executable. It has no network."""

import json
import shlex
import shutil
import subprocess
from itertools import count
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.extension import FIXTURES
from tests.support.recording import until
from tests.support.rubies import Program
from tests.support.tools import CACHE, ROOT, missing, tool

ENGINES = ("interpreter", "yjit")
PATIENCE = 600  # seconds; emulation is slow
SPIN = (
    """ruby --disable-gems -e 'def spin() i = 0; i += 1 while true end; $stdout.syswrite "ready\\n"; spin'"""
)
_YJIT = CACHE / "vm" / "yjit"
_EMULATED = {
    "aarch64": ("-M virt -cpu max,pauth-impdef=on,sve=off,sme=off", "ttyAMA0"),
    "x86_64": ("-M q35 -cpu max", "ttyS0"),
}
# Each instruction takes 4 ns on the guest's clock, so the guest does not notice when the host holds it up.
_STEADY = "-accel tcg -icount shift=2"
_LEFT_OUT = (
    *("boot", "var/cache", "usr/include", "usr/lib/modules", "usr/lib/linux-image-*", "usr/lib/python*"),
    *(
        "usr/lib/udev",
        "usr/lib/systemd/system/*.wants",
        "usr/lib/systemd/system-generators",
        "usr/share/doc",
        "usr/share/locale",
        "usr/share/man",
    ),
)
_BOOTING = (
    "quiet loglevel=0 panic=-1 mitigations=off cryptomgr.notests rdinit=/usr/lib/systemd/systemd"
    " systemd.unit=console.service systemd.default_timeout_start_sec=600"
)
_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/tmp:/bin/sh\nops:x:1001:1001::/tmp:/bin/sh\n",
    "etc/group": "root:x:0:\napp:x:1000:\nops:x:1001:\n",
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/machine-id": f"{1:032}\n",
    "etc/pam.d/sudo": "".join(f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session")),
    "etc/pam.d/other": "",
    "etc/sudoers": "Defaults !fqdn, !use_pty\nALL ALL=(ALL) NOPASSWD: ALL\n",
    "etc/systemd/system/console.service": """
        [Unit]
        DefaultDependencies=no
        Wants=systemd-journald.service
        [Service]
        ExecStart=/usr/bin/ruby /work/console.rb
        StandardInput=tty
        Environment=LANG=C.UTF-8
    """,
}


class Done(NamedTuple):
    status: int
    out: str
    err: str


class Guest:
    def __init__(self, machine, flavour, folder):
        root = CACHE / "vm" / machine
        (kernel,) = list(root.glob(f"boot/vmlinuz-*-{flavour}")) or missing("the guests of ci/vm-roots")
        self.machine, self.flavour = machine, flavour
        self.page_size = 16384 if "16k" in flavour else 4096
        self._programs = []
        self._numbers = count()
        options, console = _EMULATED[machine]
        self._qemu = Program(
            [
                tool(f"qemu-system-{machine}"),
                *f"{options} {_STEADY} -smp 1 -m 2G -nic none -nodefaults -no-reboot -display none".split(),
                *("-serial", "stdio", "-kernel", kernel, "-append", f"console={console} {_BOOTING}"),
                *("-initrd", _initial_files(root, machine, folder)),
            ]
        )
        try:
            self._answer()
        except BaseException:
            self.close()
            raise

    def close(self):
        self._qemu.end()

    def attempt(self, command, user="root"):
        self._qemu.tell(json.dumps(_as(user, command)))
        return Done(*self._answer())

    def run(self, command, user="root"):
        done = self.attempt(command, user)
        assert done.status == 0, done
        return done.out

    def write(self, path, text):
        self.run(f"printf %s {shlex.quote(text)} >{path}")

    def start(self, command, user="root"):
        """The pid of a program whose input stays open, and its first line."""
        name = f"/run/program-{next(self._numbers)}"
        started = _as(user, f"exec nice -n 10 {command}")  # or a busy one would slow rbsample further
        pid = self.run(f"mkfifo {name}.in; : >{name}; ({started}) 0<>{name}.in >{name} 2>&1 & echo $!")
        self._programs.append(pid.strip())
        self.run(f"until [ $(wc -l <{name}) != 0 ]; do sleep 0.5; done")
        return int(pid), self.run(f"head -n 1 {name}").rstrip("\n")

    def ruby(self, engine):
        """The command for a Ruby that has only the interpreter, or that compiles everything with YJIT."""
        if engine == "interpreter":
            return "ruby --disable-gems"
        if self.machine != "aarch64":
            pytest.skip("the rest of the suite has YJIT for this processor")
        if not _YJIT.exists():
            missing("the library of ci/yjit-ruby")
        folders = "/usr/lib/ruby/3.3.0:/usr/lib/aarch64-linux-gnu/ruby/3.3.0"
        ruby = f"env LD_LIBRARY_PATH=/work/yjit RUBYLIB={folders} ruby --disable-gems --yjit-call-threshold=1"
        assert self.run(f"{ruby} -e 'print RubyVM::YJIT.enabled?'") == "true"
        return ruby

    def end_programs(self):
        self.attempt(f"kill -9 {' '.join(self._programs)}")
        self._programs.clear()

    def rbsample(self, words, user="root"):
        return self.run(f"rbsample {words}", user)

    def until(self, command):
        """The output of a command, once it succeeds."""
        return until(
            lambda: (done := self.attempt(f"sleep 1; {command}")).status == 0 and done, PATIENCE / 2
        ).out

    def _answer(self):
        while not (line := self._qemu.line(PATIENCE)).startswith("@@ "):
            print(line)
        return json.loads(line[3:])


def _as(user, command):
    if user == "root":
        return command
    return f"exec setpriv --reuid={user} --regid={user} --clear-groups sh -c {shlex.quote(command)}"


def _initial_files(root, machine, folder):
    """The kernel unpacks one archive over the other."""
    ours = folder / "files"
    for name, text in _FILES.items():
        (ours / name).parent.mkdir(parents=True, exist_ok=True)
        (ours / name).write_text(text)
    (ours / "usr/local/bin").mkdir(parents=True)
    shutil.copy(ROOT / "dist" / f"rbsample-{machine}", ours / "usr/local/bin/rbsample")
    shutil.copytree(ROOT / "tests/ruby/programs", ours / "work")
    for path in (*Path(__file__).parent.glob("*.rb"), *ROOT.glob("deploy/*.service")):
        shutil.copy(path, ours / "work")
    _build_extension(root, machine, ours / "work")
    if machine == "aarch64" and _YJIT.exists():
        shutil.copytree(_YJIT, ours / "work/yjit")
    (ours / "work").chmod(0o1777)
    ours.chmod(0o755)
    pruned = " ".join(f"-path './{name}' -prune -o" for name in _LEFT_OUT)
    with open(folder / "initrd", "wb") as archive:
        for tree in (root, ours):
            pack = f"find . {pruned} -print0 | {tool('cpio')} --null --quiet --create --format=newc"
            subprocess.run(pack, shell=True, cwd=tree, stdout=archive, check=True)
    return folder / "initrd"


def _build_extension(root, machine, folder):
    gcc = [CACHE / f"compilers/{machine}/bin/{machine}-conda-linux-gnu-gcc", "-O2", "-g", "-shared", "-fPIC"]
    gcc += ["-mbranch-protection=standard"] if machine == "aarch64" else []
    no_tables = ["-fno-omit-frame-pointer", "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"]
    subprocess.run([*gcc, *no_tables, FIXTURES / "frame_pointers.c", "-o", folder / "libfp.so"], check=True)
    subprocess.run([*gcc, Path(__file__).with_name("variables.c"), "-o", folder / "variables.so"], check=True)
    includes = [f"-I{each}" for each in root.glob("usr/include/**/ruby-*")]
    sources = [FIXTURES / "ext.c", "-Dcxx_spin=labs", "-o", folder / "ext.so"]
    linking = [f"-L{folder}", "-lfp", "-Wl,-rpath,/work"]
    subprocess.run([*gcc, "-fomit-frame-pointer", *includes, *sources, *linking], check=True)
