"""Copies the bytes that an iseq's label, path and lines are decoded from (vm_core.h)."""

from contextlib import suppress

from rbsample.ruby.objects.basic import MAX_STRING_BYTES, SLOT_SIZE, is_pointer
from rbsample.ruby.objects.iseqs import TEXT_HEADER, IseqCopy
from rbsample.ruby.objects.lines import index_size
from rbsample.ruby.stack.offsets import ABSENT, Offsets, word_at
from rbsample.target.memory import WORD, BadMemory, Memory, pack_spans

_MAX_NESTED_EVALS = 1000
_MAX_LINE_ENTRIES = 1 << 20
_MAX_CODE_WORDS = 1 << 24
_INT = (1 << 32) - 1


def body_of(memory: Memory, at: Offsets, iseq: int) -> int:
    slot = _slot(memory, iseq)
    if word_at(slot, 0) & at.imemo_mask != at.imemo_iseq:
        raise BadMemory(f"{iseq:#x} is not an iseq")
    return word_at(slot, at.iseq_body)


def copy_iseq(memory: Memory, at: Offsets, address: int) -> IseqCopy:
    """`address` is that of its body. Raises BadMemory."""
    body = memory.read(address, at.body_size)
    label = _text(memory, at, _label(memory, at, body))
    path, real_path = word_at(body, at.body_path), word_at(body, at.body_absolute_path)
    slot = _slot(memory, path)
    if word_at(slot, 0) & at.type_mask == at.type_array:  # from 2.5, if the two differ
        items = slot[at.array_embedded :]
        if not word_at(slot, 0) & at.array_is_embedded:
            items = memory.read(word_at(slot, at.array_pointer), 2 * WORD)
        path, real_path = word_at(items, 0), word_at(items, WORD)
    texts = label, _text(memory, at, path), _text(memory, at, real_path)
    return IseqCopy(body, *texts, _lines(memory, at, body))


def _slot(memory: Memory, value: int) -> bytes:
    return memory.read(value, SLOT_SIZE) if is_pointer(value) else b""


def _label(memory: Memory, at: Offsets, body: bytes) -> int:
    for _ in range(_MAX_NESTED_EVALS + 1):
        if not at.eval_has_parents_label or word_at(body, at.body_type) & _INT != at.body_type_eval:
            return word_at(body, at.body_label)
        body = memory.read(body_of(memory, at, word_at(body, at.body_parent_iseq)), at.body_size)
    raise BadMemory("evals without end")


def _text(memory: Memory, at: Offsets, value: int) -> bytes:
    slot = _slot(memory, value)
    flags, length, pointer = (word_at(slot, offset) for offset in (0, at.string_length, at.string_pointer))
    if flags & at.type_mask != at.type_string:
        return b""
    if not flags & at.string_is_apart:
        pointer = value + at.string_embedded
        if at.string_length_mask:
            length = (flags & at.string_length_mask) >> at.string_length_shift
    header, size = TEXT_HEADER.pack(flags & at.string_encoding_mask, length), min(length, MAX_STRING_BYTES)
    if not size or 0 <= pointer - value <= SLOT_SIZE - size:
        return header + slot[pointer - value :][:size]
    with suppress(BadMemory):
        return header + memory.read(pointer, size)
    return header


def _lines(memory: Memory, at: Offsets, body: bytes) -> bytes:
    count, words = word_at(body, at.body_line_count) & _INT, word_at(body, at.body_code_words) & _INT
    if count > _MAX_LINE_ENTRIES or words > _MAX_CODE_WORDS:
        raise BadMemory(f"a line table of {count} entries")
    sizes = count * at.line_size, index_size(words) if at.body_line_index != ABSENT and count > 1 else 0
    addresses = word_at(body, at.body_lines), word_at(body, at.body_line_index)
    spans = [span for span in zip(addresses, sizes, strict=True) if span[1]]
    return memory.read_packed(pack_spans(spans), sum(sizes))
