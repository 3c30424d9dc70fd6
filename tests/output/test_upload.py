import os
import re
import socket
import time

import pytest

from rbsample.errors import UsageError
from rbsample.formats.registry import DEFAULT_FORMAT, FormatOptions
from rbsample.output.pyroscope import Pyroscope, SendFailed
from rbsample.output.raw import RawFile
from rbsample.output.rendering import Rendering
from rbsample.output.upload import MAX_QUEUED, MAX_TRIES, Uploader
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.frames import Frame
from rbsample.profile.model import Batch, Header, Process, Thread
from rbsample.profile.samples import ACTIVE, Runs
from rbsample.profile.stacks import Stacks
from tests.support.pyroscope import BACKEND_DOWN, INVALID, PyroscopeServer

CREDENTIALS = {
    "PYROSCOPE_BASIC_AUTH_USER": "account-7",
    "PYROSCOPE_BASIC_AUTH_PASSWORD": "pa:ss wörd",
    "PYROSCOPE_TENANT_ID": "team-9",
}


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def payloads_of(method_names, tags=()):
    """What would be uploaded for one sample in each of these methods, or stacks of methods."""
    stacks = Stacks()
    tops = [stacks.intern(Frame(name, "app.rb", 1) for name in names.split()) for names in method_names]
    raw = RawFile(os.devnull)
    raw.add(
        Batch(
            header=Header(time.time_ns(), 1000),
            end_ns=1000 * len(tops),
            frames=stacks.frames,
            parents=stacks.parents[1:],
            leaves=stacks.leaves[1:],
            labels=[tags],
            processes={0: Process(1)},
            threads={0: Thread(0)},
            runs=Runs((1000 * at, 1000, 1, 0, top, ACTIVE, 1) for at, top in enumerate(tops)),
        )
    )
    raw.finish()
    payloads = Rendering(DEFAULT_FORMAT, FormatOptions(), Selection()).payloads(raw.descriptor)
    raw.close()
    return payloads


def payload(name="Shop#sell"):
    return payloads_of([name])[0]


def uploader_to(url, environment=None):
    warnings = []
    return Uploader(
        Pyroscope(url, "shop", [], environment or {}), warnings.append, first_delay=0.05
    ), warnings


def test_a_profile_arrives_with_its_service_labels_and_credentials():
    with PyroscopeServer(*CREDENTIALS.values()) as server:
        Pyroscope(f"{server.url}/", "shop.web", ["env=prod", "zone=a=b & c"], CREDENTIALS).send(payload())
        ingested = server.ingested.get_nowait()
    assert (ingested.service, ingested.labels) == ("shop.web", {"env": "prod", "zone": "a=b & c"})
    assert ingested.samples == 1
    assert "Shop#sell" in ingested.text
    assert re.findall(r"(\w+):\[", ingested.text) == ["state"]


def test_queries_and_peers_are_not_uploaded():
    tags = (("operation", "carts#show"), ("query", "SELECT ?"), ("waits_on", "tcp db:5432"), ("plan", "free"))
    with PyroscopeServer() as server:
        Pyroscope(server.url, "shop", [], {}).send(*payloads_of(["Shop#sell"], tags))
    assert re.findall(r"(\w+):\[", server.ingested.get_nowait().text) == ["operation", "plan", "state"]


@pytest.mark.parametrize(
    "names",
    [[f"m{n}" for n in range(16_001)], [f"{n}{'m' * 4000}" for n in range(750)]],
    ids=["many", "beyond the burst"],
)
def test_a_profile_beyond_the_servers_limits_goes_in_parts(names):
    parts = payloads_of(names)
    with PyroscopeServer() as server:
        uploader, warnings = uploader_to(server.url)
        for part in parts:
            uploader.offer(part)
        assert sum(server.ingested.get(timeout=100).samples for _ in parts) == len(names)
        uploader.close()
    assert 1 < len(parts) <= 4
    assert warnings == []


@pytest.mark.parametrize("depth", [1000, 1001, 3000])
def test_a_stack_beyond_the_servers_depth_keeps_both_ends(depth):
    names = [f"m{n}" for n in range(depth)]
    with PyroscopeServer() as server:
        Pyroscope(server.url, "shop", [], {}).send(payload(" ".join(names)))
    expected = names if depth == 1000 else [*names[:499], "(frames cut)", *names[-500:]]
    assert server.ingested.get_nowait().stacks == [expected]


def test_a_profile_that_is_never_accepted_does_not_block_the_next():
    with PyroscopeServer(failures=[429] * MAX_TRIES) as server:
        uploader, warnings = uploader_to(server.url)
        uploader.offer(payload("refused"))
        uploader.offer(payload("accepted"))
        assert "accepted" in server.ingested.get(timeout=100).text
        uploader.close()
    assert (uploader.sent, uploader.dropped) == (1, 1)
    assert f"a profile is dropped after {MAX_TRIES} tries" in warnings


