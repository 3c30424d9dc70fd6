"""The time of RSpec's examples and context hooks, by the file that they were run from."""

import re
from collections import defaultdict
from collections.abc import Iterable

from rbsample.profile.analysis.operations.totals import Instance, OperationTotals, summed
from rbsample.profile.operations import TEST

_PLACE = re.compile(r"(.+)(?::\d+|\[[\d:]+\])")


def by_spec_file(instances: Iterable[Instance]) -> list[OperationTotals]:
    """Most time first."""
    files = defaultdict(list)
    for instance in instances:
        if instance.operation.kind == TEST and (place := _PLACE.fullmatch(instance.operation.detail)):
            files[place[1]].append(instance)
    return summed(files)
