// An id for each pair of an iseq and a method entry. Code with the same names and lines has the same id, in
// every process, so Python names it once however often it is read.
#include "core.h"

#define MAX_PARENTS 1000
#define MAX_LINE_ENTRIES (1 << 20)
#define MAX_LINE_ENTRY_BYTES 16
#define MAX_CODE_WORDS (1 << 24)
#define ISEQ_BYTES 24 // as far as the pointer to its body
#define METHOD_SPANS 3
#define RECHECKS_PER_READ (FEW_SPANS / METHOD_SPANS)

// The succinct index of iseq.c.
#define IMMEDIATE_POSITIONS 54
#define POSITIONS_PER_WORD 9
#define BLOCK_POSITIONS 512
#define BLOCK_BYTES 80

// The values of an entry of the cache.
enum { ID, DEFINITION, METHOD_HASH };
#define IS_BLOCK 1 // a bit of DEFINITION

typedef struct {
    uint8_t iseq[ISEQ_BYTES], method[SLOT_SIZE], body[MAX_STRUCT], definition[MAX_STRUCT];
} Structs;

// What Python gets of new code, before its body and its line table. NAMES in codes.py has the same fields.
typedef struct {
    i64 process, label, path, real_path, method_name;
    ClassName owner;
    u64 type, function;
} Names;

// The method entry that the word of an environment names, or 0 if it holds a lexical scope instead.
bool method_entry(Core *core, Process *process, u64 word, u64 *method) {
    const Offsets *at = &process->at;
    const u64 *known = word ? recall(core, process, KNOWN_METHOD, word) : &word;
    *method = known ? *known : word;
    for (int hops = 0; !known && *method; hops++) {
        uint8_t slot[SLOT_SIZE];
        if (!read_bytes(core, process, *method, SLOT_SIZE, slot)) {
            return false;
        }
        u64 type = word_at(slot, SLOT_SIZE, 0) & at->imemo_mask;
        if (type == at->imemo_method) {
            *remember(core, process, KNOWN_METHOD, word, hops ? YOUNG : lifetime_of(process, slot)) = *method;
            return true;
        }
        if (type != at->imemo_svar && type != at->imemo_cref) {
            return fail(core, "an environment without a method entry");
        }
        *method = type == at->imemo_svar && !hops ? word_at(slot, SLOT_SIZE, at->svar_method) : 0;
    }
    if (!known) {
        remember(core, process, KNOWN_METHOD, word, YOUNG);
    }
    return true;
}

// A definition has a serial number that no later one gets, and keeps its class, its iseq and that one's
// blocks alive. So these words stand for all that a method's names were derived from.
static u64 method_hash(const Offsets *at, const uint8_t *method, const uint8_t *definition,
                       const uint8_t *block) {
    u64 size = at->definition_size;
    u64 words[] = {
        word_at(method, SLOT_SIZE, 0) & at->imemo_mask,
        word_at(method, SLOT_SIZE, at->method_owner),
        word_at(method, SLOT_SIZE, at->method_definition),
        word_at(method, SLOT_SIZE, at->method_called_id),
        word_at(definition, size, 0) & at->definition_type_mask,
        word_at(definition, size, at->definition_code),
        word_at(definition, size, at->definition_serial),
        (word_at(definition, size, 0) & at->definition_sharing_mask) != 0,
        block ? word_at(block, ISEQ_BYTES, at->iseq_body) : 0,
    };
    return hash_bytes(0, words, sizeof words);
}

static Entry *entry_of(Core *core, const Process *process, u64 iseq, u64 method) {
    return cache_find(&core->cache, key_of(process, KNOWN_CODE, pair(iseq, method)), core->tick);
}

