"""The queries, calls and other waits that took most time, for the text and the Markdown report."""

from collections.abc import Iterator

from rbsample.formats.text.markup import code, table
from rbsample.formats.wording import counted, duration, percent, shortened, whole_percent
from rbsample.profile.analysis.operations.dependencies import Dependency
from rbsample.profile.operations import QUERY_TAG

LONGEST_QUERY = 300

_UNNAMED = "(waits without a name)"


def ranking_lines(ranked: list[Dependency], rows: int) -> Iterator[str]:
    whole_ns = sum(each.total_ns for each in ranked)
    yield f"{'share':>7} {'total':>10}  queries, calls and other waits"
    for each in ranked[:rows]:
        text = shortened(each.text or _UNNAMED, LONGEST_QUERY)
        yield f"{percent(each.total_ns, whole_ns):>7} {duration(each.total_ns):>10}  {text}"
        facts = [_by_whom(each), each.by_line.most_common(1)[0][0], _in_transaction(each)]
        yield f"{'':22}{'; '.join(filter(None, facts))}"
    if rest := ranked[rows:]:
        rest_ns = sum(each.total_ns for each in rest)
        share = percent(rest_ns, whole_ns)
        yield f"{share:>7} {duration(rest_ns):>10}  in {len(rest):,} more; --rows shows them"


def ranking_table(ranked: list[Dependency], rows: int, whole_ns: int) -> list[str]:
    """In Markdown. Empty if none has a name."""
    cells = [
        [
            percent(each.total_ns, whole_ns),
            duration(each.total_ns),
            " ".join(filter(None, (code(each.text) or _UNNAMED, _in_transaction(each)))),
            code(_by_whom(each)),
        ]
        for each in ranked[:rows]
    ]
    is_named = any(each.text for each in ranked)
    return table(["Share", "Time", "Query, call or wait", "In"], ">><<", cells) if is_named else []


def _by_whom(dependency: Dependency) -> str:
    operations = dependency.by_operation
    if list(operations) == [""]:
        return ""
    ((name, ns),) = operations.most_common(1)
    name = name or "no operation"
    others = counted(len(operations) - 1, "other")
    return f"{name} ({whole_percent(ns, dependency.total_ns)}) and {others}" if len(operations) > 1 else name


def _in_transaction(dependency: Dependency) -> str:
    """Which is news only of what is no query."""
    ns = dependency.in_transaction_ns
    return f"{duration(ns)} with a transaction open" if ns and dependency.tag != QUERY_TAG else ""
