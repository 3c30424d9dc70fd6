"""Reduces raw control frames to keys: a pc, an iseq, and the word that names the method."""

from array import array
from collections.abc import Mapping, Sequence
from operator import eq

from rbsample.ruby.levels import HIDDEN_KEY, Key
from rbsample.ruby.objects.methods import Methods
from rbsample.ruby.stack_copy import StackCopy
from rbsample.target.memory import WORD, BadMemory, Memory, pack_spans
from rubystructs.layout import Layout

_FLEETING_FRAMES = 6
_MAX_SCOPES = 200
_MAX_ESCAPED = 4096
_ENV_WORDS = 3  # an environment ends in its method, the environment around it, and its flags
_ENV_SIZE = _ENV_WORDS * WORD
_LAST = _ENV_WORDS - 1
_ZERO = array("Q", [0])


class FrameKeys:
    def __init__(self, memory: Memory, layout: Layout, methods: Methods) -> None:
        self.has_stayed = False
        self._memory = memory
        self._methods = methods
        constants = layout.constants
        self._magics = [constants[f"VM_FRAME_MAGIC_{name}"] for name in ("MASK", "CFUNC", "IFUNC", "METHOD")]
        self._local = constants["VM_ENV_FLAG_LOCAL"]
        self._size = layout.sizes["frame"]
        self._stride = stride = self._size // WORD
        index = {name: layout.offset(f"frame.{name}") // WORD for name in ("pc", "iseq", "ep")}
        self._indexes = tuple(index.values())
        self._moving = index["iseq"] * WORD  # pc and sp come first
        # Where a frame's flags are in the frame, an environment has two words instead of three.
        self._flags_index = layout.offset("frame.flags") // WORD if layout.has("frame.flags") else 0
        self._method_slot = -1 if self._flags_index else -2
        self._ignored = [at for at in range(index["iseq"], stride) if at not in self._indexes]
        self._frames = b""
        # The frames don't say whose method they run, so the word of each on the value stack is compared too.
        self.slots: list[int] = []
        self._words: list[int] = []
        self._escaped: dict[int, Sequence[int]] = {}

    def read(
        self, frames: bytes, copy: StackCopy, is_fresh: bool, sole_methods: Mapping[int, int]
    ) -> tuple[int, list[Key], list[int]]:
        """How many outer frames are as they were at the last call, and the keys and flags of the others.

        From another CPU the value stack is read after the innermost frames have returned and it has been
        overwritten. `sole_methods` then gives their method entries by iseq.
        """
        words = array("Q", frames)
        masked, zeros = words[:], _ZERO * (len(frames) // self._size)
        for at in self._ignored:  # such as self, which differs from call to call
            masked[at :: self._stride] = zeros
        frames, before = masked.tobytes(), self._frames
        self._frames = frames
        self.has_stayed = len(frames) == len(before) and frames.endswith(before[self._moving :])
        if len(self._escaped) > _MAX_ESCAPED:
            self._escaped.clear()
        kept = 0 if is_fresh else self._unchanged(frames, before, copy)
        del self.slots[kept:], self._words[kept:]
        return kept, *self._keys(words, kept, copy, sole_methods)

    def forget_environments(self) -> None:
        self._escaped.clear()

    def _unchanged(self, frames: bytes, before: bytes, copy: StackCopy) -> int:
        """Never the innermost of either copy, for which other rules hold."""
        size = self._size
        high = max(min(len(before), len(frames)) // size - 1, 0)
        low = high if self.has_stayed else 0
        while low < high:
            middle = (low + high + 1) // 2
            if frames.endswith(before[-middle * size :]):
                low = middle
            else:
                high = middle - 1
        try:
            words = list(map(copy.values.__getitem__, self.slots[:low]))
        except IndexError:
            return 0
        return low if words == self._words[:low] else list(map(eq, words, self._words)).index(False)

    def _keys(
        self, words: "array[int]", depth: int, copy: StackCopy, sole_methods: Mapping[int, int]
    ) -> tuple[list[Key], list[int]]:
        mask, c_magic, ifunc_magic, method_magic = self._magics
        pc_index, iseq_index, ep_index = self._indexes
        local, flags_index, method_slot = self._local, self._flags_index, self._method_slot
        values, base, slots, slot_words = copy.values, copy.base, self.slots, self._words
        limit, fleeting = len(values), _FLEETING_FRAMES * self._stride
        places = range(len(words) - (depth + 1) * self._stride, -1, -self._stride)
        keys, all_flags = [], []
        for at in places:
            pc, iseq, ep = words[at + pc_index], words[at + iseq_index], words[at + ep_index]
            slot = (ep - base) >> 3
            if _LAST <= slot < limit:
                env = values
                word = values[slot + method_slot]
                slots.append(slot + method_slot)
                slot_words.append(word)
            else:
                if ep not in self._escaped:
                    self._fetch(words[ep_index : at + ep_index + 1 : self._stride], copy)
                env, slot = self._escaped[ep], _LAST
                word = env[slot + method_slot]
                slots.append(0)
                slot_words.append(values[0])
            flags = words[at + flags_index] if flags_index else env[slot]
            if sole_methods and at < fleeting and (sole := sole_methods.get(iseq)) and sole != word:
                keys.append((pc, iseq, sole))
                all_flags.append(method_magic)
                depth += 1
                continue
            magic = flags & mask
            if not flags & 1 or (magic == c_magic and (iseq or not word)):
                raise BadMemory("a frame without its environment")
            if magic == c_magic:
                key = (0, 0, word)
            elif not (depth and iseq) or (not pc and (at or magic != method_magic)):
                key = HIDDEN_KEY  # as Ruby does, but a JIT may not have stored the pc of a method just begun
            elif magic == ifunc_magic:
                key = HIDDEN_KEY
            elif env[slot] & local:
                key = (pc, iseq, word)
            else:
                key = (pc, iseq, self._enclosing_method(word, env[slot + method_slot + 1], copy))
            keys.append(key)
            all_flags.append(flags)
            depth += 1
        return keys, all_flags

    def _enclosing_method(self, word: int, outer: int, copy: StackCopy) -> int:
        """A block's method is that of the nearest environment around it that has one."""
        for _ in range(_MAX_SCOPES):
            if word and self._methods.behind(word):
                return word
            outer &= ~3
            env, slot = copy.values, (outer - copy.base) >> 3
            if not _LAST <= slot < len(env):
                if outer not in self._escaped:
                    self._fetch([outer], copy)
                env, slot = self._escaped[outer], _LAST
            word, outer = env[slot + self._method_slot], env[slot + self._method_slot + 1]
            if env[slot] & self._local:
                return word
        raise BadMemory("environments without end")

    def _fetch(self, eps: Sequence[int], copy: StackCopy) -> None:
        """Reads at once the environments that closures have moved to the heap, where they stay put."""
        on_stack = range(copy.base + _LAST * WORD, copy.base + len(copy.values) * WORD)
        eps = [ep for ep in eps if ep not in on_stack and ep not in self._escaped]
        spans = pack_spans([(ep - _LAST * WORD, _ENV_SIZE) for ep in eps])
        words = memoryview(self._memory.read_packed(spans, len(eps) * _ENV_SIZE)).cast("Q").tolist()
        self._escaped.update(zip(eps, zip(words[::3], words[1::3], words[2::3], strict=True), strict=True))
