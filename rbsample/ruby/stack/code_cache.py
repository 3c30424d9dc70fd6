"""The code cache: an id for each pair of an iseq and a method entry, for as long as the GC leaves them be.

The pc is no part of the key, since most ticks of a real program meet a new one. An epoch ends whenever the GC
may have freed or moved anything, and an entry of an earlier epoch is checked before it is used.
Twin of code.c.
"""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from operator import attrgetter
from typing import NamedTuple

from rbsample.ruby import gc
from rbsample.ruby.objects.basic import SLOT_SIZE, is_pointer
from rbsample.ruby.objects.iseqs import IseqCopy
from rbsample.ruby.stack.copy import GC_COUNTER_BYTES, gc_spans, remember
from rbsample.ruby.stack.iseq_copy import copy_iseq
from rbsample.ruby.stack.offsets import ABSENT, Offsets, word_at
from rbsample.target.fingerprint import NO_FINGERPRINT, Fingerprint
from rbsample.target.memory import WORD, BadMemory, Memory, pack_spans

# Ids that stand for no code: where another fiber's frames begin, and where frames are left out.
FIBER, CUT, FIRST_CODE = range(3)
NEVER = (1 << 63) - 1

_MAX_CODES = 400_000
_MAX_ISEQ_BYTES = 128 << 20  # that have not yet been taken
_PROMPT_NAMING_NS = 30_000_000_000  # of owners, after one could not be named in time
_NO_COPY = IseqCopy(b"", b"", b"", b"", b"")
_INT = (1 << 32) - 1


class NewOwner(NamedTuple):
    """The class or module of some methods, which has an id and is yet to be named."""

    id: int
    process: int
    address: int


class NewCode(NamedTuple):
    """Code that has an id, and is yet to be named."""

    id: int
    process: int
    owner: int  # its id, or 0 for code outside any method
    iseq: int  # 0 for a C method
    type: int  # these three are of the rb_method_definition_t (method.h)
    function: int
    name: int  # an ID
    copy: IseqCopy  # whose parts are empty if there is no iseq, or it could not be read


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
    is_shared: bool = False  # another method may have the same definition


_METHOD = slice(Identity._fields.index("method"), None)


class _Age(Enum):
    """A minor collection leaves old objects alone."""

    YOUNG = 0
    YOUNG_METHOD = 1  # all is old but the method entry
    OLD = 2


class _Found(NamedTuple):
    identity: Identity
    age: _Age
    has_old_owner: bool


@dataclass(slots=True)
class CodeRecord:
    identity: Identity
    owner: int
    iseq_names: Fingerprint
    is_void: bool = False  # it could not be named
    first_local: int = -1  # of watched code: how far below ep that lies


@dataclass(slots=True)
class OwnerRecord:
    identity: Identity  # of the first code that was seen of it
    process: int  # where it was first seen
    gc_state: bytes  # and when
    epoch: int  # within which it stays put
    can_wait: bool
    name: Fingerprint | None = None  # once it has one
    is_permanent: bool = False  # that name
    is_void: bool = False


