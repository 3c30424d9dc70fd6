// Steps from one Ruby object to another, for the common layouts. Python is asked about any other.
// rbsample/ruby/objects has the same in full.
#include "core.h"

#define MAX_KEY_BYTES 64
#define ENTRY_WORDS 3 // of an st_table: a hash, a key and a value
#define DELETED_HASH UINT64_MAX
#define SMALL_HASH_MASK 0xF
#define TABLE_BYTES 64
#define HEAP_PAGE 65536
#define NO_NAME 1

// What Python has read is in no fingerprint. Always true.
static bool distrust_trace(Core *core) {
    if (core->trace) {
        core->trace->count = FEW_SPANS + 1;
    }
    return true;
}

// All zeros for a value that is no object. None reaches past its page, after which nothing need be mapped.
bool read_slot(Core *core, Process *process, u64 value, uint8_t *slot) {
    memset(slot, 0, SLOT_SIZE);
    return !is_pointer(value) ||
           read_bytes(core, process, value, MIN(SLOT_SIZE, HEAP_PAGE - value % HEAP_PAGE), slot);
}

bool has_type(const Process *process, const uint8_t *slot, u64 type) {
    return (word_at(slot, SLOT_SIZE, 0) & process->at.type_mask) == type;
}

bool array_items(Core *core, Process *process, u64 array, u64 first, size_t count, u64 *items) {
    const Offsets *at = &process->at;
    uint8_t slot[SLOT_SIZE];
    if (!read_slot(core, process, array, slot) || !has_type(process, slot, at->type_array)) {
        return fail(core, "an Array that is none");
    }
    bool is_embedded = word_at(slot, SLOT_SIZE, 0) & at->array_is_embedded;
    u64 start = is_embedded ? array + at->array_embedded : word_at(slot, SLOT_SIZE, at->array_pointer);
    return read_bytes(core, process, start + first * WORD, count * WORD, items);
}

// Adds a part: its encoding, its whole length, and its first `limit` bytes.
bool copy_string(Core *core, Process *process, u64 value, const uint8_t *slot, u64 limit, Buffer *into) {
    const Offsets *at = &process->at;
    u64 flags = word_at(slot, SLOT_SIZE, 0);
    u64 length = word_at(slot, SLOT_SIZE, at->string_length);
    u64 pointer = word_at(slot, SLOT_SIZE, at->string_pointer);
    if (!(flags & at->string_is_apart)) {
        pointer = value + at->string_embedded;
        length = at->string_length_mask ? (flags & at->string_length_mask) >> at->string_length_shift % 64
                                        : length;
    }
    u64 size = MIN(length, limit);
    u64 header[] = {2 * WORD + size, flags & at->string_encoding_mask, length};
    uint8_t *part = buffer_extend(into, sizeof header + size);
    if (!fits(core, part)) {
        return false;
    }
    memcpy(part, header, sizeof header);
    if (size <= SLOT_SIZE && pointer - value <= SLOT_SIZE - size) {
        memcpy(part + sizeof header, slot + (pointer - value), size);
        return true;
    }
    return !size || read_bytes(core, process, pointer, size, part + sizeof header);
}

// The table of IDs is a list of pages. Both are Arrays, or from 4.1 objects that wrap those of C.
bool string_of_id(Core *core, Process *process, u64 id, u64 *string) {
    const Offsets *at = &process->at;
    u64 serial = id <= at->id_last_operator ? id : id >> at->id_scope_shift % 64;
    u64 per_page = MAX(at->ids_per_page, 1);
    u64 place = serial % per_page * at->id_entry_size + at->id_entry_name;
    u64 page = 0;
    bool has_page = read_bytes(core, process, at->ids_variable, WORD, &page);
    if (at->id_directory_pages == ABSENT) {
        has_page = has_page && array_items(core, process, page, serial / per_page, 1, &page);
    }
    u64 hops[] = {at->data_pointer, at->id_directory_pages, serial / per_page * WORD};
    for (int hop = 0; at->id_directory_pages != ABSENT && hop < 3; hop++) {
        has_page = has_page && read_bytes(core, process, page + hops[hop], WORD, &page);
    }
    if (!has_page) {
        return false;
    }
    return at->id_page_header == ABSENT
               ? array_items(core, process, page, place / WORD, 1, string)
               : read_bytes(core, process, page + at->data_pointer, WORD, &page) &&
                     read_bytes(core, process, page + at->id_page_header + place, WORD, string);
}

