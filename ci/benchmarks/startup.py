"""How long `--help` takes, whole process, and what the single executable adds."""

from statistics import median

from ci.benchmarks.harness import figure, measure
from tests.support.tools import RBSAMPLE, ROOT, missing

EXECUTABLE = ROOT / "dist" / "rbsample"


def run():
    for words in (["--help"], ["record", "--help"]):
        seconds = median(measure(*RBSAMPLE, *words).seconds for _ in range(15))
        figure(f"rbsample {' '.join(words)}", seconds * 1000, "ms", at_most=100)
    if not EXECUTABLE.exists():
        missing("the single executable (run ci/release)")
    figure("The single executable, size", EXECUTABLE.stat().st_size / 1e6, "MB")
    seconds = median(measure(EXECUTABLE, "--help").seconds for _ in range(7))
    figure("The single executable, --help", seconds * 1000, "ms", at_most=150)
