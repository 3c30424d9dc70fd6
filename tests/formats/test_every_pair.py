"""Whichever format a profile comes in and goes out in, each method keeps its share."""

import base64
import gzip
import json
import random
import re
import zlib
from collections import Counter

import pytest

from rbsample.cli.main import main
from rbsample.formats.registry import FORMATS
from rbsample.profile.frames import Frame
from rbsample.profile.io.protobuf import Message
from tests.support import readers
from tests.support.profiles import PERIOD_NS, add, new_profile, render, save

METHODS = ["m0", "m1", "m2", "m3"]
SEEDS = range(4)


def invent(seed):
    """Samples of `main` calling one method: its number, and a weight. Weights are very uneven."""
    chance = random.Random(seed)
    scales = [chance.choice([2, 30, 400]) for _ in METHODS]
    methods = [*range(len(METHODS)), *chance.choices(range(len(METHODS)), k=chance.randrange(12))]
    return [(method, chance.randint(1, scales[method])) for method in methods]


def as_profile(samples, period_ns=PERIOD_NS):
    profile = new_profile()
    for method, weight in samples:
        frames = [Frame(name, "/app/a.rb", 1) for name in ("main", METHODS[method])]
        add(profile, frames, weight)
    profile.header = profile.header._replace(period_ns=period_ns)
    return profile


# Each writer gives the contents of the files to read.


def raw(samples, folder):
    return [save(folder / "made.raw", as_profile(samples)).read_bytes()]


