import os
import stat
import subprocess

import pytest

from rbsample.target.files import (
    MAX_SOURCE_LINES,
    MAX_SOURCE_SIZE,
    MAX_SOURCES_SIZE,
    TargetFiles,
    read_sources,
)
from rbsample.target.process import LiveProcess
from tests.support.situations import (
    NOBODY,
    after,
    contained_pid,
    container,
    evaluate,
    park,
    require_root,
    run,
)
from tests.support.tools import tool

STRANGER = 54321


def read(files, path, max_size=1000):
    file = files.open(str(path), max_size)
    if file is None:
        return None
    with file:
        return file.read()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "secret").write_text("outside")
    root = tmp_path / "root"
    (root / "app").mkdir(parents=True)
    (root / "secret").write_text("inside")
    for path in (root, root / "app", root / "secret"):
        path.chmod(0o755)
    return root


@pytest.fixture
def files(root):
    return TargetFiles(str(root), os.geteuid(), os.getegid())


@pytest.mark.parametrize("destination", ["/secret", "../secret", "../../secret", "/../../../secret"])
def test_links_resolve_inside_the_root(root, files, destination):
    (root / "app" / "link").symlink_to(destination)
    assert read(files, "/app/link") == b"inside"


def test_nothing_leads_out_of_the_root(root, files):
    (root / "absolute").symlink_to(root.parent / "secret")
    (root / "up").symlink_to("..")
    assert read(files, "/absolute") is None
    assert read(files, "/up/secret") == read(files, "/app/../../secret") == b"inside"


def test_only_regular_files_are_opened(root, files):
    os.mkfifo(root / "fifo")
    (root / "loop").symlink_to("loop")
    paths = ["/fifo", "/loop", "/app", "/", "", "/absent", "/secret/x", "/a\0b", "/\ud800", "/app/.." * 1000]
    before = os.listdir("/proc/self/fd")
    assert [read(files, path) for path in paths] == [None] * len(paths)
    assert os.listdir("/proc/self/fd") == before


def test_a_device_is_not_opened(root, files):
    require_root()
    os.mknod(root / "zero", stat.S_IFCHR | 0o666, os.makedev(1, 5))
    assert files.open("/zero", 1000) is None


def test_files_and_magic_links_of_proc_are_refused(root):
    files = TargetFiles("/", os.geteuid(), os.getegid())
    assert read(files, root / "secret") == b"inside"
    for process in ("self", os.getpid()):
        assert read(files, f"/proc/{process}/environ") is None
        assert read(files, f"/proc/{process}/root{root}/secret") is None


def test_size_limit(files):
    assert (read(files, "/secret", 6), read(files, "/secret", 5)) == (b"inside", None)


@pytest.mark.parametrize(
    ("owner", "group", "mode", "acl"),
    [
        (0, 0, 0o600, None),
        (0, 0, 0o604, None),
        (NOBODY, 0, 0o400, None),
        (NOBODY, NOBODY, 0o044, None),
        (0, NOBODY, 0o040, None),
        (0, STRANGER, 0o040, None),
        (0, STRANGER, 0o604, None),
        (0, 0, 0o644, f"u:{NOBODY}:-"),
        (0, 0, 0o600, f"u:{NOBODY}:r"),
        (0, 0, 0o600, f"u:{NOBODY}:r,m::w"),
        (0, 0, 0o644, f"g:{STRANGER}:-"),
        (0, NOBODY, 0o600, "u:1:r"),
    ],
)
def test_permissions_agree_with_the_kernel(root, owner, group, mode, acl):
    require_root()
    path = root / "secret"
    os.chown(path, owner, group)
    path.chmod(mode)
    if acl:
        run("setfacl", "-m", acl, path)
    user = [tool("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", f"--groups={STRANGER}"]
    kernel = subprocess.run([*user, "cat", "secret"], cwd=root, capture_output=True).stdout or None
    assert read(TargetFiles(str(root), NOBODY, NOBODY, [STRANGER]), "/secret") == kernel


def test_a_readable_file_in_a_closed_folder_is_refused(root):
    (root / "app" / "key").write_text("key")
    (root / "app" / "key").chmod(0o644)
    files = TargetFiles(str(root), STRANGER, STRANGER)
    assert read(files, "/app/key") == b"key"
    (root / "app").chmod(0o744)
    assert read(files, "/app/key") is None


def test_root_without_capabilities_reads_only_its_own(start, ruby, tmp_path):
    require_root()
    for name, owner in (("own", 0), ("other", STRANGER)):
        (tmp_path / name).write_text(name)
        (tmp_path / name).chmod(0o600)
        os.chown(tmp_path / name, owner, owner)
    program = park(start, tool("setpriv"), "--bounding-set=-all", "--inh-caps=-all", ruby.path, cwd=tmp_path)
    with LiveProcess(program.pid) as process:
        assert (read(process.files, "own"), read(process.files, "other")) == (b"own", None)


def test_rights_follow_a_change_of_user(start, ruby):
    require_root()
    program = park(start, ruby.path)
    with LiveProcess(program.pid) as process:
        assert read(process.files, "/etc/shadow", 1 << 20)
        evaluate(program, f"Process::GID.change_privilege({NOBODY}); Process::UID.change_privilege({NOBODY})")
        assert (process.uid, process.gid) == (NOBODY, NOBODY)
        assert read(process.files, "/etc/shadow", 1 << 20) is None


def test_a_containers_files_outlive_it(start, ruby, tmp_path):
    mount = after('mount -t tmpfs none "$1"; echo private >"$1/a.rb"', tmp_path)
    program = park(start, *container(), *mount, ruby.path)
    with LiveProcess(contained_pid(program)) as process:
        files = process.files
        program.tell("exit!")
        program.process.wait()
        assert process.files is files
    assert not (tmp_path / "a.rb").exists()
    assert read_sources([f"{tmp_path}/a.rb"], files) == {f"{tmp_path}/a.rb": ["private"]}


def test_sources_are_escaped_and_keep_their_line_numbers(root, files):
    (root / "a.rb").write_bytes(b"\xef\xbb\xbf\tx\r\n\x1b[2J\x0c\xe2\x80\xa8\n\n\xe9\n")
    (root / "binary").write_bytes(b"\x7fELF\0")
    assert read_sources(["/a.rb", "/binary", "/absent", "a.rb"], files) == {
        "/a.rb": ["        x", "\\e[2J\\x0c\\u2028", "", "\\xe9"]
    }


def test_sources_are_bounded(root, files):
    largest = "x" * MAX_SOURCE_SIZE
    fillers = [f"/filler{number}" for number in range(MAX_SOURCES_SIZE // MAX_SOURCE_SIZE - 1)]
    texts = {"/huge": largest + "x", "/lines": "\n" * (MAX_SOURCE_LINES + 1)}
    texts |= dict.fromkeys([*fillers, "/over the total"], largest) | {"/small": "x"}
    for path, text in texts.items():
        (root / path[1:]).write_text(text)
    assert list(read_sources(texts, files)) == [*fillers, "/small"]
