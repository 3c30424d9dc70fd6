from tests.support.host import host

__all__ = ["host"]
