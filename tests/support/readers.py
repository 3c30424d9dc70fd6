"""The real reader of each format, and the samples that it finds, by name."""

import json
import os
import re
import subprocess
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import jsonschema

from rbsample.profile.analysis.names import display_name
from tests.support.recording import until
from tests.support.tools import tool

SVG = "{http://www.w3.org/2000/svg}"
DEBIANS_FLAMEGRAPH = Path("/usr/share/perl5/Devel/NYTProf/flamegraph.pl")


def run(*command, **options):
    """The output of a reader, which must have no complaint."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=100, **options)
    assert done.returncode == 0, done.stderr
    assert not re.sub(r".*as range, not regexp\n", "", done.stderr), done.stderr  # pprof, on a numeric filter
    return done.stdout


def expected(profile):
    """Self and total samples by name, worked out the slow and obvious way."""
    own, total = Counter(), Counter()
    for each in profile.runs:
        names = list(map(display_name, profile.stacks.frames_of(each.stack)))
        own[names[-1]] += each.samples
        total.update(dict.fromkeys(names, each.samples))
    return own, total


def pprof(path, *flags):
    return run(tool("go"), "tool", "pprof", *flags, path)


def pprof_counts(path, *flags):
    """Self and total."""
    top = pprof(path, "-top", "-sample_index=samples", "-nodecount=0", "-nodefraction=0", *flags)
    rows = re.findall(r"^ *(\d+) +\S+% +\S+% +(\d+) +\S+%  (.*?)(?: \((?:partial-)?inline\))?$", top, re.M)
    own, total = Counter(), Counter()
    for flat, cumulative, name in rows:
        own[name] += int(flat)
        total[name] += int(cumulative)
    return +own, total


def callgrind_counts(path, inclusive="no"):
    flags = "--auto=no", "--threshold=100", "--show=Samples", f"--inclusive={inclusive}"
    text = run(tool("callgrind_annotate"), *flags, path, cwd="/").partition("file:function")[2]
    found = Counter()
    for count, place in re.findall(r"^ *([\d,]+) \(.{5}%\) +(.*)$", text, re.M):
        found[place] += int(count.replace(",", ""))
    return found  # by `file:name`


def flamegraph_pl_total(path):
    script = DEBIANS_FLAMEGRAPH if DEBIANS_FLAMEGRAPH.exists() else tool("flamegraph.pl")
    titles = ElementTree.fromstring(run(tool("perl"), script, "--minwidth=50", path)).iter(f"{SVG}title")
    total = next(title.text for title in titles if title.text.startswith("all ("))
    return int(re.match(r"all \(([\d,]+)", total)[1].replace(",", ""))


def svg_tooltips(data):
    """The lines of each box's tooltip."""
    boxes = ElementTree.fromstring(data).find(f"{SVG}svg")
    return [title.text.split("\n") for title in boxes.iter(f"{SVG}title")]


def svg_counts(data):
    found = Counter()
    for name, _, *figures in svg_tooltips(data):
        if figures[-1].startswith("self"):
            found[name] += int(figures[-1].split()[-2].replace(",", ""))
    return found


def speedscope_folder():
    return Path(tool("speedscope")).resolve().parents[1] / "dist" / "release"


def speedscope_document(data):
    """The document, checked against speedscope's schema and for what that misses."""
    document = json.loads(data)
    schema = json.loads((speedscope_folder() / "file-format-schema.json").read_text())
    starts = [{**thread, "samples": thread["samples"][:20]} for thread in document["profiles"]]
    jsonschema.validate({**document, "profiles": starts}, schema)
    frames = range(len(document["shared"]["frames"]))
    for thread in document["profiles"]:
        assert all(frame in frames for stack in thread["samples"] for frame in stack)
        assert len(thread["samples"]) == len(thread["weights"])
        assert min(thread["weights"]) >= 0
        assert sum(thread["weights"]) == thread["endValue"] - thread["startValue"]
    return document


@contextmanager
def firefox_profiler(path):
    """A function that puts a question to the Firefox Profiler's command line about `path`."""
    command = tool("node"), Path(tool("profiler-cli")).resolve()
    with tempfile.TemporaryDirectory() as sessions:  # short, since a socket lives in it
        env = {**os.environ, "PROFILER_CLI_SESSION_DIR": sessions, "PROFILER_CLI_NO_SYMBOLICATE": "1"}
        # `load` would give its daemon only half a second to start, so we run that in the foreground.
        session = "--session", "test"
        daemon = subprocess.Popen([*command, "--daemon", path, *session], env=env)
        try:
            # It writes this last. A client that comes sooner may take the session for stale, and delete it.
            until(Path(sessions, "current.txt").exists)
            status = [*command, "status", *session]
            until(lambda: subprocess.run(status, env=env, capture_output=True, timeout=60).returncode == 0)
            yield lambda *question: json.loads(run(*command, *question, *session, "--json", env=env))
        finally:
            daemon.kill()
            daemon.wait()


def firefox_counts(ask, threads):
    """Self and total, over the first so many threads."""
    own, total = Counter(), Counter()
    handles = ",".join(f"t-{index}" for index in range(threads))
    for function in ask("thread", "functions", "--thread", handles, "--limit", "0")["functions"]:
        name = function["nameWithLibrary"]  # it takes all before a `!` in "name" for a library
        own[name] += function["selfSamples"]
        total[name] += function["totalSamples"]
    return +own, +total
