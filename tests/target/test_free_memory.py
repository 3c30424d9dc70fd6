"""On copies of what /proc and the cgroups show, since real limits would change the machine."""

import os

import pytest

from rbsample.target.proc import limits

MB = 10**6
TARGET = 7
FILES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
    2: ("memory.max", "memory.current", "inactive_file"),
}


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def process(request, tmp_path, monkeypatch):
    """Makes a process in `cgroup`, which has `root` mounted and sees so many MB free in each of `groups`."""
    monkeypatch.setattr(limits, "_PROC", tmp_path)
    version = request.param
    limit, usage, cache = FILES[version]
    unified = "31 25 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n" if version == 1 else ""
    kind = "cgroup cgroup rw,memory" if version == 1 else "cgroup2 cgroup2 rw"

    def process(pid, cgroup, root, groups):
        folder = tmp_path / str(pid)
        folder.mkdir()
        (folder / "cgroup").write_text(f"4:memory:{cgroup}\n0::/\n" if version == 1 else f"0::{cgroup}\n")
        (folder / "mountinfo").write_text(f"{unified}32 25 0:28 {root} /cgroup ro shared:9 - {kind}\n")
        for name, free in groups.items():
            group = folder / "root/cgroup" / name
            group.mkdir(parents=True, exist_ok=True)
            (group / limit).write_text("max\n" if free is None else f"{(free + 30) * MB}\n")
            (group / usage).write_text(f"{40 * MB}\n")
            (group / "memory.stat").write_text(f"anon 1\n{cache} {10 * MB}\n")
        return folder / "root/cgroup" / limit

    return process


def test_an_ephemeral_container_stays_within_what_the_target_has_left(process):
    process("self", "/", "/", {".": None})
    process(TARGET, "/../app", "/../app", {".": 12})
    assert limits.free_memory(TARGET) == 12 * MB
    assert limits.free_memory(None) > 12 * MB


def test_the_target_s_limit_is_the_lowest_above_it(process):
    process("self", "/pod/debug", "/", {"pod": 25, "pod/debug": 1, "pod/app": 70})
    process(TARGET, "/pod/app", "/pod/app", {".": 70})
    process(TARGET + 1, "/free", "/free", {".": None})
    assert (limits.memory_limit(TARGET), limits.memory_limit(TARGET + 1)) == (55 * MB, None)


def test_containers_without_a_cgroup_namespace(process):
    process("self", "/pod/debug", "/pod/debug", {".": 20})
    process(TARGET, "/pod/app", "/pod/app", {".": 12})
    assert (limits.free_memory(TARGET), limits.free_memory(None)) == (12 * MB, 20 * MB)


def test_where_all_cgroups_are_in_view_only_those_that_we_are_in_count(process):
    process("self", "/pod/debug", "/", {"pod": 25, "pod/debug": None, "pod/app": 12})
    process(TARGET, "/pod/app", "/pod/app", {".": 12})
    assert limits.free_memory(TARGET) == 25 * MB


def test_a_limit_that_is_a_pipe_is_not_read(process):
    process("self", "/", "/", {".": 20})
    limit = process(TARGET, "/../app", "/../app", {".": 12})
    limit.unlink()
    os.mkfifo(limit)
    assert limits.free_memory(TARGET) == 20 * MB
