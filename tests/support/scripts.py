"""Short Ruby scripts that are written within a test."""

import json

import pytest

from tests.support.rubies import CONDA

ERAS = ("2.3.3", "2.7.2", "3.2.2", "4.0.6")  # for tests too slow for every Ruby

PRELUDE = """
$stdout.sync = true
def tid() File.readlink("/proc/thread-self")[/\\d+\\z/].to_i end
def named(name) Thread.new { Thread.current.name = name; yield }.tap { |t| Thread.pass until t.name } end
def asleep(*threads) threads.each { |thread| Thread.pass until thread.status == "sleep" } end
def spin() i = 0; i += 1 while true end
def ready(line = "ready") print "#{line}\\n"; $stdin.read; exit! end
"""


def script(start, ruby, source, *flags, prefix=(), **options):
    """Its first line of output is `.said`. `ready` prints one, and ends the process with its input."""
    program = start(
        *prefix, ruby.path, "--disable-gems", "-W0", *flags, "-e", PRELUDE, "-e", source, **options
    )
    line = program.line()
    program.said = json.loads(line) if line[0] in "[{0123456789" else line
    return program


def on_rubies(*names):
    """Narrows the fixture `every_ruby` to these."""
    return pytest.mark.parametrize("every_ruby", names, indirect=True)


def since(*series):
    return [name for name in CONDA if tuple(map(int, name.split(".")[:2])) >= series]
