import ctypes
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support.extension import build_extension

_CAPABILITY_VERSION = 0x20080522
_SYS_ADMIN, _SYS_NICE, _PERFMON = 21, 23, 38


@pytest.fixture(scope="session")
def extension():
    """Gives the command that runs a Ruby with the test extension loaded. Any user may read the files."""
    root = Path(tempfile.mkdtemp(prefix="rbsample-"))
    root.chmod(0o755)
    built = {}

    def command(ruby):
        if ruby.name not in built:
            (root / ruby.name).mkdir()
            built[ruby.name] = [ruby.path, *build_extension(ruby, root / ruby.name)]
        return built[ruby.name]

    yield command
    shutil.rmtree(root)


def _paranoia():
    setting = Path("/proc/sys/kernel/perf_event_paranoid")
    if not setting.exists():
        pytest.skip("this kernel has no perf events")
    return int(setting.read_text())


@pytest.fixture
def privileged():
    if _paranoia() > 1 and os.geteuid() != 0:
        pytest.skip("needs the right to sample the kernel")


@pytest.fixture
def unprivileged():
    """This thread, and those that it starts, may neither sample the kernel nor raise their priority."""
    if _paranoia() != 2:
        pytest.skip("needs a system on which a user may sample programs, but not the kernel")
    libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    before = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable: the low words, then the high
    assert libc.capget(header, before) == 0
    reduced = (ctypes.c_uint32 * 6)(*before)
    for capability in (_SYS_ADMIN, _SYS_NICE, _PERFMON):
        reduced[capability // 32 * 3] &= ~(1 << capability % 32)
    assert libc.capset(header, reduced) == 0
    yield
    assert libc.capset(header, before) == 0


@pytest.fixture(params=["privileged", "unprivileged"])
def either_way(request):
    request.getfixturevalue(request.param)
    return request.param
