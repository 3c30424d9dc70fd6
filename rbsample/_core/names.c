// Copies the texts that code is named by, at the tick that first sees them. Equal texts have one number.
#include "core.h"

#define MAX_TEXT_BYTES 16384
#define TEXT_AT (3 * WORD) // in a part, after its size, its encoding and its length

static bool is_a_clue(const Core *core, const uint8_t *text, u64 size) {
    for (size_t at = 0, length = 0; at < core->clues.size; at += WORD + length) {
        const uint8_t *clue = core->clues.data + at + WORD;
        length = word_at(core->clues.data, core->clues.size, at);
        if (length <= size && memcmp(text + size - length, clue, length) == 0) {
            return true;
        }
    }
    return false;
}

// Its number is 0 for anything but a String. That of a clue is negative.
bool name_string(Core *core, Process *process, u64 string, i64 *text) {
    const u64 *known = recall(core, process, KNOWN_TEXT, string);
    uint8_t slot[SLOT_SIZE];
    *text = known ? (i64)*known : 0;
    if (known || !read_slot(core, process, string, slot) ||
        !has_type(process, slot, process->at.type_string)) {
        return known || !is_pointer(string) || fail(core, "a name that is no String");
    }
    Buffer *texts = &core->new_texts;
    size_t start = texts->size;
    if (!copy_string(core, process, string, slot, MAX_TEXT_BYTES, texts)) {
        texts->size = start;
        return false;
    }
    const uint8_t *part = texts->data + start;
    u64 content = hash_bytes(KNOWN_TEXT, part, texts->size - start);
    known = recall(core, NULL, KNOWN_CONTENT, content);
    if (known) {
        *text = (i64)*known;
        texts->size = start;
    } else {
        *text = (i64)++core->text_count *
                (is_a_clue(core, part + TEXT_AT, texts->size - start - TEXT_AT) ? -1 : 1);
        *remember(core, NULL, KNOWN_CONTENT, content, FOREVER) = (u64)*text;
    }
    *remember(core, process, KNOWN_TEXT, string, lifetime_of(process, slot)) = (u64)*text;
    return true;
}

// An ID is never given out twice.
bool name_id(Core *core, Process *process, u64 id, i64 *text) {
    const u64 *known = recall(core, process, KNOWN_ID, id);
    u64 string = 0;
    *text = known ? (i64)*known : 0;
    if (!known && string_of_id(core, process, id, &string) && name_string(core, process, string, text) &&
        *text) {
        *remember(core, process, KNOWN_ID, id, FOREVER) = (u64)*text;
    }
    return *text || !process->at.ids_variable || fail(core, "a method without a name");
}

// Before 3.3 a class keeps these among its instance variables.
static bool class_field(Core *core, Process *process, u64 module, u64 offset, const char *name, u64 *value) {
    if (offset != ABSENT) {
        return read_bytes(core, process, module + process->at.class_size + offset, WORD, value);
    }
    Step step = {STEP_VARIABLE, .operand = hash_name(name)};
    memcpy(step.name, name, strlen(name));
    return find_variable(core, process, module, &step, value);
}

// Before 2.7 a class made in C has only a Symbol until Ruby is asked for its name.
static bool name_module(Core *core, Process *process, u64 module, i64 *text) {
    const Offsets *at = &process->at;
    u64 path = 0;
    u64 flags = at->class_permanent_mask;
    if (!class_field(core, process, module, at->class_path, "__classpath__", &path) ||
        (at->class_permanent != ABSENT &&
         !class_field(core, process, module, at->class_permanent, "", &flags))) {
        return false;
    }
    if (is_pointer(path) || at->class_path != ABSENT) {
        return name_string(core, process, flags & at->class_permanent_mask ? path : 0, text);
    }
    uint8_t slot[SLOT_SIZE];
    if (!class_field(core, process, module, ABSENT, "__classid__", &path) ||
        !read_slot(core, process, path, slot)) {
        return false;
    }
    return (path & 0xFF) == STATIC_SYMBOL_TAG
               ? name_id(core, process, path >> 8, text)
               : name_string(core, process, word_at(slot, SLOT_SIZE, at->symbol_string), text);
}

static bool is_module(const Process *process, const uint8_t *slot) {
    return has_type(process, slot, process->at.type_class) ||
           has_type(process, slot, process->at.type_module);
}

// A singleton class has the name of the class or module that it is attached to.
bool name_class(Core *core, Process *process, u64 module, ClassName *name) {
    const Offsets *at = &process->at;
    const u64 *known = recall(core, process, KNOWN_CLASS, module);
    uint8_t slot[SLOT_SIZE];
    *name = known ? (ClassName){(i64)known[0], known[1]} : (ClassName){0};
    if (known || !at->has_class_names || !read_slot(core, process, module, slot)) {
        return known || !at->has_class_names;
    }
    Lifetime lifetime = lifetime_of(process, slot);
    u64 named = module;
    name->is_singleton = is_module(process, slot) && word_at(slot, SLOT_SIZE, 0) & at->flag_singleton;
    if (name->is_singleton &&
        !(class_field(core, process, module, at->class_attached, "__attached__", &named) &&
          read_slot(core, process, named, slot))) {
        return false;
    }
    if (is_module(process, slot) && !name_module(core, process, named, &name->text)) {
        return false;
    }
    memcpy(remember(core, process, KNOWN_CLASS, module, lifetime), name, sizeof *name);
    return true;
}
