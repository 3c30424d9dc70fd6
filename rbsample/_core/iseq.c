// Copies the bytes that Python decodes an iseq's label, path and lines from, so that the GC can't take them
// first. Twin: rbsample/ruby/stack/iseq_copy.py.
#include "core.h"

#define MAX_TEXT_BYTES 16384
#define MAX_NESTED_EVALS 1000
#define MAX_LINE_ENTRIES (1 << 20)
#define MAX_LINE_ENTRY_BYTES 32
#define MAX_CODE_WORDS (1 << 24)

// The succinct index of iseq.c.
#define IMMEDIATE_POSITIONS 54
#define POSITIONS_PER_WORD 9
#define BLOCK_POSITIONS 512
#define BLOCK_BYTES 80

typedef struct {
    Core *core;
    Process *process;
    Fingerprint *fingerprint;
} Copying;

static bool note(const Copying *copying, Span span, const void *data) {
    return allocated(copying->core, buffer_append(&copying->fingerprint->spans, &span, sizeof span) &&
                                        buffer_append(&copying->fingerprint->data, data, span.size));
}

static bool read_noted(const Copying *copying, u64 address, u64 size, void *into) {
    return read_bytes(copying->core, copying->process, address, size, into) &&
           note(copying, (Span){address, size}, into);
}

// All zeros for a value that is no object.
static bool read_slot(const Copying *copying, u64 value, uint8_t *slot) {
    memset(slot, 0, SLOT_SIZE);
    return !is_pointer(value) || read_noted(copying, value, SLOT_SIZE, slot);
}

static bool has_type(const Offsets *at, const uint8_t *slot, u64 type) {
    return (word_at(slot, SLOT_SIZE, 0) & at->type_mask) == type;
}

// Adds nothing for anything but a String, and only the header if its bytes can't be read.
static bool add_text(const Copying *copying, u64 value, const uint8_t *slot) {
    const Offsets *at = &copying->process->at;
    Buffer *bytes = &copying->core->iseq_bytes;
    if (!has_type(at, slot, at->type_string)) {
        return true;
    }
    u64 flags = word_at(slot, SLOT_SIZE, 0);
    u64 length = word_at(slot, SLOT_SIZE, at->string_length);
    u64 pointer = word_at(slot, SLOT_SIZE, at->string_pointer);
    if (!(flags & at->string_is_apart)) {
        pointer = value + at->string_embedded;
        length = at->string_length_mask ? (flags & at->string_length_mask) >> at->string_length_shift % 64
                                        : length;
    }
    u64 header[] = {flags & at->string_encoding_mask, length};
    u64 size = MIN(length, MAX_TEXT_BYTES);
    uint8_t *text = buffer_append(bytes, header, sizeof header) ? buffer_extend(bytes, size) : NULL;
    if (!allocated(copying->core, text)) {
        return false;
    }
    if (size <= SLOT_SIZE && pointer - value <= SLOT_SIZE - size) {
        memcpy(text, slot + (pointer - value), size);
    } else if (size && !read_noted(copying, pointer, size, text)) {
        bytes->size -= size;
    }
    return true;
}

static bool copy_text(const Copying *copying, u64 value) {
    uint8_t slot[SLOT_SIZE];
    return read_slot(copying, value, slot) && add_text(copying, value, slot);
}

static bool copy_label(const Copying *copying, const uint8_t *body) {
    const Offsets *at = &copying->process->at;
    uint8_t slot[SLOT_SIZE];
    uint8_t parent[MAX_STRUCT];
    for (int evals = 0; evals <= MAX_NESTED_EVALS; evals++, body = parent) {
        if (!at->eval_has_parents_label ||
            (uint32_t)word_at(body, at->body_size, at->body_type) != at->body_type_eval) {
            return copy_text(copying, word_at(body, at->body_size, at->body_label));
        }
        if (!read_slot(copying, word_at(body, at->body_size, at->body_parent_iseq), slot) ||
            (word_at(slot, SLOT_SIZE, 0) & at->imemo_mask) != at->imemo_iseq ||
            !read_noted(copying, word_at(slot, SLOT_SIZE, at->iseq_body), at->body_size, parent)) {
            break;
        }
    }
    return false;
}

