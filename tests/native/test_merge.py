"""Whatever the two stacks hold, merging keeps every Ruby frame, and native frames in their order."""

import random

from rbsample.native.capture.registers import REGISTER_COUNT
from rbsample.native.capture.stack import Timing
from rbsample.native.interpreter import CORE, DISPATCH, ENTRY, FOREIGN, JIT, RUNTIME
from rbsample.native.merge import GAP, merge
from rbsample.native.pairing import Pairer
from rbsample.native.regions import Site
from rbsample.native.segments import Level, frames_of
from rbsample.native.unwind.unwinder import NativeStack
from rbsample.profile.frames import Frame, Kind

ROLES = [ENTRY, CORE, JIT, DISPATCH, DISPATCH, RUNTIME, FOREIGN, FOREIGN]


def any_levels(chance):
    return [
        Level(
            code=[Frame(f"code {depth}")] * bool(depth),
            methods=[
                (Frame(f"method {depth}.{n}", kind=Kind.C_METHOD), chance.randrange(1, 6))
                for n in range(chance.choice([0, 1, 1, 3]))
            ],
            cfp=depth,
            pc=depth,
        )
        for depth in range(chance.randrange(1, 5))
    ]


def any_native_stack(chance):
    count = chance.randrange(1, 14)
    frames = [Frame("native", line=number, kind=Kind.NATIVE) for number in range(count)]
    return NativeStack(
        sites=[Site(0, None, None, chance.randrange(1, 6), "", frame) for frame in frames],
        registers=[[chance.choice([None, 1, 2, 3])] * REGISTER_COUNT for _ in frames],
        is_whole=chance.random() < 0.7,
        uncopied=chance.choice([0, 0, chance.randrange(count)]),
        roles=bytes(chance.choices(ROLES, k=count)),
    )


def test_any_two_stacks():
    marked = set()
    for seed in range(10_000):
        chance = random.Random(seed)
        levels, native = any_levels(chance), any_native_stack(chance)
        expected = frames_of(levels)
        pairing = Pairer().pair(levels, native, chance.choice(list(Timing)))
        merged = merge(levels, native, pairing, keep_all=chance.random() < 0.5)
        assert [frame for frame in merged if frame.kind in (Kind.RUBY, Kind.C_METHOD)] == expected, seed
        numbers = [frame.line for frame in merged if frame.kind is Kind.NATIVE]
        assert numbers == sorted(set(numbers)), seed
        assert GAP in merged or pairing.first + len(pairing.runs) == len(levels), seed
        marked.add((GAP in merged, bool(numbers)))
    assert len(marked) == 4