def raw_at_two_rates(samples, folder):
    fast = as_profile(samples[2:], PERIOD_NS // 10)
    for index in range(len(fast.runs)):
        fast.runs.samples[index] *= 10
    return [*raw(samples[:2], folder), save(folder / "made.raw", fast).read_bytes()]


def collapsed(scale):
    def write(samples, _):
        return ["".join(f"main;{METHODS[method]} {weight * scale}\n" for method, weight in samples).encode()]

    return write


def pprof_with_counts_of_its_own(samples, _):
    profile = as_profile(samples)
    for index in range(len(profile.runs)):
        profile.runs.samples[index] = 1
    return [render(profile, "pprof")]


def speedscope_file(profile):
    frames = [{"name": name, "file": "/app/a.rb"} for name in (*METHODS, "main")]
    return [json.dumps({"shared": {"frames": frames}, "profiles": [profile]}).encode()]


def speedscope(unit, scale):
    def write(samples, _):
        stacks = [[len(METHODS), method] for method, _ in samples]
        weights = [weight * scale for _, weight in samples]
        return speedscope_file({"type": "sampled", "unit": unit, "samples": stacks, "weights": weights})

    return write


def speedscope_events(samples, _):
    events, at = [("O", len(METHODS), 0)], 0
    for method, weight in samples:
        events += [("O", method, at), ("C", method, at := at + weight / 8)]
    events = [{"type": kind, "frame": n, "at": at} for kind, n, at in [*events, ("C", len(METHODS), at)]]
    return speedscope_file({"type": "evented", "unit": "milliseconds", "startValue": 0, "events": events})


def rbspy(samples, _):
    def line(method):
        trace = [{"name": name, "relative_path": "a.rb", "lineno": 1} for name in (METHODS[method], "main")]
        return json.dumps({"trace": trace, "pid": 1}, separators=(",", ":")) + "\n"

    return [("rbspy01\n" + "".join(line(method) * weight for method, weight in samples)).encode()]


def stackprof(mode):
    def write(samples, _):
        frames = {n: {"name": name, "file": "/app/a.rb"} for n, name in enumerate((*METHODS, "main"))}
        stacks = [each for method, weight in samples for each in (2, len(METHODS), method, weight)]
        return [json.dumps({"mode": mode, "interval": 1000, "frames": frames, "raw": stacks}).encode()]

    return write


def vernier(kind):
    def write(samples, _):
        stacks, weights = [method + 1 for method, _ in samples], [weight for _, weight in samples]
        times, each = [sum(weights[:n]) / 2 for n in range(len(samples))], list(range(5))
        thread = {
            "samples": {"stack": stacks, "weight": weights, "time": times, "weightType": kind},
            "stackTable": {"prefix": [None, 0, 0, 0, 0], "frame": each, "category": [0] * 5},
            "frameTable": {"func": each, "line": [1] * 5},
            "funcTable": {"name": each, "fileName": [5] * 5, "lineNumber": [1] * 5},
            "stringArray": ["main", *METHODS, "/app/a.rb"],
        }
        meta = {"product": "Ruby/Vernier", "categories": [{"name": "Ruby"}]}
        return [json.dumps({"meta": meta, "threads": [thread]}).encode()]

    return write


INPUTS = {
    "raw": raw,
    "raw at two rates": raw_at_two_rates,
    "collapsed": collapsed(1),
    "collapsed fractions": collapsed(0.125),
    "collapsed nanoseconds": collapsed(10**9),
    "pprof": lambda samples, _: [render(as_profile(samples), "pprof")],
    "pprof with counts of its own": pprof_with_counts_of_its_own,
    "speedscope milliseconds": speedscope("milliseconds", 1),
    "speedscope microseconds": speedscope("microseconds", 3),
    "speedscope seconds": speedscope("seconds", 0.0137),
    "speedscope bytes": speedscope("bytes", 40),
    "speedscope events": speedscope_events,
    "rbspy": rbspy,
    "stackprof": stackprof("wall"),
    "stackprof objects": stackprof("object"),
    "vernier": vernier("samples"),
    "vernier bytes": vernier("bytes"),
}

# Each reader gives names with the weights that the format's viewer shows first.


def matches(pattern):
    return lambda data: [
        (it["name"], float(it["weight"])) for it in re.finditer(pattern, data.decode(), re.M)
    ]


def from_flamegraph(data):
    return [(name, float(re.search(r"([\d.]+)%", rest[-1])[1])) for name, *rest in readers.svg_tooltips(data)]


def from_html(data):
    packed = max(re.findall(rb">([\w+/=]+)</script>", data), key=len)
    text, _, planes = zlib.decompress(base64.b64decode(packed)).partition(b"\n")
    tables, columns = json.loads(text), {}
    for table, name, length in tables["columns"]:
        columns[table, name] = [
            int.from_bytes(planes[n : 4 * length : length], "little") for n in range(length)
        ]
        planes = planes[4 * length :]
    frames = [columns["stacks", "frame"][stack] for stack in columns["runs", "stack"]]
    names = [tables["methods"][tables["frames"][frame][0]]["name"] for frame in frames]
    return zip(names, columns["runs", "duration"], strict=True)


def from_pprof(data):
    profile = Message(gzip.decompress(data))
    strings = profile.blobs(6)
    functions = {each.number(1): strings[each.number(2)].decode() for each in profile.messages(5)}
    places = {
        each.number(1): functions[next(iter(each.messages(4))).number(1)] for each in profile.messages(4)
    }
    return [(places[each.numbers(1)[0]], each.numbers(2)[-1]) for each in profile.messages(2)]


def from_speedscope(data):
    document = json.loads(data)
    for thread in document["profiles"]:
        for stack, weight in zip(thread["samples"], thread["weights"], strict=True):
            yield document["shared"]["frames"][stack[-1]]["name"], weight


def from_firefox(data):
    document = json.loads(data)
    shared = document["shared"]
    for thread in document["threads"]:
        for stack, weight in zip(thread["samples"]["stack"], thread["samples"]["weight"], strict=True):
            function = shared["frameTable"]["func"][shared["stackTable"]["frame"][stack]]
            yield shared["stringArray"][shared["funcTable"]["name"][function]], weight


def from_chrome(data):
    return [(each["name"], each["dur"]) for each in json.loads(data)["traceEvents"] if each["ph"] == "X"]


def from_callgrind(data):
    text = data.decode()
    names = dict(re.findall(r"^c?fn=(\(\d+\)) (.*)", text, re.M))
    return [(names[key], int(cost)) for key, cost in re.findall(r"^fn=(\(\d+\)).*\n\d+ (\d+)", text, re.M)]


OUTPUTS = {
    "flamegraph": from_flamegraph,
    "html": from_html,
    "summary": matches(r"^ *(?P<weight>[\d.]+) +[\d.]+ +(?P<name>m\d)"),
    "summary-by-line": matches(r"^ *(?P<weight>[\d.]+) +[\d.]+ +(?P<name>m\d)"),
    "markdown": matches(r"^\| (?P<weight>[\d.]+)%.*% \| `(?P<name>m\d)"),
    "collapsed": matches(r";(?P<name>m\d).* (?P<weight>\d+)$"),
    "pprof": from_pprof,
    "speedscope": from_speedscope,
    "firefox": from_firefox,
    "chrome": from_chrome,
    "callgrind": from_callgrind,
}


def shares(weights):
    totals = Counter()
    for name, weight in weights:
        totals[name] += weight
    whole = sum(totals[name] for name in METHODS)
    return [100 * totals[name] / whole for name in METHODS]


def test_every_format_that_shows_methods_has_a_reader():
    assert FORMATS.keys() - OUTPUTS.keys() == {"operations", "memory"}


@pytest.mark.parametrize("kind", INPUTS)
def test_shares_survive(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in SEEDS:
        samples, inputs = invent(seed), []
        for number, data in enumerate(INPUTS[kind](samples, tmp_path)):
            (tmp_path / f"in{number}").write_bytes(data)
            inputs += ["-i", f"in{number}"]
        wanted = shares((METHODS[method], weight) for method, weight in samples)
        for name, read in OUTPUTS.items():
            assert main(["report", *inputs, "-f", name, "-o", "out"]) == 0
            found = shares(read((tmp_path / "out").read_bytes()))
            assert found == pytest.approx(wanted, abs=0.2), f"{name}, seed {seed}"  # text rounds to 0.1
