"""How long `--help` takes, whole process."""

from statistics import median

from ci.benchmarks.harness import figure, measure
from tests.support.tools import RBSAMPLE


def run():
    for words in (["--help"], ["record", "--help"]):
        seconds = median(measure(*RBSAMPLE, *words).seconds for _ in range(15))
        figure(f"rbsample {' '.join(words)}", seconds * 1000, "ms", at_most=100)
