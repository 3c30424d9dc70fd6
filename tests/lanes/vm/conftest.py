import pytest

from tests.lanes.vm.guest import Guest

# Each has a worker of its own, which runs its tests in order.
KERNELS = [
    pytest.param((machine, flavour), id=flavour, marks=pytest.mark.xdist_group(flavour))
    for machine, flavour in [("aarch64", "cloud-arm64"), ("aarch64", "arm64-16k"), ("x86_64", "cloud-amd64")]
]


@pytest.fixture(scope="session", params=KERNELS)
def booted(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    guest = Guest(*request.param, folder)
    (folder / "initrd").unlink()
    yield guest
    guest.close()


@pytest.fixture
def guest(booted):
    """With the settings of a stock Debian, and no Ruby of an earlier test."""
    booted.run("sysctl kernel.perf_event_paranoid=3 kernel.yama.ptrace_scope=0")
    yield booted
    booted.end_programs()
