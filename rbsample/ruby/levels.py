"""What a control frame means: its name and line, and how Ruby's backtrace treats it."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rbsample.profile.frames import Frame, Kind
from rbsample.profile.stacks import Stacks
from rbsample.profile.text import escape_control_chars
from rbsample.ruby.facts import Facts
from rbsample.ruby.gc import gc_progress, is_settled, major_collections
from rbsample.ruby.objects.iseqs import Iseq, Iseqs
from rbsample.ruby.objects.methods import Method, Methods
from rbsample.target.memory import BadMemory

# A control frame's pc, its iseq (0 for a C method) and the word that names its method (0 if none does).
Key = tuple[int, int, int]
HIDDEN_KEY = (0, 0, 0)

# Roles. A builtin is Ruby code that passes for C and hides the C methods and builtins that it calls.
RUBY, HANDLER, C_METHOD, BUILTIN, HIDDEN = range(5)

_UNCACHED, _YOUNG, _OLD = range(3)
_MAX_KEYS = 20_000


class Level(NamedTuple):
    role: int
    frame: Frame | None = None
    pc: int = 0  # 0 if it does not point into the iseq, as when a JIT has not stored it yet
    iseq: Iseq | None = None
    method: Method | None = None


Entry = tuple[int, int, Level]  # the role, the frame's id in `stacks`, and the level
_HIDDEN_ENTRY = (HIDDEN, 0, Level(HIDDEN))


def _fact_keys(keys: Collection[Key]) -> list[tuple[str, int]]:
    return [("iseq", key[1]) for key in keys] + [("method", key[2]) for key in keys]


class Levels:
    def __init__(self, iseqs: Iseqs, methods: Methods, facts: Facts, constants: Mapping[str, int]) -> None:
        self.methods = methods
        self._iseqs = iseqs
        self._facts = facts
        self._handler_role = HANDLER if constants["RESCUE_REPLACES_PARENT"] else RUBY
        self._builtin_role = BUILTIN if constants["INTERNAL_IS_C"] else C_METHOD
        self.stacks = Stacks()
        self.era = 0  # changes whenever what was looked up before may no longer be right
        self.misses = 0  # look-ups that went to the target
        self.collections = 0  # changes whenever the GC may have freed anything at all
        self.sole_methods: dict[int, int] = {}  # by iseq: the only method entry that it has been seen with
        self._settled_majors: int | None = None
        self._passing: list[Key] = []  # entries that any collection ends
        self._gc_state = b""
        self._gc_progress = -1
        self._entries: dict[Key, Entry] = {HIDDEN_KEY: _HIDDEN_ENTRY}  # of this era
        self._earlier: dict[Key, Entry] = {}  # good again if the facts that they were made from still hold

    def intern_into(self, stacks: Stacks) -> None:
        self.stacks = stacks
        self._earlier.clear()
        self._facts.forget_unused()
        self._begin_era()

    def note_gc(self, state: bytes) -> None:
        """What was on a stack stays put until the GC moves on. With no `state`, assume that it has."""
        if state == self._gc_state and state:
            return
        self._gc_state = state
        progress = gc_progress(state)
        if progress <= self._gc_progress and state:
            return
        self._gc_progress = progress
        self.collections += 1
        majors = major_collections(state)
        if majors is None or majors != self._settled_majors:
            self._settled_majors = majors if is_settled(progress) else None
            self._begin_era()
        else:
            self.era += self._facts.doubt_young()
            while self._passing:
                self._entries.pop(key := self._passing.pop(), None)
                self.sole_methods.pop(key[1], None)

    def look_up(self, keys: Sequence[Key]) -> list[Entry]:
        entries = self._entries
        try:
            return [entries[key] for key in keys]
        except KeyError:
            self.misses += 1
        if len(entries) > _MAX_KEYS:
            self._begin_era()
        if len(self._earlier) > _MAX_KEYS:
            self._earlier.clear()
        missing = {key for key in keys if key not in entries}
        self._facts.check(_fact_keys(missing))
        for key in missing:
            entry = self._earlier.get(key)
            lifetime = self._lifetime(key, entry[2]) if entry else _UNCACHED
            if entry is None or lifetime == _UNCACHED:
                level = self._level(*key)
                entry = (level.role, self.stacks.frame_id(level.frame) if level.frame else 0, level)
                if (lifetime := self._lifetime(key, level)) != _UNCACHED:
                    self._earlier[key] = entry
            if lifetime != _OLD:
                self._passing.append(key)
            if lifetime != _UNCACHED and entry[2].iseq and entry[2].iseq.is_method:
                _, iseq, word = key
                self.sole_methods[iseq] = word if self.sole_methods.get(iseq, word) == word else 0
            entries[key] = entry
        return [entries[key] for key in keys]

    def _begin_era(self) -> None:
        self.era += 1
        self._facts.doubt()
        self._entries.clear()
        self._passing.clear()
        self.sole_methods.clear()
        self._entries[HIDDEN_KEY] = _HIDDEN_ENTRY

    def _lifetime(self, key: Key, level: Level) -> int:
        """That of the trusted facts that `level` was made from."""
        lifetime = _OLD
        for kind, address, value in (("iseq", key[1], level.iseq), ("method", key[2], level.method)):
            if address:
                fact = self._facts.trusted(kind, address)
                if fact is None or fact.value is not value:
                    return _UNCACHED
                if not fact.is_old:
                    lifetime = _YOUNG
        return lifetime

    def _level(self, pc: int, iseq_address: int, word: int) -> Level:
        method = self.methods.behind(word) if word else None
        if not iseq_address:
            if method is None or not method.c_name:
                raise BadMemory("a C frame without a C method")
            name = escape_control_chars(method.prefix + method.c_name)
            return Level(C_METHOD, Frame(name, kind=Kind.C_METHOD), method=method)
        iseq = self._iseqs.get(iseq_address)
        if iseq.is_method and (method is None or method.iseq not in (0, iseq_address)):
            raise BadMemory("a frame with another method's entry")
        return self._ruby_level(pc, iseq, method)

    def _ruby_level(self, pc: int, iseq: Iseq, method: Method | None) -> Level:
        name = iseq.name(method.prefix if method else "")
        line = iseq.line_before(pc)
        pc = 0 if line is None else pc
        if iseq.passes_for_c:
            return Level(self._builtin_role, Frame(name, kind=Kind.C_METHOD), pc, iseq, method)
        frame = Frame(name, iseq.path, line or 0, first_line=iseq.first_line)
        return Level(self._handler_role if iseq.is_handler else RUBY, frame, pc, iseq, method)