class Codes:
    """The code of all processes, by id. A process and its forks share what any of them has met."""

    def __init__(self) -> None:
        self.records: dict[int, CodeRecord] = {}
        self.owners: dict[int, OwnerRecord] = {}
        self.shared_codes: dict[tuple[int, int, int], int] = {}  # by family, iseq and method
        self.shared_owners: dict[tuple[int, int], int] = {}  # by family and address
        self.new_owners: list[NewOwner] = []
        self.new: list[NewCode] = []
        self.new_bytes = 0
        self.naming_due_ns = NEVER
        self.counters: Counter[str] = Counter()

    def take_new(self) -> tuple[list[NewOwner], list[NewCode]]:
        taken = self.new_owners, self.new
        self.new_owners, self.new, self.new_bytes, self.naming_due_ns = [], [], 0, NEVER
        return taken

    def forget(self) -> None:
        for table in (self.records, self.owners, self.shared_codes, self.shared_owners):
            table.clear()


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
        self._major_epoch_before_compaction = 0  # while the GC compacts, if we saw the epoch before
        self._settled_majors: int | None = None
        self._gc_state = b""
        self._prompt_until_ns = 0

    def read_gc(self) -> bytes:
        spans = gc_spans(self._at)
        return (
            self._memory.read_packed(pack_spans(spans), WORD + GC_COUNTER_BYTES) if self._at.gc_flags else b""
        )

    def note_gc(self, state: bytes) -> None:
        """Takes the GC's state at the copy that is to be unwound. With none, any collection may have run."""
        self._gc_state = state
        progress = gc.gc_progress(state, self._at.gc_bits)
        is_only_marking = progress % 3 == 0 and progress == self._gc_progress + 1  # which frees nothing
        if self.codes.new_owners and gc.is_major_marking(state, self._at.gc_bits):
            self.codes.naming_due_ns = 0  # the last chance
        if state and (progress <= self._gc_progress or is_only_marking):
            return
        has_begun_compacting = gc.is_compacting(state, self._at.gc_bits) and progress <= self._gc_progress + 2
        self._major_epoch_before_compaction = self._major_epoch if has_begun_compacting else 0
        collections_before = max(self._gc_progress - 2, 0) // 3  # that were past their marking
        self._gc_progress = progress
        self.epoch += 1
        self.forget_methods()
        majors = self._swept_majors(state)
        if majors is None or majors != self._settled_majors:
            if self._settled_majors is not None:
                self._collections_before_major = collections_before
            self._settled_majors = majors if gc.is_settled(progress) else None
            self._major_epoch = self.epoch
            self.sole_methods.clear()
            if self.codes.new_owners:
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

    def name_owner(self, owner_id: int, name: Fingerprint) -> bool:
        """Its name has just been read. False if, by then, another object may have had its address."""
        owner = self.codes.owners[owner_id]
        try:
            self.note_gc(now := self.read_gc())
            is_untouched = owner.can_wait and (
                owner.epoch == self._epoch_of(is_old=True)
                # An epoch also ends if the counters were caught between two increments.
                or self._swept_majors(now) == self._swept_majors(owner.gc_state)
            )
            is_doubted = (
                now and not is_untouched and gc.may_have_reused(owner.gc_state, now, self._at.gc_bits)
            )
            if is_doubted and not self._has_outlived_collections(owner, now):
                self._prompt_until_ns = time.monotonic_ns() + _PROMPT_NAMING_NS
                return False
        except BadMemory:
            return False
        owner.name = name
        return True

    def _swept_majors(self, state: bytes) -> int | None:
        return gc.swept_majors(state, self._at.gc_bits)

    def _has_outlived_collections(self, owner: OwnerRecord, now: bytes) -> bool:
        """Whatever took its address after a collection is young until the next one."""
        majors, collections = (
            self._swept_majors(owner.gc_state),
            gc.gc_progress(owner.gc_state, self._at.gc_bits) // 3,
        )
        if owner.can_wait and majors is not None and self._swept_majors(now) == majors + 1:
            collections = self._collections_before_major + 1
        if gc.gc_progress(now, self._at.gc_bits) // 3 > collections:
            return False
        found, _, is_old = self._identify(Identity(owner=owner.identity.owner))
        is_same = is_old and found.owner_class == owner.identity.owner_class
        return is_same and self._recheck_method(owner.identity, 0) is not None

    def _epoch_of(self, is_old: bool) -> int:
        """Within it, an object of this age stays put."""
        return 2 * self._major_epoch if is_old else 2 * self.epoch + 1

    def _owner_holds(self, owner_id: int, is_old: bool) -> bool:
        if not owner_id:
            return True
        owner = self.codes.owners[owner_id]
        if owner.name is None:
            return not owner.is_void and (owner.process, owner.epoch) == (
                self._process,
                self._epoch_of(is_old),
            )
        return owner.name.holds(self._memory)

    def _find_owner(self, it: Identity, is_old: bool) -> int:
        codes, key = self.codes, (self._family, it.owner)
        known = codes.shared_owners.get(key)
        if known and self._owner_holds(known, is_old):
            return known
        # A young owner may be freed at once. An old one can't be before a major collection, and so can wait.
        can_wait = is_old and self._settled_majors is not None
        is_last_chance = gc.is_major_marking(self._gc_state, self._at.gc_bits)
        if not can_wait or is_last_chance or time.monotonic_ns() < self._prompt_until_ns:
            codes.naming_due_ns = 0
        owner = codes.shared_owners[key] = len(codes.owners) + 1
        codes.owners[owner] = OwnerRecord(it, self._process, self._gc_state, self._epoch_of(is_old), can_wait)
        codes.new_owners.append(NewOwner(owner, self._process, it.owner))
        return owner

    def _cached(self, iseq: int, method: int) -> int:
        """0 unless the cache has it, and it still holds."""
        code, age, checked = self._entries.get((iseq, method)) or (
            self.codes.shared_codes.get((self._family, iseq, method), 0),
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
        it, major_epoch = record.identity, self._major_epoch_before_compaction
        if major_epoch and checked >= (major_epoch if age is _Age.OLD else self.epoch - 1):
            return age if self._is_not_displaced(it) else None
        if age is _Age.YOUNG_METHOD and checked >= self._major_epoch:
            return self._recheck_method(it, 0)
        if age is not _Age.YOUNG and self._lives_with_definition(it):
            block = 0 if it.iseq == it.function else it.iseq  # which compaction may have moved
            age_now = self._recheck_method(it, block)
            if age_now is None or (not it.is_shared and self.codes.owners[record.owner].is_permanent):
                return age_now  # a definition that is not shared has one owner, and keeps it
            return age_now if self._owner_holds(record.owner, age_now is not _Age.YOUNG) else None
        found, age, has_old_owner = self._identify(it)
        is_same = found == it and self._owner_holds(record.owner, has_old_owner)
        return age if is_same and record.iseq_names.holds(self._memory) else None

    def _is_not_displaced(self, it: Identity) -> bool:
        """Of code that held just before a compaction that is still going on (gc_compact_plane).

        Its names may have moved, and the pages that are being emptied can't be read. But only an object
        that has moved can have taken its address.
        """
        try:
            found = self._identify(Identity(it.iseq, method=it.method)).identity
        except BadMemory:
            return True
        fields = attrgetter("body", "definition", "owner", "called_id")
        return fields(found) == fields(it)

    def _recheck_method(self, it: Identity, iseq: int) -> _Age | None:
        """Reads only the method entry, its definition, and the slot of `iseq` unless that is 0."""
        found, age, _ = self._identify(Identity(iseq, method=it.method, definition=it.definition))
        is_same = (found.owner, found[_METHOD]) == (it.owner, it[_METHOD])
        return age if is_same and (not iseq or found.body == it.body) else None

    def _lives_with_definition(self, it: Identity) -> bool:
        """A definition keeps its iseq alive, and that one its blocks."""
        is_ruby = it.type == self._at.definition_type_iseq
        return bool(it.serial) and (not it.iseq or (is_ruby and it.function in (it.iseq, it.parent)))

    def _add(self, iseq: int, method: int) -> int:
        codes = self.codes
        codes.counters["cache_misses"] += 1
        addresses = self._identify(Identity(iseq, method=method)).identity
        it, age, has_old_owner = self._identify(addresses)
        if self._at.definition_owner != ABSENT and it.owner != addresses.owner:  # of an alias
            addresses = addresses._replace(owner=it.owner)
            it, age, has_old_owner = self._identify(addresses)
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
        if len(codes.records) >= _MAX_CODES or codes.new_bytes > _MAX_ISEQ_BYTES:
            raise BadMemory("more code than the cache can hold")
        owner = self._find_owner(it, has_old_owner) if method else 0
        copy, iseq_names = _NO_COPY, NO_FINGERPRINT
        if iseq:
            with suppress(BadMemory):
                copy, iseq_names = copy_iseq(self._memory, self._at, it.body)
        due_ns = time.monotonic_ns() + self.defer_ns if copy.body or not iseq else 0
        codes.naming_due_ns = min(codes.naming_due_ns, due_ns)
        code = codes.shared_codes[self._family, iseq, method] = FIRST_CODE + len(codes.records)
        codes.records[code] = CodeRecord(it, owner, iseq_names)
        codes.new.append(NewCode(code, self._process, owner, iseq, it.type, it.function, it.name, copy))
        codes.new_bytes += sum(map(len, copy))
        return self._trust(code, age)

    def _trust(self, code: int, age: _Age) -> int:
        it = self.codes.records[code].identity
        if it.is_method:
            is_sole = self.sole_methods.get(it.iseq, it.method) == it.method
            self.sole_methods[it.iseq] = it.method if is_sole else 0
        self._entries[it.iseq, it.method] = code, age, self.epoch
        return code

    def _identify(self, known: Identity) -> _Found:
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
        is_alias = word_at(method, at.method_called_id) != word_at(definition, at.definition_id)
        original = word_at(definition, at.definition_owner) if is_alias else 0
        found = Identity(
            iseq=known.iseq,
            body=word_at(iseq, at.iseq_body),
            is_method=body_type == at.body_type_method,
            parent=0 if body_type == at.body_type_eval else word_at(body, at.body_parent_iseq),
            start=word_at(body, at.body_code),
            words=word_at(body, at.body_code_words) & _INT,
            calls=word_at(body, at.body_calls),
            calls_size=calls * at.call_size,
            owner=(original or word_at(method, at.method_owner)) if method else known.owner,
            owner_class=word_at(owner, WORD),
            method=known.method,
            definition=word_at(method, at.method_definition),
            called_id=word_at(method, at.method_called_id),
            type=word_at(definition, 0) & at.definition_type_mask,
            function=word_at(definition, at.definition_code),
            name=word_at(definition, at.definition_id),
            serial=word_at(definition, at.definition_serial),
            is_shared=bool(word_at(definition, 0) & at.definition_sharing_mask),
        )
        is_young = [slot and word_at(slot, 0) & at.flag_old != at.flag_old for slot in (iseq, owner, method)]
        age = _Age.YOUNG if any(is_young[:2]) else _Age.YOUNG_METHOD if is_young[2] else _Age.OLD
        return _Found(found, age, not is_young[1])
