"""The local variables of a control frame, from its environment as vm_core.h lays it out."""

from collections.abc import Iterator
from typing import NamedTuple

from rbsample.profile.frames import Frame
from rbsample.ruby.objects.basic import Objects, read_fields, read_words
from rbsample.ruby.objects.ids import Ids
from rbsample.target.memory import WORD, BadMemory, pack_spans

GIVEN_BLOCK = -1  # the value of a &block parameter of which Ruby has not yet made a Proc

_MAX_LOCALS = 4096
_MAX_SCOPES = 200
_PARAM_FLAGS_SIZE = 4
_COPIES = 24  # a tiny method in a loop can return and be called again between two looks, but not between all


class ControlFrame(NamedTuple):
    """One rb_control_frame_t, as it was when the stack was copied."""

    frame: Frame
    iseq: int  # 0 in a C method
    ep: int
    receiver: int
    cfp: int  # its own address
    ec: int  # the execution context on whose stack it is


class Scope(NamedTuple):
    """What an iseq says of its environment."""

    names: tuple[str, ...]  # empty for a slot that the compiler added
    parameter_count: int  # they come first
    has_block_parameter: bool  # the last of them
    parent: int  # the iseq around it

    def place_of(self, name: str) -> int | None:
        """An empty name stands for the first."""
        if not name:
            return 0 if self.names else None
        return self.names.index(name) if name in self.names else None


class Local(NamedTuple):
    name: str
    value: int
    is_argument: bool


class FrameGone(BadMemory):
    """The frame has returned since the stack was copied, so its slots may hold anything."""


class Locals:
    def __init__(self, objects: Objects, ids: Ids) -> None:
        self._objects = objects
        self._memory = objects.memory
        self._ids = ids
        layout = self._layout = objects.layout
        self._head = layout.unpacker("iseq", "flags body")
        self._body = layout.unpacker("body", "local_table local_count parameter_count parent_iseq")
        self._frame = layout.unpacker("frame", "iseq self ep")
        self._top_frame = layout.offset("context.top_frame")
        self._below_ep = objects.constants["VM_ENV_WORDS_BELOW_EP"]

    def scope(self, iseq: int) -> Scope:
        memory, constants = self._memory, self._objects.constants
        flags, body = read_fields(memory, self._head, iseq)
        if self._objects.memo_type(flags) != constants["imemo_iseq"]:
            raise BadMemory(f"{iseq:#x} is not an iseq")
        table, count, parameter_count, parent = read_fields(memory, self._body, body)
        if count > _MAX_LOCALS:
            raise BadMemory(f"a frame with {count} locals")
        names = map(self._ids.name_if_any, read_words(memory, table, count))
        param_flags = memory.read(body + self._layout.offset("body.parameter_count") - _PARAM_FLAGS_SIZE, 1)[
            0
        ]
        return Scope(
            tuple(name if name.isidentifier() or not name.isascii() else "" for name in names),
            parameter_count,
            bool(param_flags & constants["PARAM_HAS_BLOCK"]),
            parent,
        )

    def is_on_stack(self, frame: ControlFrame) -> bool:
        """The same method may have been called again in its place."""
        try:
            is_below_top = 0 < self._memory.word(frame.ec + self._top_frame) <= frame.cfp
            return is_below_top and read_fields(self._memory, self._frame, frame.cfp)[:2] == (
                frame.iseq,
                frame.receiver,
            )
        except BadMemory:
            return False

    def own_values(self, frame: ControlFrame, count: int) -> list[int]:
        """The `count` slots of the frame's own scope. FrameGone if it has left its stack."""
        return self._environment(frame, count)[:count]

    def argument(self, frame: ControlFrame, position: int, callers: int = 0) -> int:
        """Of a C method, or 0. They lie after the receiver that its caller pushed, below its environment."""
        size = self._layout.sizes["frame"]
        cfp = frame.cfp + callers * size
        _, receiver, ep = read_fields(self._memory, self._frame, cfp)
        pushed = self._memory.word(cfp + size + self._layout.offset("frame.sp"))
        address = pushed + (1 + position) * WORD
        is_there = address < ep - self._below_ep * WORD and self._memory.word(pushed) == receiver
        value = self._memory.word(address) if is_there else 0
        if not self.is_on_stack(frame):
            raise FrameGone("a frame that has returned")
        return value

    def visible(self, frame: ControlFrame) -> list[Local]:
        """What Binding#local_variables would list: the frame's own, then those of the scopes around it."""
        found: dict[str, Local] = {}
        for depth, (scope, words) in enumerate(self._scopes(frame)):
            for at, name in enumerate(scope.names):
                if name and name not in found:
                    value = GIVEN_BLOCK if self._is_given_block(scope, words, at) else words[at]
                    found[name] = Local(name, value, not depth and at < scope.parameter_count)
        return list(found.values())

    def _scopes(self, frame: ControlFrame) -> Iterator[tuple[Scope, list[int]]]:
        scope = self.scope(frame.iseq)
        words = self._environment(frame, len(scope.names), _COPIES)
        for _ in range(_MAX_SCOPES):
            yield scope, words
            if words[-1] & self._objects.constants["VM_ENV_FLAG_LOCAL"] or not scope.parent:
                return
            ep = words[-self._below_ep] & ~3
            scope = self.scope(scope.parent)
            below = len(scope.names) + self._below_ep
            words = read_words(self._memory, ep - below * WORD, below + 1).tolist()
        raise BadMemory("scopes without end")

    def _is_given_block(self, scope: Scope, words: list[int], at: int) -> bool:
        constants = self._objects.constants
        is_assigned = constants.get("VM_FRAME_FLAG_MODIFIED_BLOCK_PARAM")
        if not (is_assigned and scope.has_block_parameter and at == scope.parameter_count - 1):
            return False
        handler, flags = words[-2:]
        return bool(handler and flags & constants["VM_ENV_FLAG_LOCAL"] and not flags & is_assigned)

    def _environment(self, frame: ControlFrame, count: int, copies: int = 1) -> list[int]:
        """The words from the first local up to ep, each copy read between two looks at the control frame."""
        below, fields, ep = count + self._below_ep, self._frame, frame.ep
        look = [(frame.ec + self._top_frame, WORD), (frame.cfp + fields.start, fields.size)]
        look_size = WORD + fields.size
        step = look_size + (below + 1) * WORD
        for _ in range(2):  # a closure may have moved the environment to the heap meanwhile
            spans = pack_spans([*look, (ep - below * WORD, step - look_size)] * copies + look)
            data = self._memory.read_packed(spans, copies * step + look_size)
            eps = set()
            for at in range(0, len(data), step):
                iseq, receiver, current = fields.unpack(data[at + WORD : at + look_size])
                top = int.from_bytes(data[at : at + WORD], "little")
                if not 0 < top <= frame.cfp or (iseq, receiver) != (frame.iseq, frame.receiver):
                    raise FrameGone("a frame that has returned")
                eps.add(current)
            if eps == {ep}:
                middle = copies // 2 * step
                return memoryview(data[middle + look_size : middle + step]).cast("Q").tolist()
            ep = current
        raise FrameGone("a frame that does not hold still")
