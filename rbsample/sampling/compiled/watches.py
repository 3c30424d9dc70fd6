"""Turns a recogniser's paths into the steps that the core takes, and its copies back into values."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from zlib import crc32

from rbsample.operations.finder import Recognisers, Watched
from rbsample.operations.recogniser import Call, Recogniser
from rbsample.ruby.objects.basic import signed
from rbsample.ruby.objects.classes import prefix_of
from rbsample.ruby.objects.iseqs import TEXT_HEADER
from rbsample.ruby.paths import Kind, RawText, Step
from rbsample.ruby.vm import Vm
from rbsample.sampling.compiled.codes import Codes
from rbsample.target.memory import WORD

MAX_STEPS = 64
# The fields of a Watch and of a Step, in core.h. A step takes the value of an earlier one.
WATCH, STEP = struct.Struct("<6Q"), struct.Struct("<QQQ64s")
LISTING = struct.Struct(
    "<4Q"
)  # of a call: its number, its watch, whether it has ended, and how many copies follow

_CLASS_NAME = struct.Struct("<qQ")
_SYMBOL = struct.Struct("<i")  # the number of its text


class _Watch(NamedTuple):
    kind: type[Recogniser]
    copies: list[tuple[str, Step]]  # in the order in which the core makes them


class Watches:
    """All programs share them, so that their number does not grow as programs come and go."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[type[Recogniser], bytes], int] = {}
        self._watches: list[_Watch] = []

    def add(self, vm: Vm, watched: Watched) -> tuple[int, bytes]:
        """Its number, and its bytes unless the core has them already."""
        recogniser = watched.recogniser
        places: dict[tuple[Step, ...], int] = {}  # paths that begin alike share those steps
        steps: list[bytes] = []
        copies, ends = [], []
        for paths in (recogniser.identity, recogniser.details, recogniser.afterwards):
            # Level by level, so that a Hash is read once for all of its keys.
            starts = [path.steps[:length] for length in range(1, MAX_STEPS) for path in paths.values()]
            for start in starts:
                if start not in places:
                    places[start] = len(steps)
                    steps.append(_packed(vm, watched, start[-1], places.get(start[:-1], 0)))
            copies += [(places[path.steps], name, path.steps[-1]) for name, path in paths.items()]
            ends.append(len(steps))
        required = places[next(iter(recogniser.identity.values())).steps]
        families = (crc32(name.encode()) for name in (recogniser.family, recogniser.improves))
        data = WATCH.pack(*families, required, *ends) + b"".join(steps).ljust(MAX_STEPS * STEP.size, b"\0")
        kind = type(recogniser)
        if number := self._numbers.get((kind, data)):
            return number, b""
        self._watches.append(_Watch(kind, [(name, step) for _, name, step in sorted(copies)]))
        return self._numbers.setdefault((kind, data), len(self._watches)), data

    def calls(self, vm: Vm, recognisers: Recognisers, codes: Codes, parts: Sequence[bytes]) -> list[Call]:
        calls, at = [], 0
        while at < len(parts) and parts[at]:
            number, watch, has_ended, count = LISTING.unpack(parts[at])
            kind, steps = self._watches[watch - 1]
            copied = zip(steps, parts[at + 1 : at + 1 + count], strict=False)
            copies = {name: _value(vm, codes, step, part) if part else None for (name, step), part in copied}
            calls.append(Call(number, recognisers.by_type[kind], copies or None, bool(has_ended)))
            at += 1 + count
        return calls


def _packed(vm: Vm, watched: Watched, step: Step, origin: int) -> bytes:
    constants = vm.layout.constants
    below_ep = constants["VM_ENV_WORDS_BELOW_EP"]
    if step.kind is Kind.ARGUMENT:  # paths.c takes these two operands apart
        return STEP.pack(Kind.LOCAL, 0, step.position | step.callers << 8 | below_ep << 16, b"")
    if step.kind is Kind.ITEM:
        return STEP.pack(Kind.KEY, origin, step.position | constants["RARRAY_EMBED_LEN_MASK"] << 32, b"")
    if step.kind is Kind.WRAPPED:
        return STEP.pack(Kind.VARIABLE, origin, vm.layout.offset("data.pointer"), b"")
    if step.kind is not Kind.LOCAL:
        kind = Kind.TEXT if step.kind is Kind.RAW_TEXT else step.kind
        return STEP.pack(kind, origin, step.limit, step.name.encode())
    place = watched.scope.place_of(step.name)
    return STEP.pack(
        step.kind, 0, 0 if place is None else (len(watched.scope.names) - place + below_ep) * WORD, b""
    )


def _value(vm: Vm, codes: Codes, step: Step, part: bytes) -> Any:
    match step.kind:
        case Kind.TEXT:
            return _text(vm, codes, part)
        case Kind.RAW_TEXT if len(part) >= TEXT_HEADER.size:
            flags, length = TEXT_HEADER.unpack_from(part)
            return RawText(vm.objects.decode_text(part[TEXT_HEADER.size :], flags), length > step.limit)
        case Kind.PAIRS:
            texts = [(each and _text(vm, codes, each)) or "" for each in _split(part)]
            return dict(zip(texts[::2], texts[1::2], strict=True))
        case Kind.NAME:
            text, is_singleton = _CLASS_NAME.unpack(part)
            return (not is_singleton and prefix_of(codes.text(vm, text), False)[:-1]) or None
        case Kind.ADDRESS:
            return int.from_bytes(part, "little")
    return step.kind is Kind.IS_SET or None


def _text(vm: Vm, codes: Codes, part: bytes) -> str | None:
    if len(part) >= TEXT_HEADER.size:
        return vm.iseqs.common_text(part)
    if len(part) == _SYMBOL.size:
        return codes.text(vm, *_SYMBOL.unpack(part))
    value = int.from_bytes(part, "little")
    return str(signed(value, 64) >> 1) if value & 1 else None


def _split(data: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        size = int.from_bytes(data[at : at + WORD], "little")
        yield data[at + WORD : (at := at + WORD + size)]
