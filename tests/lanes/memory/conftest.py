from tests.ruby.heap.conftest import heap  # noqa: F401