// Compares, in a few calls, the methods of those frames whose entries the GC may have outdated.
void recheck_code(Core *core, Process *process, const ControlFrame *frames, size_t count) {
    const Offsets *at = &process->at;
    for (size_t next = 0; next < count && has_time(core);) {
        Entry *entries[RECHECKS_PER_READ];
        Span spans[FEW_SPANS];
        size_t due = 0;
        for (size_t end = MIN(count, next + 256); next < end && due < RECHECKS_PER_READ; next++) {
            const Place *place = &frames[next].place;
            Entry *entry = entry_of(core, process, place->iseq, place->word);
            if (entry && !is_current(process, entry) && entry->values[DEFINITION]) {
                Span *its = spans + due * METHOD_SPANS;
                its[0] = (Span){place->word, SLOT_SIZE};
                its[1] = (Span){entry->values[DEFINITION] & ~(u64)IS_BLOCK, at->definition_size};
                its[2] = (Span){place->iseq, entry->values[DEFINITION] & IS_BLOCK ? ISEQ_BYTES : 0};
                entries[due++] = entry;
            }
        }
        core->scratch.size = 0;
        uint8_t *method = buffer_extend(&core->scratch, due * (2 * (u64)SLOT_SIZE + at->definition_size));
        bool is_read = due && method && read_spans(core, process, spans, due * METHOD_SPANS, method);
        for (size_t index = 0; is_read && index < due; index++) {
            const uint8_t *block = method + SLOT_SIZE + at->definition_size;
            u64 block_size = spans[index * METHOD_SPANS + 2].size;
            if (entries[index]->values[METHOD_HASH] ==
                method_hash(at, method, method + SLOT_SIZE, block_size ? block : NULL)) {
                entries[index]->epoch = process->epoch & EPOCH_MASK;
                entries[index]->lifetime = lifetime_of(process, method) & 3;
            }
            method += SLOT_SIZE + at->definition_size + block_size;
        }
        core->counters.cache_rechecks += (i64)due;
    }
}

static u64 body_word(const Offsets *at, const uint8_t *body, u64 offset) {
    return word_at(body, at->body_size, offset);
}

static bool is_of_type(const Offsets *at, const uint8_t *body, u64 type) {
    return (uint32_t)body_word(at, body, at->body_type) == type;
}

static bool read_structs(Core *core, Process *process, u64 iseq, u64 method, Structs *read) {
    const Offsets *at = &process->at;
    uint8_t bytes[2 * MAX_STRUCT] = {0};
    Span slots[] = {{iseq, iseq ? ISEQ_BYTES : 0}, {method, method ? SLOT_SIZE : 0}};
    if (!read_spans(core, process, slots, 2, iseq ? read->iseq : read->method)) {
        return false;
    }
    if ((iseq && (word_at(read->iseq, ISEQ_BYTES, 0) & at->imemo_mask) != at->imemo_iseq) ||
        (method && (word_at(read->method, SLOT_SIZE, 0) & at->imemo_mask) != at->imemo_method)) {
        return fail(core, "a frame whose code is no code");
    }
    Span structs[] = {
        {word_at(read->iseq, ISEQ_BYTES, at->iseq_body), iseq ? at->body_size : 0},
        {word_at(read->method, SLOT_SIZE, at->method_definition), method ? at->definition_size : 0}};
    bool is_read = read_spans(core, process, structs, 2, bytes);
    memcpy(read->body, bytes, structs[0].size);
    memcpy(read->definition, bytes + structs[0].size, structs[1].size);
    return is_read;
}

static bool read_parent(Core *core, Process *process, uint8_t *body) {
    const Offsets *at = &process->at;
    u64 address = body_word(at, body, at->body_parent_iseq) + at->iseq_body;
    return read_bytes(core, process, address, WORD, &address) &&
           read_bytes(core, process, address, at->body_size, body);
}

// Whether `owner` is the iseq that keeps this one alive. None does that for an eval's.
static bool lies_within(Core *core, Process *process, const uint8_t *own_body, u64 owner) {
    const Offsets *at = &process->at;
    uint8_t body[MAX_STRUCT];
    memcpy(body, own_body, at->body_size);
    for (int level = 0; level < 8 && !is_of_type(at, body, at->body_type_eval); level++) {
        u64 parent = body_word(at, body, at->body_parent_iseq);
        if (parent == owner || !parent || !read_parent(core, process, body)) {
            return parent == owner;
        }
    }
    return false;
}

