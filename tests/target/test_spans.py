import random

import numpy as np

from rbsample.target.spans import SpanSet


def test_they_behave_as_sets_of_addresses():
    chance, addresses = random.Random(0), np.arange(-1, 60)

    def members(spans):
        return set(addresses[spans.holds(addresses)].tolist())

    for _ in range(200):
        lists = [
            [(at, at + chance.randrange(9)) for at in chance.sample(range(50), chance.randrange(6))]
            for _ in "ab"
        ]
        (a, b), (first, second) = (
            map(SpanSet.of, lists),
            ({n for span in each for n in range(*span)} for each in lists),
        )
        assert (members(a | b), members(a & b), members(a - b)) == (
            first | second,
            first & second,
            first - second,
        )
        assert a.size == len(first)
        assert a.end_of(20) == min(set(range(20, 70)) - first)
