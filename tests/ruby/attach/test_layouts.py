"""Versions that rbsample has never seen, and layouts that are wrong."""

import re
import shutil
from contextlib import suppress

import pytest

from rbsample.errors import AttachError
from rbsample.ruby.attach.discovery import LayoutRefused, attach
from rbsample.target.process import LiveProcess
from rubystructs.catalog import known_series, nearest_layout
from tests.support.parked import read_parked
from tests.support.rubies import find_ruby
from tests.support.situations import Copy, park, run
from tests.support.tools import ROOT, rbsample


def test_a_new_patch_release(start, every_ruby, tmp_path):
    version = "{}.{}.9".format(*every_ruby.series)
    copy = Copy(every_ruby, tmp_path).strip().claim_version(version)
    findings = read_parked(park(start, *copy.command).pid)
    assert (findings.version, findings.layout.series) == (version, every_ruby.series)


def test_a_new_series_that_the_nearest_layout_fits(start, tmp_path):
    copy = Copy(find_ruby("3.4.8"), tmp_path).strip().claim_version("3.5.0")
    findings = read_parked(park(start, *copy.command).pid)
    assert (findings.version, findings.layout.series) == ("3.5.0", (3, 4))
    assert "nearest" in findings.layout_source


def test_a_new_series_that_no_layout_fits(start, tmp_path):
    copy = Copy(find_ruby("3.1.2"), tmp_path).strip().claim_version("4.9.0")
    done = rbsample("snapshot", "-p", park(start, *copy.command).pid)
    assert (done.returncode, done.stdout) == (1, "")
    assert "can't be read as Ruby 4.9.0" in done.stderr
    assert "debug info" in done.stderr


def test_an_unknown_series_with_dwarf(start, tmp_path):
    """2.3.3 is the one test Ruby that has DWARF, and 2.2 has no layout."""
    copy = Copy(find_ruby("2.3.3"), tmp_path).claim_version("2.2.9")
    pid = park(start, *copy.split_debug_file(tmp_path / "lib" / "ruby.debug").command).pid
    first = rbsample("snapshot", "-p", pid)
    assert "Deriving" in first.stderr
    assert "Kernel#sleep [c function]" in first.stdout
    (tmp_path / "lib" / "ruby.debug").unlink()
    assert "cached" in read_parked(pid).layout_source


def with_other_layout(folder, layout):
    """Options for running an rbsample that was shipped with `layout`."""
    shutil.copytree(ROOT / "rubystructs", folder / "rubystructs")
    (folder / "rubystructs" / "layouts" / f"{layout.name}.json").write_text(layout.to_json())
    return {"cwd": folder}


def test_a_custom_build_with_dwarf(start, tmp_path):
    """The shipped layout is altered instead of the build, which comes to the same."""
    copy = Copy(find_ruby("2.3.3"), tmp_path)
    run("objcopy", "--compress-debug-sections", copy.library)
    table = nearest_layout((2, 3))
    other = table.moved({name: table.offset(name) + 8 for name in table.fields if name.startswith("body.")})
    done = rbsample("snapshot", "-p", park(start, *copy.command).pid, **with_other_layout(tmp_path, other))
    assert "Deriving" in done.stderr
    assert re.search(r"Shop#wait - .*parked.rb:10\n", done.stdout)


def test_a_derived_layout_that_lacks_a_field_is_refused_by_its_name(start, tmp_path):
    """A 2.3 that claims to follow 2.7 lacks fields that 2.7 has, as if they had been renamed."""
    copy = Copy(find_ruby("2.3.3"), tmp_path).claim_version("2.9.0")
    done = rbsample("snapshot", "-p", park(start, *copy.command).pid)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search(r"this check failed: the DWARF has .*thread\.context", done.stderr)


def test_a_ruby_is_not_read_with_the_layout_of_a_snapshot_that_it_does_not_match(start, tmp_path):
    copy = Copy(find_ruby("4.0.6"), tmp_path).strip().claim_version("4.1.0")
    done = rbsample("inspect", "-p", park(start, *copy.command).pid)
    assert done.returncode == 1
    assert "4.1 (built in, from a development snapshot): refused" in done.stdout
    assert "install this Ruby's debug info" in done.stderr


def test_useless_dwarf_is_read_once(start, tmp_path):
    """The only DWARF in this Ruby is that of its JIT."""
    copy = Copy(find_ruby("3.4.8"), tmp_path).claim_version("3.5.0")
    progress = []
    with LiveProcess(park(start, *copy.command).pid) as process:
        sources = [attach(process, progress=progress.append).findings.layout_source for _ in range(2)]
    assert all("nearest" in source for source in sources)
    assert [line.split()[0] for line in progress] == ["Deriving", "No"]


def test_a_forced_version_gives_the_truth_or_a_refusal(start, every_ruby, tmp_path):
    pids = [
        park(start, *command).pid
        for command in ([every_ruby.path], Copy(every_ruby, tmp_path).strip().command)
    ]
    for pid in pids:
        accepted = []
        for series in known_series():
            with suppress(LayoutRefused):
                read_parked(pid, "{}.{}.0".format(*series))
                accepted.append(series)
        assert accepted == [every_ruby.series]


def test_a_forced_version_does_not_make_a_ruby(start):
    program = start("sh", "-c", "echo ready; read line")
    program.line()
    with pytest.raises(AttachError, match="is not a Ruby"):
        read_parked(program.pid, "3.4.8")
