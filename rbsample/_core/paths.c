// Follows the paths of reads that Python has described, and copies what they lead to.
// rbsample/ruby/paths.py does the same for the plain reader.
#include "core.h"

#define MAX_COPIED_PAIRS 32
#define MAX_TEXT_BYTES 16384

// Takes the Watch that Python has just replied with, if it is a new one.
bool add_watch(Core *core) {
    Watch *watch = core->reply.size == sizeof(Watch) ? ITEMS(core->reply, Watch) : NULL;
    bool is_sound = watch && watch->step_count <= MAX_STEPS && watch->identity_steps <= watch->detail_steps &&
                    watch->detail_steps <= watch->step_count && watch->required < watch->identity_steps;
    for (u64 index = 0; is_sound && index < watch->step_count; index++) {
        Step *step = &watch->steps[index];
        step->name[sizeof step->name - 1] = '\0';
        step->operand = *step->name ? hash_name(step->name) : step->operand;
        is_sound = step->from <= index && (!index || step->from < index);
    }
    return is_sound && buffer_append(&core->watches, watch, sizeof *watch);
}

// From the copy of the stack, unless a closure has moved the environment to the heap.
static bool read_local(Core *core, Process *process, const ControlFrame *frame, u64 address, u64 *value) {
    const Fiber *fiber = frame->fiber;
    if (!fiber || address - fiber->base >= fiber->values_size) {
        return read_bytes(core, process, address, WORD, value);
    }
    *value = word_at(core->copy->bytes.data + fiber->values_at, fiber->values_size, address - fiber->base);
    if (core->trace) {
        add_span(core->trace, (Span){address, WORD}, value);
    }
    return true;
}

// A C method's arguments lie where its caller pushed them: after the receiver, and below its own environment.
// The operand's bytes are a position, a number of callers, and how many words of an environment are below ep.
static bool read_argument(Core *core, Process *process, const ControlFrame *frame, u64 operand, u64 *value) {
    const Offsets *at = &process->at;
    u64 cfp = frame->cfp + (operand >> 8 & 0xFF) * at->frame_size;
    struct {
        u64 self, ep, callers_sp;
    } call;
    Span spans[] = {{cfp + at->frame_self, WORD},
                    {cfp + at->frame_ep, WORD},
                    {cfp + at->frame_size + at->frame_sp, WORD}};
    u64 receiver = 0;
    if (!read_spans(core, process, spans, 3, &call)) {
        return false;
    }
    u64 address = call.callers_sp + (1 + (operand & 0xFF)) * WORD;
    return address >= call.ep - (operand >> 16) * WORD ||
           (read_local(core, process, frame, call.callers_sp, &receiver) &&
            (receiver != call.self || read_local(core, process, frame, address, value)));
}

// The operand's halves are a position, and the bits of an Array's flags that hold an embedded length.
static bool find_item(Core *core, Process *process, u64 array, u64 operand, u64 *value) {
    const Offsets *at = &process->at;
    uint8_t slot[SLOT_SIZE];
    *value = 0;
    if (!read_slot(core, process, array, slot)) {
        return false;
    }
    u64 flags = word_at(slot, SLOT_SIZE, 0);
    u64 position = (uint32_t)operand;
    u64 mask = operand >> 32;
    // An Array that is not embedded has its length in place of the first item.
    u64 length = flags & at->array_is_embedded ? (flags & mask) / MAX(mask & -mask, 1)
                                               : word_at(slot, SLOT_SIZE, at->array_embedded);
    return !has_type(process, slot, at->type_array) || position >= length ||
           array_items(core, process, array, position, 1, value);
}

// As Object#class, which passes over a singleton class.
static bool find_class(Core *core, Process *process, u64 object, const Step *step, u64 *value) {
    ClassName name;
    *value = 0;
    if (is_pointer(object) && !(read_bytes(core, process, object + WORD, WORD, value) &&
                                name_class(core, process, *value, &name))) {
        return false;
    }
    return !*value || !name.is_singleton || ask_step(core, process, object, step, value);
}

// A static Symbol is the number of its text, which is read only once.
static bool copy_value(Core *core, Process *process, u64 value, u64 limit, Buffer *into) {
    i64 text = 0;
    if ((value & 0xFF) != STATIC_SYMBOL_TAG) {
        return copy_text(core, process, value, limit, into);
    }
    return name_id(core, process, value >> 8, &text) &&
           fits(core, add_part(into, &(int32_t){(int32_t)text}, 4));
}

// One part, which has two for each pair.
static bool copy_pairs(Core *core, Process *process, u64 hash, u64 limit, Buffer *into) {
    size_t start = into->size;
    if (!load_pairs(core, process, hash) || !fits(core, add_part(into, NULL, 0))) {
        return false;
    }
    Pair pairs[MAX_COPIED_PAIRS];
    size_t count = MIN(COUNT(core->pairs, Pair), MAX_COPIED_PAIRS);
    for (size_t index = 0; index < count; index++) {
        pairs[index] = ITEMS(core->pairs, Pair)[index];
    }
    for (size_t index = 0; index < count; index++) {
        if (!copy_value(core, process, pairs[index].key, limit, into) ||
            !copy_value(core, process, pairs[index].value, limit, into)) {
            return false;
        }
    }
    u64 size = into->size - start - WORD;
    memcpy(into->data + start, &size, WORD);
    return true;
}

static bool take_step(Core *core, Process *process, const ControlFrame *frame, const Step *step, u64 from,
                      u64 *value, Buffer *into) {
    ClassName name;
    *value = from;
    switch (step->kind) {
    case STEP_SELF:
        *value = frame->self;
        return true;
    case STEP_LOCAL:
        *value = 0;
        return !step->operand || !frame->ep ||
               (frame->place.iseq ? read_local(core, process, frame, frame->ep - step->operand, value)
                                  : read_argument(core, process, frame, step->operand, value));
    case STEP_KEY:
        return *step->name ? find_key(core, process, from, step, value)
                           : find_item(core, process, from, step->operand, value);
    case STEP_VARIABLE:
        // With no name, it is the struct that the object wraps, whose pointer is at that offset.
        return *step->name ? find_variable(core, process, from, step, value)
                           : !from || read_bytes(core, process, from + step->operand, WORD, value);
    case STEP_CLASS:
        return find_class(core, process, from, step, value);
    case COPY_TEXT:
        return copy_value(core, process, from, MIN(step->operand, MAX_TEXT_BYTES), into);
    case COPY_PAIRS:
        return copy_pairs(core, process, from, MIN(step->operand, MAX_TEXT_BYTES), into);
    case COPY_NAME:
        return name_class(core, process, from, &name) && fits(core, add_part(into, &name, sizeof name));
    case COPY_IS_SET:
        return fits(core, add_part(into, "1", from != 0));
    default:
        return fits(core, add_part(into, &from, from ? WORD : 0));
    }
}

// Takes the steps from `first` up to `end`, and leaves the value of each in `values`.
bool follow(Core *core, Process *process, const ControlFrame *frame, const Watch *watch, u64 first, u64 end,
            u64 *values, Buffer *into) {
    for (u64 index = first; index < end; index++) {
        const Step *step = &watch->steps[index];
        if (!take_step(core, process, frame, step, index ? values[step->from] : 0, &values[index], into)) {
            return false;
        }
    }
    return true;
}
