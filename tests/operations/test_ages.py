"""A snapshot says for how long each operation has been running."""

import json
import re
import time

import rbsample
from tests.operations.support import APPS, snapshot


def test_seconds_are_those_of_the_apps_own_clock(start, every_stack):
    program = start(*every_stack.command("ruby", "-W0", APPS / "ages.rb"))
    starts = json.loads(program.line())
    before = time.time()
    threads = rbsample.snapshot(program.pid)
    after = time.time()
    seconds = {it.name: it.operation_seconds for it in threads if it.operation}
    assert seconds.keys() == starts.keys()
    assert seconds.pop("bare Rack") is None
    for name, age in seconds.items():
        assert age and before - starts[name] - 0.6 < age < after - starts[name] + 1, name

    document = json.loads(snapshot(program.pid, "--json"))
    operations = {it["name"]: it["operation"] for it in document["threads"]}
    assert operations["bare Rack"]["seconds"] is None
    assert operations["Sidekiq"]["seconds"] > seconds["Sidekiq"]
    assert re.search(r"> job PlainJob a{24}, for [\d.]+ s\n", snapshot(program.pid))
