"""Every planted cause, alone and in pairs, under load. It prints each run, and then the rate.

It needs a machine that is doing nothing else, or `cpu_starved` is true whatever was planted.
RBSAMPLE_EXPLAIN_KEEP names a folder in which to keep the recordings.
"""

import json
import os
from pathlib import Path

import pytest

from tests.findings.planting import APP, CAUSES, Cause, Shop
from tests.operations.support import debian
from tests.support.tools import rbsample

SECONDS = 7
LEAST_RATE = 0.95
PAIRS = [
    ("n_plus_one", "slow_query"),
    ("n_plus_one", "slow_call"),
    ("n_plus_one", "memory_growth"),
    ("slow_query", "lock_contention"),
    ("slow_query", "gc_pressure"),
    ("slow_call", "hot_code"),
    ("slow_call", "pool_exhausted"),
    ("slow_call", "gvl_contention"),
    ("stuck", "n_plus_one"),
    ("stuck", "lock_contention"),
    ("deadlock", "slow_query"),
    ("memory_growth", "pool_exhausted"),
    ("slow_query", "cpu_starved"),
    ("saturated", "stuck"),
    ("n_plus_one_job", "slow_call_job"),
    ("slow_query_job", "hot_code_job"),
]

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Shop(tmp_path_factory.mktemp("shop")) as shop:
        yield shop.start()


def keeping(name):
    folder = os.environ.get("RBSAMPLE_EXPLAIN_KEEP")
    return ["--raw-file", Path(folder, f"{name}.raw")] if folder else []


def tell(name, is_right, findings):
    said = "; ".join(f"{each['kind']} {each['line'] or ''}".strip() for each in findings) or "nothing"
    print(
        f"\n{'ok   ' if is_right else 'WRONG'} load {os.getloadavg()[0]:4.1f}  {name}: {said}",
        end="",
        flush=True,
    )


def lead(causes, findings):
    """One of the planted causes comes first, and all of them are there."""
    is_first = any(cause.is_found_in(each) for cause in causes for each in findings[:1])
    return is_first and all(any(map(cause.is_found_in, findings)) for cause in causes)


def test_healthy_runs_have_no_finding(shop):
    strays = []
    for number, name in enumerate(["puma", "sidekiq"] * 2):
        flags = keeping(f"healthy-{number}")
        findings = shop.explain([], SECONDS, *flags, on_sidekiq=name == "sidekiq")["findings"]
        tell(f"healthy {name}", not findings, findings)
        strays += findings
    assert strays == []


def test_the_planted_cause_comes_first_with_its_line(shop):
    results = []

    def judge(name, causes, findings):
        results.append(lead(causes, findings))
        tell(name, results[-1], findings)

    for names in [*((name,) for name in CAUSES), *PAIRS]:
        name = "+".join(names)
        judge(
            name, [CAUSES[each] for each in names], shop.explain(names, SECONDS, *keeping(name))["findings"]
        )
    boot = ["--", debian("ruby"), APP / "config/environment.rb"]
    env = {**os.environ, **shop.env, "SLOW_BOOT": "1"}
    done = rbsample("explain", "--json", *keeping("slow_boot"), *boot, env=env, timeout=300)
    judge("slow_boot", [Cause("slow_boot", None)], json.loads(done.stdout)["findings"])

    print(f"\nFirst in {sum(results)} of {len(results)} runs.")
    assert sum(results) >= LEAST_RATE * len(results)