// Adds a part: the text of a String or a Symbol, any other value as it is, or nothing for no value.
bool copy_text(Core *core, Process *process, u64 value, u64 limit, Buffer *into) {
    const Offsets *at = &process->at;
    uint8_t slot[SLOT_SIZE];
    u64 string = value;
    if (((value & 0xFF) == STATIC_SYMBOL_TAG && !string_of_id(core, process, value >> 8, &string)) ||
        !read_slot(core, process, string, slot)) {
        return false;
    }
    if (has_type(process, slot, at->type_symbol)) {
        string = word_at(slot, SLOT_SIZE, at->symbol_string);
        if (!read_slot(core, process, string, slot)) {
            return false;
        }
    }
    return has_type(process, slot, at->type_string) ? copy_string(core, process, string, slot, limit, into)
                                                    : fits(core, add_part(into, &value, value ? WORD : 0));
}

u64 hash_name(const char *name) {
    return hash_bytes(0, name, strlen(name));
}

// The hash of a key's text. Equal keys have equal hashes in Ruby too, so most need be read only once.
static u64 name_of_key(Core *core, Process *process, u64 key, const u64 *ruby_hash) {
    Known kind = ruby_hash ? KNOWN_KEY_HASH : KNOWN_KEY;
    const u64 *known = recall(core, process, kind, ruby_hash ? *ruby_hash : key);
    if (known) {
        return *known;
    }
    uint8_t part[3 * WORD + MAX_KEY_BYTES];
    Buffer text = {part, 0, sizeof part};
    Fingerprint *trace = core->trace;
    core->trace = NULL;
    bool is_read = copy_text(core, process, key, MAX_KEY_BYTES, &text);
    core->trace = trace;
    u64 name =
        is_read && text.size > 3 * WORD ? hash_bytes(0, part + 3 * WORD, text.size - 3 * WORD) : NO_NAME;
    Lifetime lifetime = name != NO_NAME && (ruby_hash || !is_pointer(key)) ? FOREVER : YOUNG;
    return *remember(core, process, kind, ruby_hash ? *ruby_hash : key, lifetime) = name;
}

// Fills Core.pairs from entries whose last two words are a key and a value, after a hash if they have three.
static bool load_entries(Core *core, Process *process, u64 address, u64 count, u64 step, bool has_ids) {
    core->scratch.size = core->pairs.size = core->pairs_of = 0;
    u64 *words =
        count <= MAX_PAIRS && step - 2 <= 1 ? buffer_extend(&core->scratch, count * step * WORD) : NULL;
    if (!fits(core, words) || (count && !read_bytes(core, process, address, count * step * WORD, words))) {
        return false;
    }
    for (u64 index = 0; step == ENTRY_WORDS && !has_ids && index < MIN(count, 128); index++) {
        cache_prefetch(&core->cache, key_of(process, KNOWN_KEY_HASH, words[index * step]));
    }
    for (u64 index = 0; index < count; index++, words += step) {
        const u64 *hash = step == ENTRY_WORDS && !has_ids ? words : NULL;
        u64 key = has_ids ? words[step - 2] << 8 | STATIC_SYMBOL_TAG : words[step - 2];
        if (key != process->at.undefined && (step != ENTRY_WORDS || *words != DELETED_HASH)) {
            Pair pair = {name_of_key(core, process, key, hash), key, words[step - 1]};
            buffer_append(&core->pairs, &pair, sizeof pair);
        }
        if (index % 256 == 255 && !has_time(core)) {
            return false;
        }
    }
    return true;
}

static bool load_table(Core *core, Process *process, u64 table, bool has_ids) {
    const Offsets *at = &process->at;
    u64 size = MAX(at->table_entries, at->table_end) + WORD;
    uint8_t header[TABLE_BYTES] = {0};
    if (table && (size > sizeof header || !read_bytes(core, process, table, size, header))) {
        return fail(core, "a table that can't be read");
    }
    u64 start = word_at(header, sizeof header, at->table_start) & at->table_start_mask;
    u64 first = word_at(header, sizeof header, at->table_entries) + start * ENTRY_WORDS * WORD;
    u64 count = word_at(header, sizeof header, at->table_end) - start;
    return load_entries(core, process, first, count, ENTRY_WORDS, has_ids);
}