def test_passing_failures_are_retried_with_growing_pauses_and_in_order():
    with PyroscopeServer(failures=[503, 429, BACKEND_DOWN, 408]) as server:
        uploader, warnings = uploader_to(server.url)
        uploader.offer(payload("first"))
        uploader.offer(payload("second"))
        assert "first" in server.ingested.get(timeout=100).text
        assert "second" in server.ingested.get(timeout=100).text
        uploader.close()
    times = list(server.requests.queue)
    assert times[4] - times[3] >= 0.05 * 8 / 2
    assert (uploader.sent, uploader.dropped) == (2, 0)
    assert warnings[-1] == "uploads are getting through again"


@pytest.mark.parametrize("status", [302, 400, 401, 422])
def test_a_refusal_is_dropped_and_counted_and_tells_no_secret(status):
    with PyroscopeServer(*CREDENTIALS.values(), failures=[INVALID if status == 422 else status]) as server:
        uploader, warnings = uploader_to(server.url, CREDENTIALS)
        uploader.offer(payload("refused"))
        uploader.offer(payload("accepted"))
        assert "accepted" in server.ingested.get(timeout=100).text
        uploader.close()
    assert (uploader.sent, uploader.dropped, server.requests.qsize()) == (1, 1, 2)
    assert f"HTTP {status}" in warnings[0]
    assert not any(secret in warnings[0] for secret in (*CREDENTIALS.values(), server.authorization))


def test_a_hung_server_costs_the_oldest_profiles_and_blocks_no_one():
    with PyroscopeServer(failures=[400] * (MAX_QUEUED - 1)) as server:  # refusing is quicker than reading
        server.open.clear()
        uploader, warnings = uploader_to(server.url)
        uploader.offer(payload("hung"))
        server.requests.get(timeout=60)
        for n in range(MAX_QUEUED + 3):
            uploader.offer(payload(f"number{n}"))
        server.open.set()
        for n in (MAX_QUEUED + 1, MAX_QUEUED + 2):
            assert f"number{n}" in server.ingested.get(timeout=100).text
        uploader.close()
    assert server.requests.qsize() == MAX_QUEUED
    assert "queue is full" in warnings[0]


def test_a_dead_server_is_given_up_on_at_the_end():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        uploader, warnings = uploader_to(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        uploader.offer(payload())
        uploader.offer(payload())
        uploader.close()
    assert (uploader.sent, uploader.dropped) == (0, 2)
    assert len(warnings) == 1
    assert "Connection refused; will retry" in warnings[0]


def test_a_passing_failure_at_the_very_end_is_retried_too():
    with PyroscopeServer(failures=[503, 503]) as server:
        uploader, _ = uploader_to(server.url)
        uploader.offer(payload())
        uploader.close()
        assert server.ingested.get(timeout=100).samples == 1


def test_a_silent_server_times_out():
    with PyroscopeServer() as server:
        server.open.clear()
        with pytest.raises(SendFailed, match="timed out") as failure:
            Pyroscope(server.url, "shop", [], {}, timeout=0.1).send(payload())
    assert failure.value.worth_retrying


@pytest.mark.parametrize(
    ("beginning", "reason"),
    [(b"HTTP/1.", "timed out"), (b"HTTP/1.1 503 No\r\nX: ", "503"), (b"HTTP/1.1 503 No\r\n\r\n", "503")],
    ids=["status", "headers", "body"],
)
def test_a_server_that_answers_a_byte_at_a_time_is_cut_off(beginning, reason):
    started = time.monotonic()
    with PyroscopeServer(failures=[beginning]) as server, pytest.raises(SendFailed, match=reason) as failure:
        Pyroscope(server.url, "shop", [], {}, timeout=0.5).send(payload())
    assert failure.value.worth_retrying
    assert time.monotonic() - started < 30  # the shortest of these answers would take 80 s


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"url": "localhost:4040"}, "http:// or https://"),
        ({"url": "http://localhost:port"}, "http:// or https://"),
        ({"url": "http://localhost?key=secret"}, "no query"),
        ({"url": "http://me:secret@localhost"}, "holds credentials"),
        ({"service": "my shop"}, "no service named"),
        ({"labels": ["env"]}, "not KEY=VALUE"),
        ({"labels": ["env=a,b"]}, "comma"),
        ({"labels": ["__name__=x"]}, "no label named"),
        ({"environment": {"PYROSCOPE_BASIC_AUTH_PASSWORD": "secret"}}, "only one of"),
        ({"environment": {"PYROSCOPE_TENANT_ID": "secret\n"}}, "PYROSCOPE_TENANT_ID"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_sent(change, message):
    settings = {"url": "http://localhost", "service": "shop", "labels": [], "environment": {}}
    with pytest.raises(UsageError, match=message) as refusal:
        Pyroscope(**settings | change)
    assert "secret" not in str(refusal.value)
