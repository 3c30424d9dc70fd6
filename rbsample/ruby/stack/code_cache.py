"""The code cache: an id for each pair of an iseq and a method entry, for as long as the GC leaves them be.

The pc is no part of the key, since most ticks of a real program meet a new one. An epoch ends whenever the GC
may have freed or moved anything, and an entry of an earlier epoch is checked before it is used.
Twin of code.c.
"""

import time
from collections import Counter
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from rbsample.ruby import gc
from rbsample.ruby.objects.basic import SLOT_SIZE, is_pointer
from rbsample.ruby.stack.copy import GC_COUNTER_BYTES, remember
from rbsample.ruby.stack.offsets import Offsets, word_at
from rbsample.target.fingerprint import Fingerprint
from rbsample.target.memory import WORD, BadMemory, Memory, pack_spans

# Ids that stand for no code: where another fiber's frames begin, and where frames are left out.
FIBER, CUT, FIRST_CODE = range(3)
NEVER = (1 << 63) - 1

_MAX_CODES = 400_000
_INT = (1 << 32) - 1


class NewCode(NamedTuple):
    """Code that has an id, and is yet to be named."""

    id: int
    process: int
    epoch: int  # within which its objects stay put, or 0 if they are young
    iseq: int  # 0 for a C method
    body: int
    method: int  # the rb_callable_method_entry_t (method.h), or 0; the rest is what that held
    owner: int
    type: int
    function: int
    name: int  # an ID


class Fingerprints(NamedTuple):
    """Of a piece of code's names."""

    owner: Fingerprint
    iseq: Fingerprint


class Identity(NamedTuple):
    """What tells one piece of code from another that later has its addresses."""

    iseq: int = 0
    body: int = 0
    is_method: bool = False
    parent: int = 0  # the iseq that keeps this one alive, as none does for an eval's
    start: int = 0  # of its instructions
    words: int = 0
    calls: int = 0
    calls_size: int = 0
    owner: int = 0
    owner_class: int = 0
    method: int = 0  # from here on it may be young on its own
    definition: int = 0
    called_id: int = 0
    type: int = 0
    function: int = 0
    name: int = 0
    serial: int = 0  # of the definition, which no later one in this process gets (vm_method.c)


_WITHOUT_METHOD = slice(Identity._fields.index("method"))
_METHOD = slice(_WITHOUT_METHOD.stop, None)


class _Age(Enum):
    """A minor collection leaves old objects alone."""

    YOUNG = 0
    CAN_WAIT = 1  # all is old but the method entry, which is not read again when the code is named
    OLD = 2


@dataclass(slots=True)
class CodeRecord:
    identity: Identity
    process: int  # where it was first seen
    gc_state: bytes  # and when
    epoch: int  # as in NewCode
    fingerprints: Fingerprints | None = None  # once it has names
    is_void: bool = False  # it could not be named
    first_local: int = -1  # of watched code: how far below ep that lies


class Codes:
    """The code of all processes, by id. A process and its forks share what any of them has named."""

    def __init__(self) -> None:
        self.records: dict[int, CodeRecord] = {}
        self.named: dict[tuple[int, int, int], int] = {}  # by family, iseq and method
        self.new: list[NewCode] = []
        self.naming_due_ns = NEVER
        self.counters: Counter[str] = Counter()

    def take_new(self) -> list[NewCode]:
        new, self.new, self.naming_due_ns = self.new, [], NEVER
        return new


