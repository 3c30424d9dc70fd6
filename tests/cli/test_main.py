import os
import subprocess
import sys

import pytest

from rbsample import __version__
from rbsample.cli import main, record
from tests.support.situations import after
from tests.support.tools import RBSAMPLE, rbsample


def test_the_version():
    assert rbsample("--version").stdout == f"rbsample {__version__}\n"


@pytest.mark.parametrize("words", [[], *([name] for name in main.SUBCOMMANDS)], ids=str)
def test_help_has_examples(words):
    done = rbsample(*words, "--help")
    assert done.returncode == 0
    assert " ".join(["rbsample", *words]) in done.stdout.partition("\nexamples:\n")[2]


def test_help_imports_nothing_heavy():
    script = "import sys, rbsample.cli.main as main; main.build_parser(); print(*sys.modules)"
    imported = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert not {"rich", "construct", "elftools", "psutil", "ctypes", "dataclasses"} & set(imported.split())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "subcommands:"),
        (["profile"], "invalid choice"),
        (["record", "--dur", "1"], "unrecognized arguments"),
    ],
)
def test_a_wrong_command_line(words, message):
    done = rbsample(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_closed_pipe_is_one_line():
    reader, writer = os.pipe()
    os.close(reader)
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    done = subprocess.run(
        [*RBSAMPLE, "--help"], stdout=writer, stderr=subprocess.PIPE, text=True, env=buffered
    )
    os.close(writer)
    assert done.returncode == 1
    assert (
        done.stderr
        == "rbsample: can't write standard output: the program that was reading it has closed it\n"
    )


def test_closed_descriptors_do_no_harm():
    assert subprocess.run([*after("exec <&- >&- 2>&-"), *RBSAMPLE, "--version"]).returncode == 0


def test_a_fault_of_our_own_is_a_message_unless_debugging(monkeypatch, capsys):
    monkeypatch.setattr(record, "run", lambda _: 1 / 0)
    monkeypatch.delenv("RBSAMPLE_DEBUG", raising=False)
    assert main.main(["record"]) == 1
    assert "internal error: ZeroDivisionError" in capsys.readouterr().err
    monkeypatch.setenv("RBSAMPLE_DEBUG", "1")
    with pytest.raises(ZeroDivisionError):
        main.main(["record"])
