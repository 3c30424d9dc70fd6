import os
import re
import socket
import time

import pytest

from rbsample.errors import UsageError
from rbsample.formats.registry import DEFAULT_FORMAT, FormatOptions
from rbsample.output import pyroscope, upload
from rbsample.output.pyroscope import Pyroscope, SendFailed
from rbsample.output.raw import RawFile
from rbsample.output.rendering import Rendering
from rbsample.output.upload import Uploader
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.frames import Frame
from rbsample.profile.model import Batch, Header, Process, Thread
from rbsample.profile.samples import ACTIVE, Runs
from rbsample.profile.stacks import Stacks
from tests.support.pyroscope import PyroscopeServer

CREDENTIALS = {
    "PYROSCOPE_BASIC_AUTH_USER": "account-7",
    "PYROSCOPE_BASIC_AUTH_PASSWORD": "pa:ss wörd",
    "PYROSCOPE_TENANT_ID": "team-9",
}


@pytest.fixture(autouse=True)
def direct_and_quick(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(upload, "_FIRST_DELAY_SECONDS", 0.05)


def payloads_of(method_names):
    """What would be uploaded for one sample in each of these methods."""
    stacks = Stacks()
    tops = [stacks.intern([Frame(name, "app.rb", 1)]) for name in method_names]
    raw = RawFile(os.devnull)
    raw.add(
        Batch(
            header=Header(time.time_ns(), 1000),
            end_ns=1000 * len(tops),
            frames=stacks.frames,
            parents=stacks.parents[1:],
            leaves=stacks.leaves[1:],
            processes={0: Process(1)},
            threads={0: Thread(0)},
            runs=Runs((1000 * at, 1000, 1, 0, top, ACTIVE, 0) for at, top in enumerate(tops)),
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
    return Uploader(Pyroscope(url, "shop", [], environment or {}), warnings.append), warnings


def test_a_profile_arrives_with_its_service_labels_and_credentials():
    with PyroscopeServer(*CREDENTIALS.values()) as server:
        Pyroscope(f"{server.url}/", "shop.web", ["env=prod", "zone=a=b & c"], CREDENTIALS).send(payload())
        ingested = server.ingested.get_nowait()
    assert (ingested.service, ingested.labels) == ("shop.web", {"env": "prod", "zone": "a=b & c"})
    assert ingested.samples == 1
    assert "Shop#sell" in ingested.text
    assert re.findall(r"(\w+):\[", ingested.text) == ["state"]


@pytest.mark.parametrize(
    "names",
    [[f"m{n}" for n in range(16_001)], [f"{n}{'m' * 4000}" for n in range(1100)]],
    ids=["many", "large"],
)
def test_a_profile_beyond_the_servers_limits_goes_in_parts(names):
    with PyroscopeServer() as server:
        for part in payloads_of(names):
            Pyroscope(server.url, "shop", [], {}).send(part)
    parts = list(server.ingested.queue)
    assert len(parts) == 2
    assert sum(part.samples for part in parts) == len(names)


def test_passing_failures_are_retried_with_growing_pauses_and_in_order():
    with PyroscopeServer(failures=[503, 429, 503, 503]) as server:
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
    with PyroscopeServer(*CREDENTIALS.values(), failures=[status]) as server:
        uploader, warnings = uploader_to(server.url, CREDENTIALS)
        uploader.offer(payload("refused"))
        uploader.offer(payload("accepted"))
        assert "accepted" in server.ingested.get(timeout=100).text
        uploader.close()
    assert (uploader.sent, uploader.dropped, server.requests.qsize()) == (1, 1, 2)
    assert f"HTTP {status}" in warnings[0]
    assert not any(secret in warnings[0] for secret in (*CREDENTIALS.values(), server.authorization))


def test_a_hung_server_costs_the_oldest_profiles_and_blocks_no_one(monkeypatch):
    monkeypatch.setattr(upload, "MAX_QUEUED", 2)
    with PyroscopeServer() as server:
        server.open.clear()
        uploader, warnings = uploader_to(server.url)
        uploader.offer(payload("number0"))
        server.requests.get(timeout=60)
        for n in range(1, 6):
            uploader.offer(payload(f"number{n}"))
        server.open.set()
        for n in (0, 4, 5):
            assert f"number{n}" in server.ingested.get(timeout=100).text
        uploader.close()
    assert (uploader.sent, uploader.dropped) == (3, 3)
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


def test_a_silent_server_times_out(monkeypatch):
    monkeypatch.setattr(pyroscope, "_TIMEOUT_SECONDS", 0.1)
    with PyroscopeServer() as server:
        server.open.clear()
        with pytest.raises(SendFailed, match="timed out") as failure:
            Pyroscope(server.url, "shop", [], {}).send(payload())
    assert failure.value.worth_retrying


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
