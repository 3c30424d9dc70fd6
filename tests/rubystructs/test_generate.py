import io
import random
import re
import subprocess
import sys

import pytest
from elftools.elf.elffile import ELFFile

from rubystructs.catalog import FOLDER, known_series, nearest_layout, series_of
from rubystructs.derive import NoLayout, derive_layout
from rubystructs.dwarf import read_declarations
from rubystructs.layout import Layout
from tests.support.rubies import find_ruby
from tests.support.situations import library_of, run
from tests.support.tools import ROOT


def generate(elf, folder, series="2.3", *flags):
    command = [sys.executable, "-m", "rubystructs.generate", series, elf, "--folder", folder, *flags]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)


def test_a_real_build_gives_the_shipped_layout(tmp_path):
    assert generate(library_of(find_ruby("2.3.3")), tmp_path).returncode == 0
    derived, shipped = Layout.from_json((tmp_path / "2.3.json").read_text()), nearest_layout((2, 3))
    assert (derived.fields, derived.sizes) == (shipped.fields, shipped.sizes)
    assert derived.constants == shipped.constants


def test_a_field_that_the_last_series_had_is_not_dropped_unasked(tmp_path):
    """A 2.3 that is said to follow 2.7 has lost fields."""
    elf = library_of(find_ruby("2.3.3"))
    refused = generate(elf, tmp_path, "2.9")
    lost = re.search(r"it lacks (.*?)\. Add", refused.stderr)[1].split(", ")
    assert "thread.context" in lost
    assert (refused.returncode, list(tmp_path.iterdir())) == (1, [])
    assert generate(elf, tmp_path, "2.9", "--without", *lost).returncode == 0
    assert not Layout.from_json((tmp_path / "2.9.json").read_text()).has("thread.context")


def test_a_file_that_describes_no_ruby(tmp_path):
    for elf, reason in (
        (__file__, "can't be read"),
        ("/bin/sh", "no DWARF"),
        (tmp_path / "absent", "No such"),
    ):
        done = generate(elf, tmp_path)
        assert done.returncode == 1
        assert reason in done.stderr
    assert not list(tmp_path.iterdir())


def test_damaged_dwarf_is_only_no_layout(tmp_path):
    source = "typedef struct rb_vm_struct { long self; enum { A, B } kind : 2; } vm; vm *current;"
    (tmp_path / "vm.c").write_text(source)
    run("gcc", "-g", "-shared", "-o", tmp_path / "vm.so", tmp_path / "vm.c")
    intact = (tmp_path / "vm.so").read_bytes()
    sections = [s for s in ELFFile(io.BytesIO(intact)).iter_sections() if s.name.startswith(".debug")]
    reasons = set()
    for seed in range(100):
        chance, data = random.Random(seed), bytearray(intact)
        for section in chance.choices(sections, k=3):
            data[section["sh_offset"] + chance.randrange(section["sh_size"])] = chance.randrange(256)
        with pytest.raises(NoLayout) as refusal:
            derive_layout(read_declarations(io.BytesIO(data)), (3, 4))
        reasons.add(str(refusal.value).split()[2])
    assert reasons == {"does", "can't"}


@pytest.mark.parametrize("series", known_series(), ids=str)
def test_shipped_files_are_as_the_generator_writes_them(series):
    layout = nearest_layout(series)
    assert layout.series == series
    assert layout.to_json() == (FOLDER / f"{layout.name}.json").read_text()


@pytest.mark.parametrize(
    ("version", "layout"),
    [("3.4.99", "3.4"), ("3.5.0-preview1", "3.4"), ("3.0", "3.0"), ("1.9.3", "2.3"), ("2.10.0", "2.7")],
)
def test_the_nearest_layout(version, layout):
    assert nearest_layout(series_of(version)).name == layout
