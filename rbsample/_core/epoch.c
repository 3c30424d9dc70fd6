// For how long what was read from an address holds: until the GC may have put another object there.
#include "core.h"

#define UNKNOWN UINT64_MAX

// The count of major collections follows that of minor ones, and the two add up to the count of all.
static u64 major_collections(const GcState *state) {
    u64 majors = UNKNOWN;
    int found = 0;
    for (int index = 0; index + 2 < GC_COUNTERS; index++) {
        u64 minor = state->counters[index];
        u64 major = state->counters[index + 1];
        if (minor && major && minor + major == state->counters[GC_COUNTERS - 1]) {
            majors = major;
            found++;
        }
    }
    return found == 1 ? majors : UNKNOWN;
}

static bool has_several_collectors(const Process *process) {
    return process->at.gc_flags && process->at.ractor_objspace != ABSENT && COUNT(process->homes, Home) > 1;
}

// Of the collector that works for a thread that has just been copied. From 4.1 each Ractor has its own.
u64 own_gc_flags(Core *core, Process *process, const Thread *thread) {
    u64 word = 0;
    if (!has_several_collectors(process)) {
        return core->copy->gc.flags;
    }
    bool is_read = read_bytes(core, process, thread->home + process->at.ractor_objspace, WORD, &word) &&
                   read_bytes(core, process, word + process->at.objspace_flags, WORD, &word);
    return is_read ? word : 0;
}

// Marking frees nothing, and while the GC compacts the program stands still. So such a collection does not
// count yet. With no GC to watch, or with another Ractor's beside it, one may always have run.
void note_gc(Process *process, const GcState *state) {
    const Offsets *at = &process->at;
    u64 mode = state->flags & at->gc_mode_mask;
    bool is_under_way = mode == at->gc_marking || (mode && state->flags & at->gc_compacting);
    u64 collections = state->counters[GC_COUNTERS - 1] - is_under_way;
    process->has_other_collectors |= has_several_collectors(process);
    if (at->gc_flags && !process->has_other_collectors && collections == process->collections) {
        return;
    }
    process->collections = collections;
    process->epoch++;
    u64 majors = process->has_other_collectors ? UNKNOWN : major_collections(state);
    if (majors == UNKNOWN || majors != process->majors) {
        process->major_epoch = process->epoch;
        process->majors = is_under_way ? UNKNOWN : majors;
    }
}

// On a busy machine, an object may be read long after the stack on which it lay was copied.
bool is_copy_current(Core *core, Process *process) {
    const Offsets *at = &process->at;
    u64 before = process->collections;
    GcState state;
    Span spans[] = {
        {at->gc_flags, WORD}, {at->gc_counters, sizeof state.counters - WORD}, {at->gc_runs, WORD}};
    if (!at->gc_flags || !read_spans(core, process, spans, 3, &state)) {
        return !at->gc_flags;
    }
    note_gc(process, &state);
    return process->collections == before ||
           fail(core, "an object that may have been collected since the copy");
}

Lifetime lifetime_of(const Process *process, const uint8_t *slot) {
    return (word_at(slot, WORD, 0) & process->at.flag_old) == process->at.flag_old ? OLD : YOUNG;
}

bool is_current(const Process *process, const Entry *entry) {
    return entry->lifetime == FOREVER ||
           entry->epoch >= (entry->lifetime == OLD ? process->major_epoch : process->epoch);
}

// `process` is NULL for what holds in every process, and for ever.
const u64 *recall(Core *core, const Process *process, Known kind, u64 key) {
    const Entry *entry = cache_find(&core->cache, key_of(process, kind, key), core->tick);
    return entry && (!process || is_current(process, entry)) ? entry->values : NULL;
}

u64 *remember(Core *core, const Process *process, Known kind, u64 key, Lifetime lifetime) {
    Entry *entry = cache_add(&core->cache, key_of(process, kind, key), core->tick);
    entry->epoch = process ? process->epoch & EPOCH_MASK : 0;
    entry->lifetime = lifetime & 3;
    return entry->values;
}
