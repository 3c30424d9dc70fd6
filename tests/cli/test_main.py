import os
import subprocess
import sys

import pytest

from rbsample import __version__
from rbsample.cli import main
from tests.support.recording import spinner
from tests.support.situations import after
from tests.support.tools import RBSAMPLE, ROOT, rbsample

(RAW,) = (ROOT / "tests").rglob("version1.raw")


def test_the_version():
    said = rbsample("--version", env={**os.environ, "RBSAMPLE_PURE_PYTHON": "1"}).stdout
    assert said == f"rbsample {__version__} (Python core, as RBSAMPLE_PURE_PYTHON is set)\n"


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


@pytest.mark.parametrize(
    "words",
    [
        "--help",
        "report -i RAW",
        "report -i RAW -f summary -o /dev/stdout",
        "diff RAW RAW",
        "snapshot -p PID",
        "inspect -p PID",
    ],
)
def test_a_closed_standard_output_ends_a_command_quietly(start, ruby, words):
    if "PID" in words:
        words = words.replace("PID", str(spinner(start, ruby).pid))
    reader, writer = os.pipe()
    os.close(reader)
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    command = [*RBSAMPLE, *(RAW if word == "RAW" else word for word in words.split())]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, env=buffered)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("words", [[], ["record"]], ids=str)
def test_help_is_also_a_word(words):
    done = rbsample("help", *words)
    assert (done.returncode, done.stdout) == (0, rbsample(*words, "--help").stdout)


def test_closed_descriptors_do_no_harm():
    assert subprocess.run([*after("exec <&- >&- 2>&-"), *RBSAMPLE, "--version"]).returncode == 0


def test_a_fault_of_our_own_is_a_message_unless_debugging(tmp_path):
    (tmp_path / "psutil.py").write_text("1 / 0")  # a broken installation
    command = ("record", "--", "true")
    broken = {**os.environ, "PYTHONPATH": str(tmp_path), "RBSAMPLE_DEBUG": ""}
    done = rbsample(*command, env=broken)
    assert done.returncode == 1
    assert done.stderr.startswith("rbsample: internal error: ZeroDivisionError")
    assert "Traceback" in rbsample(*command, env=broken | {"RBSAMPLE_DEBUG": "1"}).stderr
