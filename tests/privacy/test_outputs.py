"""Markers planted wherever secrets live, and searched for in everything that rbsample gives out."""

import base64
import gzip
import json
import os
import re
import stat
import subprocess
import zlib

import pytest

import rbsample as api
from rbsample.formats.registry import FORMATS
from rbsample.profile.io.loading import load
from tests.operations.support import REQUEST_ID, debian
from tests.support.pyroscope import PyroscopeServer
from tests.support.terminal import terminal  # noqa: F401
from tests.support.tools import RBSAMPLE, rbsample

CARD, TOKEN = "4111111111111111", "550e8400-e29b-41d4-a716-446655440000"
MARKERS = re.compile(f"planted|{CARD}|{TOKEN}".encode(), re.IGNORECASE)
ARGUMENTS = ["--password=planted-flag", "postgres://jo:planted-url@db/shop", "-t", "planted-value"]
PATHS = [f"/reset/{TOKEN}", "/reset/plantedletters", "/users/planted@example.com", f"/cards/{CARD}"]
PATHS += ["/users/planted-login/keys", "/checkout"]

# What its users send comes on its input, since a word of the source is no secret.
APP = """\
require "json"
require "sqlite3"
class Shop
  ROUTES = %w[reset users cards keys checkout]

  def call(env)
    card_number, note = env["card"], "run --password #{env["value"]}"
    db.execute(%(SELECT slow(), lower("#{env["value"]}"), '#{card_number}' AS [it's] -- #{note}))
    pay(password: "planted_in_source") { sleep 0.03 }
  end

  def db
    @db ||= SQLite3::Database.new(":memory:").tap { |it| it.create_function("slow", 0) { sleep 0.03 } }
  end

  def pay(password:) = yield
end
requests = JSON.parse($stdin.gets)
requests.each { |env| env["PATH_INFO"].split("/").each(&:to_sym) }
$stdout.sync = true
puts "ready"
requests.each { |env| Thread.new(Shop.new) { |shop| loop { shop.call(env) } } }
$stdin.read
"""


@pytest.fixture
def shop(start, tmp_path):
    (tmp_path / "shop.rb").write_text(APP)
    program = start(debian("ruby"), "shop.rb", *ARGUMENTS, cwd=tmp_path)
    env = {"REQUEST_METHOD": "GET", "card": CARD, "value": "planted-sql"}
    ids = ["planted-id"] * (len(PATHS) - 1) + [REQUEST_ID]
    requests = [
        env | {"PATH_INFO": path, "HTTP_X_REQUEST_ID": it} for path, it in zip(PATHS, ids, strict=True)
    ]
    program.tell(json.dumps(requests))
    program.line()
    return program


def run(*args, **options):
    done = rbsample(*args, text=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def contents(path):
    data = path.read_bytes()
    if path.suffix == ".raw":
        return zlib.decompressobj(wbits=31).decompress(data[data.index(b"\x1f\x8b") :])
    if packed := re.search(rb'octet-stream">([^<]*)', data):  # the profile within the HTML
        return data.replace(packed[1], zlib.decompress(base64.b64decode(packed[1])))
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_no_marker_reaches_any_output(shop, tmp_path, terminal):  # noqa: F811
    raw, svg = tmp_path / "shop.raw", tmp_path / "shop.svg"
    outputs = {"record": run("record", "-p", shop.pid, "-d", 0.6, "--raw-file", raw, "-f", svg)}
    outputs |= {"raw": contents(raw), "svg": contents(svg)}
    recording = api.load(raw)
    for name in FORMATS:
        recording.write(tmp_path / "out", name, "wall")
        outputs[name] = contents(tmp_path / "out")
    outputs["snapshot"] = run("snapshot", "-p", shop.pid, "--json")
    with PyroscopeServer() as server:
        run(
            "record", "-p", shop.pid, "-d", 0.3, "--mode", "wall", "--upload", server.url, "--service", "shop"
        )
    outputs["upload"] = repr(list(server.ingested.queue)).encode()
    with api.attach(shop.pid, duration=0.2) as sampler:
        outputs["API"] = repr([list(sampler.samples("wall")), api.snapshot(shop.pid)]).encode()
    terminal.resize(160, 40)
    terminal.run("top", "-p", shop.pid)
    outputs["top"] = terminal.expect("Shop#").encode()
    terminal.press("e")
    outputs["top"] += terminal.expect("GET /checkout").encode()

    assert {name: MARKERS.findall(data) for name, data in outputs.items() if MARKERS.search(data)} == {}
    for name in ("raw", "svg", "snapshot", "top"):
        assert b"ruby shop.rb --password=" in outputs[name], name
    for name in ("raw", "markdown", "html", "snapshot", "upload", "API", "top"):
        assert b"GET /users/:id/keys" in outputs[name], name
    for name in ("markdown", "html"):
        assert b"(masked)" in outputs[name], name
    assert f"GET /checkout {REQUEST_ID}".encode() in outputs["raw"]
    assert b"SELECT slow(), lower(?), ? AS [it's]" in outputs["raw"]
    assert b"GET /checkout" in run("report", "-i", raw, "-f", "operations", "--operation", REQUEST_ID)
    for name in ("markdown", "html"):
        run("report", "-i", raw, "-f", name, "-o", tmp_path / "out", "--mode", "wall", "--no-source")
        assert b"pay(password" in outputs[name]
        assert b"pay(password" not in contents(tmp_path / "out")


def test_show_secrets_keeps_them_in_private_files(shop, tmp_path):
    raw, page, text = tmp_path / "shop.raw", tmp_path / "shop.md", tmp_path / "snapshot.txt"
    for path in (raw, page, text):
        path.touch(0o644)
    run("record", "-p", shop.pid, "-d", 0.3, "--raw-file", raw, "-f", page, "--show-secrets", "--no-source")
    profile = load([raw])
    assert {it.detail.split()[1] for it in profile.operations.values()} == set(PATHS)
    assert not any(MARKERS.search(it.name.encode()) for it in profile.operations.values())
    assert " ".join(ARGUMENTS) in page.read_text()
    assert "pay(password" not in page.read_text()
    with text.open("w") as out:
        subprocess.run([*RBSAMPLE, "snapshot", "-p", str(shop.pid), "--show-secrets"], stdout=out, check=True)
    assert all(each in text.read_text() for each in (*ARGUMENTS, *PATHS))
    with api.attach(shop.pid, duration=0.1, show_secrets=True) as sampler:
        sampler.record().write(tmp_path / "api.svg", mode="wall")
    assert ARGUMENTS[0] in (tmp_path / "api.svg").read_text()
    assert [mode(path) for path in (raw, page, text, tmp_path / "api.svg")] == [0o600] * 4


@pytest.mark.parametrize("cache", ["new", "old", "unusable"])
def test_a_recording_that_the_user_did_not_name_is_private(shop, tmp_path, cache):
    (tmp_path / "old" / "rbsample").mkdir(0o755, parents=True)
    (tmp_path / "unusable").touch()
    env = os.environ | {"XDG_CACHE_HOME": str(tmp_path / cache), "TMPDIR": str(tmp_path)}
    run("record", "-p", shop.pid, "-d", 0.1, "-f", tmp_path / "shop.svg", env=env, umask=0o022)
    (raw,) = tmp_path.rglob("*.raw")
    assert (mode(raw), mode(tmp_path / "shop.svg")) == (0o600, 0o644)
    assert raw.parent == tmp_path if cache == "unusable" else mode(raw.parent) == 0o700
