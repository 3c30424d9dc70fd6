"""The single executable that ci/release leaves in dist/, where there is no Python."""

import os
import re
import shlex
import shutil
import signal
import ssl
import subprocess

import psutil
import pytest

from tests.support.extension import build_extension
from tests.support.pyroscope import PyroscopeServer
from tests.support.recording import SPINNER, samples_in, spinner, until
from tests.support.rubies import DEBIAN, find_ruby
from tests.support.situations import after, require_root, run, without_syscall
from tests.support.terminal import terminal  # noqa: F401
from tests.support.tools import ROOT, missing, tool

EXECUTABLE = ROOT / "dist" / "rbsample"
RUBY = ("/usr/bin/ruby", "--disable-gems")


class Root:
    """A folder to chroot into, with /proc, /dev and the executable."""

    def __init__(self, folder):
        require_root()
        if not EXECUTABLE.exists():
            missing("the executable (run ci/release)")
        self.folder = folder
        for name in ("proc", "dev", "tmp", "out"):
            (folder / name).mkdir()
        shutil.copy(EXECUTABLE, folder)

    def add(self, path):
        copy = self.folder / os.path.relpath(path, "/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)

    def command(self, *words, mounts="true"):
        script = f'cd "$1"; mount --rbind /proc proc; mount --rbind /dev dev; {mounts}'
        chroot = [tool("chroot"), self.folder]
        clean = ["env", "-i", "LANG=C.UTF-8", "TERM=xterm"]
        return list(
            map(str, [tool("unshare"), "--mount", *after(script, self.folder), *clean, *chroot, *words])
        )

    def rbsample(self, *words, variables=(), **options):
        command = self.command("/rbsample", *words, **options)
        at = command.index("-i") + 1
        command[at:at] = variables
        return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """Debian's Ruby, the libraries that it links to, and a C++ extension."""
    root, ruby = Root(tmp_path_factory.mktemp("image")), find_ruby(DEBIAN)
    for path in (ruby.path, *re.findall(r"(/\S+) \(0x", run("ldd", ruby.path))):
        root.add(path)
    build_extension(ruby, root.folder)
    assert not [path for path in root.folder.rglob("*") if "python" in path.name]
    return root


@pytest.fixture
def target(image, start):
    program = start(*image.command(*RUBY, "-e", SPINNER))
    assert program.line() == "ready"
    return program


def test_it_records_a_command_and_leaves_its_environment_alone(image):
    script = "def nap() sleep 0.8 end; nap; print ENV.sort.map { _1.join('=') }.join(' '); exit 3"
    files = ("-f", "/out/nap.html", "--raw-file", "/out/nap.raw")
    done = image.rbsample("record", *files, "--", *RUBY, "-e", script, variables=["LD_LIBRARY_PATH=/theirs"])
    assert (done.returncode, done.stdout) == (3, "LANG=C.UTF-8 LD_LIBRARY_PATH=/theirs TERM=xterm"), (
        done.stderr
    )
    assert samples_in(image.folder / "out/nap.raw", "Object#nap")
    assert "<script" in (image.folder / "out/nap.html").read_text()


def test_native_frames_get_their_lines_and_names_from_a_worker(image):
    command = (*RUBY, "-r", "/ext.so", "-e", "loop { Ext.cxx(10**6) }")
    done = image.rbsample(
        "record", "--native", "-d", 1.5, "--terminate", "-o", "collapsed", "-f", "-", "--", *command
    )
    assert done.returncode == 0, done.stderr
    assert re.search(
        r"Ext\.cxx.*;shapes::Spinner<long>::spin\(long\) \[native\] - \S*cxx\.cc:\d+", done.stdout
    )


def test_it_rotates_until_sigterm(image, target, start):
    words = ("record", "-p", target.pid, "--rotate", 1, "-f", "/out/period.collapsed")
    recorder = start(*image.command("/rbsample", *words), stderr=subprocess.STDOUT)
    until(lambda: list(image.folder.glob("out/period-*")))
    recorder.process.terminate()
    assert recorder.process.wait(60) == 0
    assert re.search(rb"Wrote \d+ periods", recorder.process.stdout.read())
    assert samples_in(min(image.folder.glob("out/period-*")))


def test_as_pid_1_it_passes_signals_on_to_its_command(image, start):
    script = f'trap(:HUP) {{ $stdout.syswrite "HUP\\n" }}; {SPINNER}'
    files = ("-f", "/out/first.collapsed", "--raw-file", "/out/first.raw")
    command = image.command("/rbsample", "record", *files, "--", *RUBY, "-e", script)
    container = start(tool("unshare"), "--pid", "--fork", "--kill-child", "--mount-proc", *command)
    assert container.line() == "ready"
    until(lambda: samples_in(image.folder / "out/first.raw"))
    (first,) = psutil.Process(container.pid).children()
    first.send_signal(signal.SIGHUP)
    assert container.line() == "HUP"
    first.terminate()
    assert container.process.wait(60) == 128 + signal.SIGTERM
    assert container.process.stdout.read() == b""
    assert samples_in(image.folder / "out/first.collapsed")


def test_it_is_one_process_with_its_own_name_and_outlives_its_file(ruby, start, tmp_path):
    copy = Root(tmp_path).folder / "rbsample"
    words = ("record", "-p", spinner(start, ruby).pid, "--rotate", 100, "-f", tmp_path / "out/last.html")
    recorder = start(copy, *words, stderr=subprocess.STDOUT)
    assert "Recording" in recorder.line()
    process = psutil.Process(recorder.pid)
    assert (process.name(), process.cmdline()[1], process.children()) == ("rbsample", "record", [])
    copy.unlink()
    process.terminate()
    assert recorder.process.wait(60) == 0
    (report,) = tmp_path.glob("out/last-*.html")  # which a worker renders
    assert "<script" in report.read_text()


def test_top(image, target, terminal):  # noqa: F811
    terminal.type(f"{shlex.join(image.command('/rbsample', 'top', '-p', target.pid))}; echo status $?")
    terminal.expect("Object#spin")
    terminal.press("q")
    terminal.expect("^status 0")


def test_snapshot(image, target):
    done = image.rbsample("snapshot", "-p", target.pid)
    assert "IO#gets" in done.stdout
    assert done.stderr == ""


def test_it_runs_in_a_read_only_root_that_holds_nothing_else(start, ruby, tmp_path):
    root = Root(tmp_path)
    (tmp_path / "tmp").rmdir()
    mounts = 'mount -o bind,ro . .; cd "$1"; mount --rbind /proc proc'
    mounts += "; mount -t tmpfs none dev; mkdir dev/shm"
    pid = spinner(start, ruby).pid
    done = root.rbsample(
        "record", "--native", "-p", pid, "-d", 0.5, "-o", "collapsed", "-f", "-", mounts=mounts
    )
    assert (done.returncode, "Object#spin" in done.stdout) == (0, True), done.stderr
    assert re.search(r"\bString\b", root.rbsample("heap", "-p", pid, mounts=mounts).stdout)


def test_what_is_meant_for_other_programs_does_not_reach_it(tmp_path):
    root = Root(tmp_path)
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/ld.so.preload").write_text("/out/jemalloc.so\n")
    (tmp_path / "rbsample._pth").write_text("/out\n")
    (tmp_path / "main.py").write_text("print('the wrong one')")
    variables = ["LD_PRELOAD=libz.so.1", "PYTHONHOME=/out", "PYTHONVERBOSE=1", "LC_ALL=xx_YY.latin1"]
    done = root.rbsample("--version", variables=variables)
    assert (done.stdout.endswith("(compiled core)\n"), done.stderr) == (True, "")


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_standard_stream_may_be_closed(closing, ruby, tmp_path):
    words = (
        "record",
        "-f",
        tmp_path / "nap.collapsed",
        "--",
        ruby.path,
        "-e",
        "def nap() sleep 1.5 end; nap",
    )
    run("sh", "-c", f'"$@" {closing}', "sh", Root(tmp_path).folder / "rbsample", *words)
    assert samples_in(tmp_path / "nap.collapsed", "Object#nap")


def test_it_says_what_keeps_it_from_starting(tmp_path):
    root = Root(tmp_path)
    assert "/proc must be mounted" in root.rbsample("--version", mounts="umount -l proc").stderr
    blocked = [*without_syscall("memfd_create", "EPERM", tmp_path), tmp_path / "rbsample"]
    assert (
        "memfd_create, which a sandbox must" in subprocess.run(blocked, capture_output=True, text=True).stderr
    )
    os.truncate(tmp_path / "rbsample", 5_000_000)
    assert "cut short" in root.rbsample("--version").stderr


def test_it_counts_the_heap_with_numpy(image, target):
    done = image.rbsample("heap", "-p", target.pid)
    assert re.search(r"\bString\b", done.stdout), done.stderr


def test_it_uploads_over_tls_and_trusts_the_machines_certificates(image, target):
    key, certificate = image.folder / "key.pem", image.folder / "certificate.pem"
    subject = ("-subj", "/CN=test", "-addext", "subjectAltName=DNS:profiles.test")
    run(
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        *subject,
        "-keyout",
        key,
        "-out",
        certificate,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = PyroscopeServer()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    url = server.url.replace("http://127.0.0.1", "https://profiles.test")
    (image.folder / "etc").mkdir(exist_ok=True)
    (image.folder / "etc/hosts").write_text("127.0.0.1 profiles.test\n")
    words = ("record", "-p", target.pid, "-d", 0.2, "--upload", url, "--service", "shop")
    with server:
        assert "certificate verify failed" in image.rbsample(*words).stderr
        (image.folder / "etc/ssl/certs").mkdir(parents=True)
        certificate.rename(image.folder / "etc/ssl/certs/ca-certificates.crt")
        image.rbsample(*words)
        assert "Object#spin" in server.ingested.get(timeout=60).text