// From 2.5 a path that differs from the real one is in an Array with it. Gives the real one, or else 0.
static bool copy_path(const Copying *copying, u64 value, u64 *real) {
    const Offsets *at = &copying->process->at;
    uint8_t slot[SLOT_SIZE];
    if (!read_slot(copying, value, slot)) {
        return false;
    }
    if (!has_type(at, slot, at->type_array)) {
        return add_text(copying, value, slot);
    }
    u64 paths[] = {word_at(slot, SLOT_SIZE, at->array_embedded),
                   word_at(slot, SLOT_SIZE, at->array_embedded + WORD)};
    if (!(word_at(slot, SLOT_SIZE, 0) & at->array_is_embedded) &&
        !read_noted(copying, word_at(slot, SLOT_SIZE, at->array_pointer), sizeof paths, paths)) {
        return false;
    }
    *real = paths[1];
    return copy_text(copying, paths[0]);
}

static u64 index_size(u64 words) {
    u64 immediate = MIN(words, IMMEDIATE_POSITIONS);
    return (immediate + POSITIONS_PER_WORD - 1) / POSITIONS_PER_WORD * WORD +
           (words - immediate + BLOCK_POSITIONS - 1) / BLOCK_POSITIONS * BLOCK_BYTES;
}

// The body, which says where in the file the code starts and ends, is fingerprint enough for these.
static bool copy_lines(Core *core, Process *process, const uint8_t *body) {
    const Offsets *at = &process->at;
    u64 count = (uint32_t)word_at(body, at->body_size, at->body_line_count);
    u64 words = (uint32_t)word_at(body, at->body_size, at->body_code_words);
    if (count > MAX_LINE_ENTRIES || words > MAX_CODE_WORDS || at->line_size > MAX_LINE_ENTRY_BYTES) {
        return false;
    }
    bool has_index = at->body_line_index != ABSENT && count > 1;
    Span spans[] = {{word_at(body, at->body_size, at->body_lines), count * at->line_size},
                    {word_at(body, at->body_size, at->body_line_index), has_index ? index_size(words) : 0}};
    void *room = buffer_extend(&core->iseq_bytes, spans[0].size + spans[1].size);
    return allocated(core, room) && read_spans(core, process, spans, 2, room);
}

// Appends an IseqCopy's parts to Core.iseq_bytes, and gives the code their ends and their fingerprint.
bool copy_iseq(Core *core, Process *process, const uint8_t *body, Code *code) {
    const Offsets *at = &process->at;
    const Copying copying = {core, process, &code->iseq_names};
    const Buffer *bytes = &core->iseq_bytes;
    u64 real = word_at(body, at->body_size, at->body_absolute_path);
    size_t *end = code->iseq_parts;
    *end++ = bytes->size;
    bool is_copied = note(&copying, (Span){code->identity.body, at->body_size}, body) &&
                     allocated(core, buffer_append(&core->iseq_bytes, body, at->body_size));
    *end++ = bytes->size;
    is_copied = is_copied && copy_label(&copying, body);
    *end++ = bytes->size;
    is_copied = is_copied && copy_path(&copying, word_at(body, at->body_size, at->body_path), &real);
    *end++ = bytes->size;
    is_copied = is_copied && copy_text(&copying, real);
    *end++ = bytes->size;
    is_copied = is_copied && copy_lines(core, process, body);
    *end = bytes->size;
    if (!is_copied) {
        core->iseq_bytes.size = code->iseq_parts[0];
        memset(code->iseq_parts, 0, sizeof code->iseq_parts);
    }
    return is_copied;
}
