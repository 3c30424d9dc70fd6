"""Names the core's code, and turns its nodes, each a parent, a code and a pc, into stacks of frames."""

import logging
import struct
from array import array
from collections.abc import Callable, Mapping, Sequence

from rbsample.profile.stacks import EMPTY_STACK, Stacks
from rbsample.ruby.objects.classes import prefix_of
from rbsample.ruby.objects.ids import UNNAMED
from rbsample.ruby.stack import names
from rbsample.ruby.stack.names import BOUNDARY, C_METHOD, HANDLER, RUBY, Code
from rbsample.ruby.vm import Vm
from rbsample.target.memory import BadMemory, TargetGone

# A process; the texts of a label, a path, a real path, a C method's name and an owner; whether that is a
# singleton class; and the type and the function of a definition. The sign of a text is the core's own affair.
NAMES = struct.Struct("<qqqqqqQQQ")

_CODE_BITS = 20  # of an id, as the core holds 100,000 pieces at most
_UNRESOLVED = array("q", [-1])

_log = logging.getLogger("rbsample")


class Codes:
    def __init__(self, learn: Callable[[int, Code], None]) -> None:
        """`learn` gets each piece of code as it is named, after the key of its process."""
        self.codes = [names.FIBER_CODE, names.CUT_CODE]  # by id
        self.texts = [b""]  # by number
        self.size = 0  # in bytes, of the copies that are kept
        self._learn = learn
        self._parents, self._code_ids, self._pcs = (array("q", [0]) for _ in range(3))
        self._begin(Stacks())

    def node_count(self) -> int:
        return len(self._parents)

    def add(
        self, vms: Mapping[int, Vm], texts: Sequence[bytes], codes: Sequence[bytes], nodes: bytes
    ) -> None:
        """Takes what Core.take_code gives."""
        self.texts += texts
        self.size += sum(map(len, texts)) + sum(map(len, codes))
        for numbers, body, lines in zip(codes[::3], codes[1::3], codes[2::3], strict=True):
            process, *fields = NAMES.unpack(numbers)
            code = names.VOID_CODE
            try:
                code = self._name(vms[process], body, lines, *fields)
                self._learn(process, code)
            except (BadMemory, TargetGone) as error:
                _log.debug("Code could not be named: %s", error)
            self.codes.append(code)
        if words := array("q", nodes):
            self._parents += words[::3]
            self._code_ids += words[1::3]
            self._pcs += words[2::3]
            self._stack_ids += _UNRESOLVED * (len(words) // 3)
            self._roles += bytes(len(words) // 3)

    def text(self, vm: Vm, number: int) -> str:
        return vm.iseqs.common_text(self.texts[abs(number)]) if number else ""

    def stack(self, node: int, stacks: Stacks) -> int:
        if stacks is not self._stacks:
            self._begin(stacks)
        stack_ids = self._stack_ids
        if (stack := stack_ids[node]) >= 0:
            return stack
        parents, code_ids, pcs, roles = self._parents, self._code_ids, self._pcs, self._roles
        pending = []
        while stack < 0:
            pending.append(node)
            node = parents[node]
            stack = stack_ids[node]
        before, known_frame, push = roles[node], self._frame_ids.get, stacks.push
        for node in reversed(pending):
            frame_id = known_frame(pcs[node] << _CODE_BITS | code_ids[node])
            if frame_id is not None and before <= C_METHOD:
                stack, before = push(stack, frame_id), RUBY  # which hides no more than a C method does
            else:
                stack, before = self._push(stack, before, code_ids[node], pcs[node])
            stack_ids[node], roles[node] = stack, before
        return stack

    def _name(self, vm: Vm, body: bytes, lines: bytes, *fields: int) -> Code:
        label, path, real_path, name, owner, is_singleton, kind, function = fields
        prefix, texts = prefix_of(self.text(vm, owner), bool(is_singleton)), self.texts
        if not body:
            return names.c_method(vm, prefix + (self.text(vm, name) or UNNAMED), kind, function)
        return names.ruby_code(
            vm, prefix, (body, texts[abs(label)], texts[abs(path)], texts[abs(real_path)], lines)
        )

    def _begin(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._frame_ids: dict[int, int] = {}  # of Ruby and C methods, by pc and code
        # By node: its stack, and the role of its last frame. Dicts would be mostly cache misses.
        self._stack_ids = array("q", [EMPTY_STACK]) + _UNRESOLVED * (self.node_count() - 1)
        self._roles = bytearray([BOUNDARY]) * self.node_count()

    def _push(self, stack: int, before: int, code_id: int, pc: int) -> tuple[int, int]:
        code, stacks = self.codes[code_id], self._stacks
        if not names.is_shown(code.role, before):
            return stack, before
        if code.role == HANDLER and before != BOUNDARY:
            stack = stacks.parents[stack]
        if frame := code.frame_at(pc):
            frame_id = stacks.frame_id(frame)
            stack = stacks.push(stack, frame_id)
            if code.role in (RUBY, C_METHOD):
                self._frame_ids[pc << _CODE_BITS | code_id] = frame_id
        return stack, code.role
