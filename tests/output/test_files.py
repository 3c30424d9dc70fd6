import os
import stat
import threading

import pytest

from rbsample.errors import OutputError
from rbsample.output.files import check_writable, growing, is_stream, make_folder, replacing, same_place
from tests.support.situations import require_root

SOMEONE = 54321


@pytest.fixture
def under_sudo(monkeypatch):
    require_root()
    monkeypatch.setenv("SUDO_UID", str(SOMEONE))
    monkeypatch.setenv("SUDO_GID", str(SOMEONE + 1))


def write(path, data=b"new"):
    with replacing(path) as file:
        file.write(data)


def test_an_output_is_replaced_only_by_a_complete_one(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        file.flush()
        assert path.read_bytes() == b"old"
        raise KeyboardInterrupt
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"old", ["out"])
    write(path)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"new", ["out"])


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "out"
    path.touch(0o600)
    write(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_checking_changes_nothing(tmp_path):
    (tmp_path / "old").write_bytes(b"old")
    check_writable(tmp_path / "old")
    check_writable(tmp_path / "new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old": b"old"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nowhere/out", "No such file"),
        (".", "Is a directory"),
        ("loop", "Too many levels"),
        ("x" * 300, "too long"),
    ],
)
def test_an_unwritable_output_is_found_by_the_check(tmp_path, name, cause):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OutputError, match=cause):
        check_writable(tmp_path / name)


def test_a_growing_file_can_be_read_at_once(tmp_path):
    with growing(tmp_path / "raw") as file:
        file.write(b"so far")
        file.flush()
        assert (tmp_path / "raw").read_bytes() == b"so far"


@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1", "//dev/./fd//1"])
def test_standard_output_is_appended_to_and_stays_open(capfdbinary, name):
    os.write(1, b"before ")
    write(name)
    os.write(1, b" after")
    assert is_stream(name)
    assert capfdbinary.readouterr().out == b"before new after"


def test_a_fifo_is_written_in_place_and_checked_without_a_reader(tmp_path):
    path = tmp_path / "fifo"
    os.mkfifo(path)
    check_writable(path)
    writer = threading.Thread(target=write, args=(path,), daemon=True)
    writer.start()
    assert path.read_bytes() == b"new"
    assert path.is_fifo()


def test_a_full_disk_and_a_closed_pipe_are_explained():
    with pytest.raises(OutputError, match="No space left on device\nFree some space"):
        write("/dev/full")
    reader, writer = os.pipe()
    os.close(reader)
    with pytest.raises(OutputError, match="reading it has closed it"):
        write(f"/dev/fd/{writer}")
    os.close(writer)


def test_a_link_of_our_own_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_bytes() == b"new"
    assert same_place(tmp_path / "link", tmp_path / "real")
    assert not same_place(os.devnull, os.devnull)


def test_another_users_link_is_refused(tmp_path, under_sudo):
    (tmp_path / "link").symlink_to("real")
    os.lchown(tmp_path / "link", SOMEONE + 2, -1)
    with pytest.raises(OutputError, match="another user's symbolic link"):
        write(tmp_path / "link")
    assert not (tmp_path / "real").exists()


def test_under_sudo_what_we_make_belongs_to_the_caller(tmp_path, under_sudo):
    make_folder(tmp_path / "a" / "b")
    write(tmp_path / "a" / "b" / "out")
    with growing(tmp_path / "raw"):
        pass
    owners = [(path.stat().st_uid, path.stat().st_gid) for path in tmp_path.rglob("*")]
    assert owners == [(SOMEONE, SOMEONE + 1)] * 4
    assert tmp_path.stat().st_uid == 0
