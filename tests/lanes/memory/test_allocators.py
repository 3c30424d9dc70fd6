"""The figures of every era of glibc and jemalloc that ci/allocators unpacks, against their own."""

from functools import partial

import pytest

from tests.support.allocators import check_figures, with_glibc_s_figures, with_jemalloc_s_figures
from tests.support.scripts import on_rubies, script
from tests.support.tools import CACHE, missing

pytestmark = on_rubies("3.2.2")  # conda-forge builds it for glibc 2.17


def find(name, file):
    return next((CACHE / "allocators" / name).rglob(file), None) or missing(f"{name} (ci/test --memory)")


def on_glibc(version):
    libraries = find(version, "libc.so.6").parent
    return [next(libraries.glob("ld-linux*.so.?")), "--library-path", libraries]


@pytest.mark.parametrize("version", ["glibc-2.17", "glibc-2.28", "glibc-2.34", "glibc-2.39", "sid"])
def test_glibc(start, every_ruby, heap, tmp_path, version):
    run = partial(script, start, every_ruby, prefix=on_glibc(version))
    program, figures = with_glibc_s_figures(tmp_path, run)
    assert f"/allocators/{version}/" in open(f"/proc/{program.pid}/maps").read()  # noqa: SIM115
    census = heap("-p", program.pid)
    check_figures(census["malloc"], "glibc", figures)
    assert census["notes"] == []
    assert census["division"]["unexplained"] < 0.01 * census["resident_bytes"]


@pytest.mark.parametrize("version", ["jemalloc-5.2", "sid"])
def test_jemalloc(start, every_ruby, heap, version):
    prefix = [*on_glibc("sid"), "--preload", find(version, "libjemalloc.so.2")]
    program, figures = with_jemalloc_s_figures(partial(script, start, every_ruby, prefix=prefix))
    check_figures(heap("-p", program.pid)["malloc"], "jemalloc", figures)
