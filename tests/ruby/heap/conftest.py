import json

import pytest

from rbsample.cli.main import main


@pytest.fixture
def heap(capfd):
    """`rbsample heap --json`, in this process, since starting Python takes longer than a small census."""

    def heap(*arguments):
        status = main(["heap", "--json", *map(str, arguments)])
        out, err = capfd.readouterr()
        assert status == 0, err
        return json.loads(out)

    return heap