// Fills Core.pairs, with none for anything but a Hash. Sibling steps use them in turn.
bool load_pairs(Core *core, Process *process, u64 hash) {
    const Offsets *at = &process->at;
    uint8_t slot[SLOT_SIZE];
    if (hash && hash == core->pairs_of) {
        return true;
    }
    if (!read_slot(core, process, hash, slot)) {
        return false;
    }
    u64 flags = word_at(slot, SLOT_SIZE, 0);
    u64 table = at->hash_is_embedded ? hash + at->hash_table : word_at(slot, SLOT_SIZE, at->hash_table);
    bool is_loaded = false;
    if (!has_type(process, slot, at->type_hash) || !table) {
        is_loaded = load_table(core, process, 0, false);
    } else if (at->table_start == ABSENT) { // Ruby 2.3 links its entries, which Python lays side by side
        core->pairs.size = 0;
        ask(core, process, (Question){.method = "pairs", 1, {hash}});
        for (size_t index = 0; index + 1 < COUNT(core->reply, u64); index += 2) {
            const u64 *words = ITEMS(core->reply, u64) + index;
            Pair pair = {name_of_key(core, process, words[0], NULL), words[0], words[1]};
            buffer_append(&core->pairs, &pair, sizeof pair);
        }
        is_loaded = distrust_trace(core);
    } else if (!at->hash_is_large || flags & at->hash_is_large) {
        is_loaded = load_table(core, process, table, false);
    } else {
        u64 count = flags >> at->hash_count_shift % 64 & SMALL_HASH_MASK;
        u64 first = table + (at->hash_is_embedded ? WORD : 0);
        is_loaded = load_entries(core, process, first, count, at->hash_entry_words, false);
    }
    core->pairs_of = is_loaded ? hash : 0;
    return is_loaded;
}

static u64 value_named(const Core *core, u64 name) {
    for (size_t index = 0; index < COUNT(core->pairs, Pair); index++) {
        if (ITEMS(core->pairs, Pair)[index].name == name) {
            return ITEMS(core->pairs, Pair)[index].value;
        }
    }
    return 0;
}

bool find_key(Core *core, Process *process, u64 hash, const Step *step, u64 *value) {
    bool is_loaded = load_pairs(core, process, hash);
    *value = is_loaded ? value_named(core, step->operand) : 0;
    return is_loaded;
}

bool ask_step(Core *core, Process *process, u64 from, const Step *step, u64 *value) {
    *value = ask(core, process, (Question){"step", 2, {step->kind, from}, step->name, strlen(step->name)});
    return distrust_trace(core) && (*value != ABSENT || fail(core, "an object that can't be read"));
}

// Objects of one shape keep a variable in one place. Before 3.2 their class says where, and may be freed.
static u64 shape_of(const Offsets *at, const uint8_t *slot) {
    u64 flags = word_at(slot, SLOT_SIZE, 0);
    u64 shape = flags & (at->shape_mask | at->flag_embedding | at->type_mask);
    u64 length = flags & at->flag_embedding ? 0 : (uint32_t)word_at(slot, SLOT_SIZE, at->object_length);
    return at->shape_mask ? shape : pair(pair(shape, length), word_at(slot, SLOT_SIZE, WORD));
}

// Python finds the place once for each shape: a pointer within the object, if any, and an offset from that.
bool find_variable(Core *core, Process *process, u64 object, const Step *step, u64 *value) {
    const Offsets *at = &process->at;
    uint8_t slot[SLOT_SIZE];
    *value = 0;
    if (!is_pointer(object) || !read_slot(core, process, object, slot)) {
        return !is_pointer(object);
    }
    bool is_module = has_type(process, slot, at->type_class) || has_type(process, slot, at->type_module);
    if (is_module && at->class_table != ABSENT && at->table_start != ABSENT) {
        u64 table = word_at(slot, SLOT_SIZE, at->class_extension) + at->class_table;
        bool is_loaded =
            read_bytes(core, process, table, WORD, &table) && load_table(core, process, table, true);
        *value = value_named(core, step->operand);
        return is_loaded;
    }
    if (!has_type(process, slot, at->type_object) && !is_module) {
        return true;
    }
    u64 key = pair(shape_of(at, slot), step->operand);
    const u64 *place = recall(core, process, KNOWN_VARIABLE, key);
    if (!place) {
        if (!ask_step(core, process, object, step, value) || core->reply.size != 3 * WORD) {
            return *value != ABSENT;
        }
        const u64 *found = ITEMS(core->reply, u64);
        memcpy(remember(core, process, KNOWN_VARIABLE, key, found[2] % (FOREVER + 1)), found, 2 * WORD);
        return true;
    }
    u64 base = place[0] == ABSENT ? object : word_at(slot, SLOT_SIZE, place[0]);
    bool is_read = place[1] == ABSENT || read_bytes(core, process, base + place[1], WORD, value);
    *value = *value == at->undefined ? 0 : *value;
    return is_read;
}
