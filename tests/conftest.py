import signal

import pytest

from rbsample._core import choose_core
from tests.support import rubies, stacks


def pytest_configure():
    """Under nohup or in a background job some signals are ignored, which what we start would inherit."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path_factory):
    """Recordings and derived layouts must not land in the home of whoever runs the tests."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(params=rubies.ALL)
def every_ruby(request):
    return rubies.find_ruby(request.param)


@pytest.fixture
def ruby():
    """One Ruby, for tests in which the version does not matter: the latest at hand."""
    at_hand = [name for name in rubies.CONDA if rubies.prefix_of(name).exists()]
    return rubies.find_ruby(at_hand[-1] if at_hand else rubies.DEBIAN)


@pytest.fixture(params=[stacks.SYSTEM, stacks.LATER])
def every_stack(request):
    return stacks.Stack(request.param)


@pytest.fixture
def later_stack():
    return stacks.Stack(stacks.LATER)


@pytest.fixture(params=["compiled", "python"])
def either_core(request, monkeypatch):
    """Runs a test on the compiled core, and again on the plain Python reader."""
    monkeypatch.setenv("RBSAMPLE_PURE_PYTHON", "1" if request.param == "python" else "0")
    assert bool(choose_core().compiled) == (request.param == "compiled"), "the C extension is not built"
    return request.param


@pytest.fixture
def start():
    """Starts a Program, and ends it after the test."""
    started = []

    def start(*command, **options):
        started.append(rubies.Program(command, **options))
        return started[-1]

    yield start
    for program in started:
        program.end()
