import argparse
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import pytest

from ci.benchmarks import harness


def main():
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    topics = {
        each.name: import_module(f"ci.benchmarks.{each.name}") for each in modules if each.name[0] != "_"
    }
    topics = {name: module for name, module in topics.items() if hasattr(module, "run")}
    choices = {name: module.run for name, module in topics.items()}
    for name, module in topics.items():
        choices |= {f"{name}:{part}": run for part, run in getattr(module, "PARTS", {}).items()}
    parser = argparse.ArgumentParser(prog="ci/bench", description="Measure rbsample against its targets.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(choices)} (default: all)")
    names = parser.parse_args().names or list(topics)
    if unknown := [name for name in names if name not in choices]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(choices)}")

    for name in names:
        print(f"\n== {name}: {topics[name.partition(':')[0]].__doc__.splitlines()[0]}", flush=True)
        try:
            choices[name]()
        except pytest.skip.Exception as reason:
            print(f"left out: {reason}")
    print(f"\nTargets missed: {'; '.join(harness.missed) or 'none'}")
    return 1 if harness.missed else 0


sys.exit(main())
