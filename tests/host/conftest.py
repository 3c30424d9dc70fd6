from tests.support.host import host
from tests.support.terminal import terminal

__all__ = ["host", "terminal"]
