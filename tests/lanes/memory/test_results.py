"""The result of a real query is charged to its object."""

import pytest

from tests.operations.conftest import postgres  # noqa: F401
from tests.support.scripts import on_rubies, script


@on_rubies("debian")
def test_postgres(start, every_ruby, heap, postgres):  # noqa: F811
    source = f"""
    %w[rubygems objspace pg].each {{ |name| require name }}
    connection = PG.connect(host: "127.0.0.1", port: {postgres.port}, user: "test", dbname: "postgres")
    RESULTS = Array.new(20) {{ connection.exec("select repeat('x', 500) from generate_series(1, 2000)") }}
    ready RESULTS.sum {{ |result| ObjectSpace.memsize_of(result) }}
    """
    program = script(start, every_ruby, source)
    (path,) = heap("-p", program.pid, "--retainers", "PG::Result")["paths"]
    assert program.said > 20e6  # libpq's own figure
    assert path["bytes"] == pytest.approx(program.said, 0.03)
