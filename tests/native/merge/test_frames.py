"""Whatever the two stacks hold, merging keeps every Ruby frame, and native frames in their order."""

import random

from rbsample.native.capture.registers import REGISTER_COUNT
from rbsample.native.capture.stack import Timing
from rbsample.native.markers import NOT_VERIFIED
from rbsample.native.merge.frames import merge
from rbsample.native.merge.interpreter import DISPATCH, EXEC_CORE, FOREIGN, JIT, RUNTIME, VM_EXEC
from rbsample.native.merge.pairing import Pairer
from rbsample.native.merge.segments import Segment, frames_of
from rbsample.native.regions import Site
from rbsample.native.unwind.unwinder import NativeStack
from rbsample.profile.frames import Frame, Kind

ROLES = [VM_EXEC, EXEC_CORE, JIT, DISPATCH, DISPATCH, RUNTIME, FOREIGN, FOREIGN]


def any_segments(chance):
    return [
        Segment(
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
        segments, native = any_segments(chance), any_native_stack(chance)
        expected = frames_of(segments)
        pairing = Pairer().pair(segments, native, chance.choice(list(Timing)))
        merged = merge(segments, native, pairing, keep_all=chance.random() < 0.5)
        assert [frame for frame in merged if frame.kind in (Kind.RUBY, Kind.C_METHOD)] == expected, seed
        numbers = [frame.line for frame in merged if frame.kind is Kind.NATIVE]
        assert numbers == sorted(set(numbers)), seed
        assert NOT_VERIFIED in merged or pairing.first + len(pairing.c_segments) == len(segments), seed
        marked.add((NOT_VERIFIED in merged, bool(numbers)))
    assert len(marked) == 4
