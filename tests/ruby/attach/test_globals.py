"""Stripped Rubies, and their separate debug files."""

import pytest

from tests.support.parked import read_parked
from tests.support.rubies import find_ruby
from tests.support.situations import Copy, after, build_id_of, contained_pid, container, park, run, symbols_of


def test_stripped(start, every_ruby, tmp_path):
    copy = Copy(every_ruby, tmp_path)
    symbols = symbols_of(copy.library)
    findings = read_parked(park(start, *copy.strip().command).pid)
    assert findings.version == every_ruby.version
    assert "scan" in findings.id_source
    assert ("scan" in findings.vm_source) == (not (2, 5) <= every_ruby.series <= (3, 2))
    assert findings.gc
    if table := symbols.get("ruby_global_symbols") or symbols.get("global_symbols"):
        assert 0 <= findings.id_variable - findings.binary.bias - table[0] < table[1]


def test_without_section_headers(start, ruby, tmp_path):
    copy = Copy(ruby, tmp_path).strip()
    with open(copy.library, "r+b") as file:
        file.seek(40)
        file.write(bytes(8))  # e_shoff
        file.seek(60)
        file.write(bytes(4))  # e_shnum and e_shstrndx
    read_parked(park(start, *copy.command).pid)


@pytest.mark.parametrize("place", ["lib/ruby.debug", "lib/.debug/ruby.debug"])
def test_debug_link(start, ruby, tmp_path, place):
    copy = Copy(ruby, tmp_path).split_debug_file(tmp_path / place)
    findings = read_parked(park(start, *copy.command).pid)
    assert findings.vm_source.endswith(f"debug file {tmp_path / place}")
    assert findings.id_source.endswith(f"debug file {tmp_path / place}")


def test_debug_file_by_build_id_in_a_container(start, tmp_path):
    copy = Copy(find_ruby("2.3.3"), tmp_path)
    build_id = build_id_of(copy.library)
    name = f".build-id/{build_id[:2]}/{build_id[2:]}.debug"
    copy.split_debug_file(tmp_path / "debug" / name)
    run("objcopy", "--remove-section=.gnu_debuglink", copy.library)
    mount = after('mount --bind "$1" /usr/lib/debug', tmp_path / "debug")
    findings = read_parked(contained_pid(park(start, *container(), *mount, *copy.command)))
    assert findings.id_source.endswith(f"debug file /usr/lib/debug/{name}")