// From 2.5 a path that differs from the real one is in an Array with it.
static bool name_iseq(Core *core, Process *process, const uint8_t *own_body, Names *names) {
    const Offsets *at = &process->at;
    uint8_t body[MAX_STRUCT];
    memcpy(body, own_body, at->body_size);
    u64 paths[] = {body_word(at, body, at->body_path), body_word(at, body, at->body_absolute_path)};
    for (int evals = 0; at->eval_has_parents_label && is_of_type(at, body, at->body_type_eval); evals++) {
        if (evals == MAX_PARENTS || !read_parent(core, process, body)) {
            return fail(core, "evals without end");
        }
    }
    u64 path = paths[0];
    const u64 *known = recall(core, process, KNOWN_PATH, path);
    uint8_t slot[SLOT_SIZE];
    if (known && at->body_absolute_path == ABSENT) {
        names->path = (i64)known[0];
        names->real_path = (i64)known[1];
    } else if (read_slot(core, process, path, slot) &&
               (!has_type(process, slot, at->type_array) || array_items(core, process, path, 0, 2, paths)) &&
               name_string(core, process, paths[0], &names->path) &&
               name_string(core, process, paths[1], &names->real_path)) {
        i64 texts[] = {names->path, names->real_path};
        memcpy(remember(core, process, KNOWN_PATH, path, lifetime_of(process, slot)), texts, sizeof texts);
    } else {
        return false;
    }
    return name_string(core, process, body_word(at, body, at->body_label), &names->label) &&
           ((names->label && names->path) || fail(core, "code without a label or a path"));
}

static u64 index_size(u64 words) {
    u64 immediate = MIN(words, IMMEDIATE_POSITIONS);
    return (immediate + POSITIONS_PER_WORD - 1) / POSITIONS_PER_WORD * WORD +
           (words - immediate + BLOCK_POSITIONS - 1) / BLOCK_POSITIONS * BLOCK_BYTES;
}

// Into Core.scratch: the table's entries, and then its index.
static bool copy_lines(Core *core, Process *process, const uint8_t *body) {
    const Offsets *at = &process->at;
    u64 count = (uint32_t)body_word(at, body, at->body_line_count);
    u64 words = (uint32_t)body_word(at, body, at->body_code_words);
    if (count > MAX_LINE_ENTRIES || words > MAX_CODE_WORDS || at->line_size > MAX_LINE_ENTRY_BYTES) {
        return fail(core, "a line table that is too long");
    }
    bool has_index = at->body_line_index != ABSENT && count > 1;
    Span spans[] = {{body_word(at, body, at->body_lines), count * at->line_size},
                    {body_word(at, body, at->body_line_index), has_index ? index_size(words) : 0}};
    core->scratch.size = 0;
    void *room = buffer_extend(&core->scratch, spans[0].size + spans[1].size);
    return fits(core, room) && (!count || read_spans(core, process, spans, 2, room));
}

// Gives Python new code. If its name or its path is a clue, Python names it now and may ask for a watch.
static bool hand_over(Core *core, Process *process, const Names *names, const uint8_t *body, u64 iseq,
                      Code *code) {
    Buffer *new_codes = &core->new_codes;
    size_t start = new_codes->size;
    Code *place = buffer_extend(&core->codes, sizeof *code);
    if (!place || !add_part(new_codes, names, sizeof *names) ||
        !add_part(new_codes, body, iseq ? process->at.body_size : 0) ||
        !add_part(new_codes, core->scratch.data, core->scratch.size)) {
        new_codes->size = start;
        core->codes.size -= place ? sizeof *code : 0;
        return fail(core, "more code than the cache can hold");
    }
    if (names->label < 0 || names->path < 0 || names->method_name < 0) {
        u64 watch = ask(core, process, (Question){.method = "watch", 1, {iseq}});
        add_watch(core);
        code->watch = watch <= COUNT(core->watches, Watch) ? (uint32_t)watch : 0;
    }
    *place = *code;
    return true;
}