class CodeCache:
    """One process's view of the code."""

    def __init__(self, codes: Codes, memory: Memory, at: Offsets, process: int = 0, family: int = 0) -> None:
        self.codes = codes
        self.defer_ns = 0
        self.epoch = 1
        self.sole_methods: dict[int, int] = {}  # by iseq: the only method entry that it has been seen with
        self._memory = memory
        self._at = at
        self._process, self._family = process, family
        self._entries: dict[tuple[int, int], tuple[int, _Age, int]] = {}  # id, age, epoch when checked
        self._methods: dict[int, int] = {}
        self._major_epoch = self._gc_progress = self._collections_before_major = 0
        self._settled_majors: int | None = None
        self._gc_state = b""

    def read_gc(self) -> bytes:
        spans = [(self._at.gc_flags, WORD), (self._at.gc_counters, GC_COUNTER_BYTES)]
        return (
            self._memory.read_packed(pack_spans(spans), WORD + GC_COUNTER_BYTES) if self._at.gc_flags else b""
        )

    def note_gc(self, state: bytes) -> None:
        """Takes the GC's state at the copy that is to be unwound. With none, any collection may have run."""
        self._gc_state = state
        progress = gc.gc_progress(state)
        is_only_marking = progress % 3 == 0 and progress == self._gc_progress + 1  # which frees nothing
        if state and (progress <= self._gc_progress or is_only_marking):
            return
        collections_before, self._gc_progress = self._gc_progress // 3, progress
        self.epoch += 1
        self.forget_methods()
        majors = gc.major_collections(state)
        if majors is None or majors != self._settled_majors:
            if self._settled_majors is not None:
                self._collections_before_major = collections_before
            self._settled_majors = majors if gc.is_settled(progress) else None
            self._major_epoch = self.epoch
            self.sole_methods.clear()
            if self.codes.new:
                self.codes.naming_due_ns = 0

    def forget(self) -> None:
        self._entries.clear()

    def forget_methods(self) -> None:
        self._methods.clear()

    def method_entry(self, word: int) -> int:
        """What an environment's `ep[VM_ENV_DATA_INDEX_ME_CREF]` names, as in rb_vm_frame_method_entry.

        0 if that is a lexical scope. The holder of $~ and $_ keeps the word that it displaced.
        """
        if word and word not in self._methods:
            at, method = self._at, word
            for is_first in (True, False):
                slot = self._memory.read(method, SLOT_SIZE)
                kind = word_at(slot, 0) & at.imemo_mask
                if kind not in (at.imemo_method, at.imemo_svar, at.imemo_cref):
                    raise BadMemory("an environment without a method entry")
                if kind != at.imemo_method:
                    method = word_at(slot, at.svar_method) if kind == at.imemo_svar and is_first else 0
                if kind == at.imemo_method or not method:
                    break
            remember(self._methods, word, method)
        return self._methods.get(word, 0)

    def find(self, iseq: int, word: int) -> int:
        if code := self._cached(iseq, word):
            return code
        method = self.method_entry(word)
        return (method != word and self._cached(iseq, method)) or self._add(iseq, method)

    def name(self, code: int, fingerprints: Fingerprints) -> bool:
        """Its names have just been read. False if, by then, other objects may have had its addresses."""
        record = self.codes.records[code]
        known = record.identity
        try:
            self.note_gc(now := self.read_gc())
            if now and record.epoch != self._major_epoch and gc.may_have_reused(record.gc_state, now):
                # Whatever took its addresses after a major collection is young until the next collection.
                if not record.epoch or self._gc_progress // 3 > self._collections_before_major + 1:
                    return False
                found, age = self._identify(known._replace(method=0, definition=0))
                if age is _Age.YOUNG or found[_WITHOUT_METHOD] != known[_WITHOUT_METHOD]:
                    return False
        except BadMemory:
            return False
        record.fingerprints = fingerprints
        self.codes.named[self._family, known.iseq, known.method] = code
        return True

    def _cached(self, iseq: int, method: int) -> int:
        """0 unless the cache has it, and it still holds."""
        code, age, checked = self._entries.get((iseq, method)) or (
            self.codes.named.get((self._family, iseq, method), 0),
            _Age.YOUNG,
            0,
        )
        if not code or (record := self.codes.records[code]).is_void:
            return 0
        if checked and checked >= (self._major_epoch if age is _Age.OLD else self.epoch):
            return code
        self.codes.counters["cache_rechecks"] += 1
        try:
            age_now = self._recheck(record, age, checked)
        except BadMemory:
            return 0
        return self._trust(code, age_now) if age_now else 0

    def _recheck(self, record: CodeRecord, age: _Age, checked: int) -> _Age | None:
        """Its age by now, or None if it has changed. It reads no more than the collections since call for."""
        it, fingerprints = record.identity, record.fingerprints
        if age is _Age.CAN_WAIT and checked >= self._major_epoch:
            return self._recheck_method(it, 0)
        if age is not _Age.YOUNG and fingerprints and self._lives_with_definition(it):
            block = 0 if it.iseq == it.function else it.iseq  # which compaction may have moved
            return self._recheck_method(it, block) if fingerprints.owner.holds(self._memory) else None
        found, age = self._identify(it)
        if found != it:
            return None
        if fingerprints:
            return age if all(each.holds(self._memory) for each in fingerprints) else None
        return age if record.epoch and age is not _Age.YOUNG else None

    def _recheck_method(self, it: Identity, iseq: int) -> _Age | None:
        """Reads only the method entry, its definition, and the slot of `iseq` unless that is 0."""
        found, age = self._identify(Identity(iseq, method=it.method, definition=it.definition))
        is_same = (found.owner, found[_METHOD]) == (it.owner, it[_METHOD])
        return age if is_same and (not iseq or found.body == it.body) else None

    def _lives_with_definition(self, it: Identity) -> bool:
        """A definition keeps its iseq alive, and that one its blocks."""
        is_ruby = it.type == self._at.definition_type_iseq
        return bool(it.serial) and (not it.iseq or (is_ruby and it.function in (it.iseq, it.parent)))

    def _add(self, iseq: int, method: int) -> int:
        codes = self.codes
        codes.counters["cache_misses"] += 1
        addresses, _ = self._identify(Identity(iseq, method=method))
        it, age = self._identify(addresses)
        has_moved = (it.body, it.definition, it.owner) != (
            addresses.body,
            addresses.definition,
            addresses.owner,
        )
        if has_moved or (iseq and not it.body) or (method and not it.definition):
            raise BadMemory("a frame whose code is no code")
        is_ruby = method and it.type == self._at.definition_type_iseq
        if not iseq and (is_ruby or not method):
            raise BadMemory("a C frame without a C method")
        if it.is_method and (not method or (is_ruby and it.function != iseq)):
            raise BadMemory("a frame with another method's entry")
        if len(codes.records) >= _MAX_CODES:
            raise BadMemory("more code than the cache can hold")
        # Young code may be freed at once. Old code can't be before a major collection, and so can wait.
        can_wait = age is not _Age.YOUNG and self._settled_majors is not None
        codes.naming_due_ns = min(codes.naming_due_ns, time.monotonic_ns() + self.defer_ns if can_wait else 0)
        code, epoch = FIRST_CODE + len(codes.records), self._major_epoch if can_wait else 0
        codes.records[code] = CodeRecord(it, self._process, self._gc_state, epoch)
        codes.new.append(
            NewCode(
                code, self._process, epoch, iseq, it.body, method, it.owner, it.type, it.function, it.name
            )
        )
        return self._trust(code, age)

    def _trust(self, code: int, age: _Age) -> int:
        it = self.codes.records[code].identity
        if it.is_method:
            is_sole = self.sole_methods.get(it.iseq, it.method) == it.method
            self.sole_methods[it.iseq] = it.method if is_sole else 0
        self._entries[it.iseq, it.method] = code, age, self.epoch
        return code

    def _identify(self, known: Identity) -> tuple[Identity, _Age]:
        """Reads the structs that `known` has addresses for. Once those are all known, that takes one call."""
        at = self._at
        spans = [
            (known.iseq, SLOT_SIZE),
            (known.body, at.body_size),
            (known.method, SLOT_SIZE),
            (known.definition, at.definition_size),
            (known.owner if is_pointer(known.owner) else 0, 2 * WORD),
        ]
        wanted = [span for span in spans if span[0]]
        data = self._memory.read_packed(pack_spans(wanted), sum(size for _, size in wanted))
        parts = []
        for address, size in spans:
            parts.append(data[:size] if address else b"")
            data = data[len(parts[-1]) :]
        iseq, body, method, definition, owner = parts
        for slot, kind in ((iseq, at.imemo_iseq), (method, at.imemo_method)):
            if slot and word_at(slot, 0) & at.imemo_mask != kind:
                raise BadMemory("a frame whose code is no code")
        calls = (word_at(body, at.body_call_count) & _INT) + 2 * (
            word_at(body, at.body_keyword_call_count) & _INT
        )
        body_type = word_at(body, at.body_type) & _INT if body else None
        found = Identity(
            iseq=known.iseq,
            body=word_at(iseq, at.iseq_body),
            is_method=body_type == at.body_type_method,
            parent=0 if body_type == at.body_type_eval else word_at(body, at.body_parent_iseq),
            start=word_at(body, at.body_code),
            words=word_at(body, at.body_code_words) & _INT,
            calls=word_at(body, at.body_calls),
            calls_size=calls * at.call_size,
            owner=word_at(method, at.method_owner) if method else known.owner,
            owner_class=word_at(owner, WORD),
            method=known.method,
            definition=word_at(method, at.method_definition),
            called_id=word_at(method, at.method_called_id),
            type=word_at(definition, 0) & at.definition_type_mask,
            function=word_at(definition, at.definition_code),
            name=word_at(definition, at.definition_id),
            serial=word_at(definition, at.definition_serial),
        )
        is_young = [slot and word_at(slot, 0) & at.flag_old != at.flag_old for slot in (iseq, owner, method)]
        return found, _Age.YOUNG if any(is_young[:2]) else _Age.CAN_WAIT if is_young[2] else _Age.OLD