static bool add_code(Core *core, Process *process, u64 iseq, u64 method, i64 *id) {
    const Offsets *at = &process->at;
    Structs read;
    memset(&read, 0, offsetof(Structs, body) + at->body_size);
    core->counters.cache_misses++;
    if (!read_structs(core, process, iseq, method, &read)) {
        return false;
    }
    u64 definition_size = method ? at->definition_size : 0;
    u64 type_word = word_at(read.definition, definition_size, 0);
    Names names = {.type = type_word & at->definition_type_mask};
    u64 function = word_at(read.definition, definition_size, at->definition_code);
    u64 calls = (u64)(uint32_t)body_word(at, read.body, at->body_call_count) +
                2 * (u64)(uint32_t)body_word(at, read.body, at->body_keyword_call_count);
    Code code;
    memset(&code, 0, sizeof code); // its padding too, since it is hashed
    code.start = body_word(at, read.body, at->body_code);
    code.words = (uint32_t)body_word(at, read.body, at->body_code_words);
    code.calls = body_word(at, read.body, at->body_calls);
    code.calls_size = calls * at->call_size;
    code.called_id = word_at(read.method, SLOT_SIZE, at->method_called_id);
    code.has_method = method != 0;
    code.is_method = iseq && is_of_type(at, read.body, at->body_type_method);
    bool is_ruby = method && names.type == at->definition_type_iseq;
    if (!iseq && (!method || is_ruby)) {
        return fail(core, "a C frame without a C method");
    }
    if (code.is_method && (!method || (is_ruby && function != iseq))) {
        return fail(core, "a frame with another method's entry");
    }
    names.function = iseq ? 0 : function;
    u64 name = word_at(read.definition, definition_size, at->definition_id);
    u64 owner = name == code.called_id ? 0 : word_at(read.definition, definition_size, at->definition_owner);
    if (!name_class(core, process, owner ? owner : word_at(read.method, SLOT_SIZE, at->method_owner),
                    &names.owner) ||
        !(iseq ? name_iseq(core, process, read.body, &names)
               : name_id(core, process, name, &names.method_name))) {
        return false;
    }
    // A definition that is shared has several owners, and an anonymous class may yet get a name.
    bool is_block = iseq && function != iseq;
    bool has_serial = word_at(read.definition, definition_size, at->definition_serial) && names.owner.text &&
                      !(type_word & at->definition_sharing_mask) &&
                      (!iseq || (is_ruby && (!is_block || lies_within(core, process, read.body, function))));
    if (!copy_lines(core, process, read.body) || !is_copy_current(core, process)) {
        return false;
    }
    u64 content = hash_word(process->layout_hash, (uint32_t)body_word(at, read.body, at->body_first_line));
    content = hash_bytes(hash_bytes(content, &names, sizeof names), &code, sizeof code);
    content = hash_bytes(content, core->scratch.data, core->scratch.size);
    const u64 *known = recall(core, NULL, KNOWN_CONTENT, content);
    *id = known ? (i64)*known : FIRST_CODE + (i64)COUNT(core->codes, Code);
    names.process = process->key;
    if (!known && !hand_over(core, process, &names, read.body, iseq, &code)) {
        return false;
    }
    *remember(core, NULL, KNOWN_CONTENT, content, FOREVER) = (u64)*id;
    if (code.is_method) { // the only method entry that this iseq has been seen with, for unwind.c
        const u64 *sole = recall(core, process, KNOWN_SOLE, iseq);
        u64 only = !sole || *sole == method ? method : 0;
        *remember(core, process, KNOWN_SOLE, iseq, OLD) = only;
    }
    Lifetime lifetime =
        MIN(iseq ? lifetime_of(process, read.iseq) : OLD, method ? lifetime_of(process, read.method) : OLD);
    u64 *values = remember(core, process, KNOWN_CODE, pair(iseq, method), lifetime);
    values[ID] = (u64)*id;
    values[DEFINITION] = has_serial ? word_at(read.method, SLOT_SIZE, at->method_definition) | is_block : 0;
    values[METHOD_HASH] =
        has_serial ? method_hash(at, read.method, read.definition, is_block ? read.iseq : NULL) : 0;
    return true;
}

// `word` is what the frame's environment has in place of a method.
bool find_code(Core *core, Process *process, u64 iseq, u64 word, i64 *id) {
    const u64 *known = recall(core, process, KNOWN_CODE, pair(iseq, word));
    u64 method = word;
    if (!known && !method_entry(core, process, word, &method)) {
        return false;
    }
    if (!known && method != word) {
        recheck_code(core, process, &(ControlFrame){.place = {iseq, method}}, 1);
        known = recall(core, process, KNOWN_CODE, pair(iseq, method));
    }
    *id = known ? (i64)known[ID] : 0;
    return known || add_code(core, process, iseq, method, id);
}
