// How far the target's garbage collector has come, which tells when an address may have a new object.
// Twin: rbsample/ruby/gc.py.
#include "core.h"

#define MAX_COLLECTIONS ((u64)1 << 40) // so that a damaged count can't overflow

bool read_gc(Core *core, Process *process, GcState *state) {
    const Offsets *at = &process->at;
    Span spans[] = {
        {at->gc_flags, WORD}, {at->gc_counters, sizeof state->counters - WORD}, {at->gc_runs, WORD}};
    *state = (GcState){0};
    return !at->gc_flags || read_spans(core, process, spans, 3, state);
}

static bool has_several_collectors(const Process *process) {
    return process->at.gc_flags && process->at.ractor_objspace != ABSENT && COUNT(process->homes, Home) > 1;
}

// Of the collector that works for a thread that has just been copied.
u64 own_gc_flags(Core *core, Process *process, const Thread *thread) {
    if (!has_several_collectors(process)) {
        return core->copy->gc.flags;
    }
    u64 objspace = 0;
    u64 flags = 0;
    bool is_read = read_bytes(core, process, thread->home + process->at.ractor_objspace, WORD, &objspace) &&
                   read_bytes(core, process, objspace + process->at.objspace_flags, WORD, &flags);
    return is_read ? flags : 0;
}

u64 gc_progress(const Offsets *at, const GcState *state) {
    u64 mode = state->flags & at->gc_mode_mask;
    bool is_only_sweeping = mode == at->gc_sweeping && !(state->flags & at->gc_compacting);
    u64 step = mode == at->gc_marking ? 0 : state->flags & at->gc_during && !is_only_sweeping ? 1 : 2;
    return 3 * (state->counters[GC_COUNTERS - 1] % MAX_COLLECTIONS) + step;
}

u64 reusable_from(const Offsets *at, const GcState *state) {
    u64 progress = gc_progress(at, state);
    bool is_marking_bit_by_bit = progress % 3 == 0 && !(state->flags & at->gc_during);
    return progress / 3 * 3 + (is_marking_bit_by_bit ? 2 : 5);
}

bool may_have_reused(const Process *process, const GcState *before, const GcState *after) {
    return gc_progress(&process->at, after) >= reusable_from(&process->at, before);
}

// Only a major collection lets the program run while it marks.
bool is_major_marking(const Offsets *at, const GcState *state) {
    return (state->flags & at->gc_mode_mask) == at->gc_marking &&
           (!(state->flags & at->gc_during) || (at->gc_minor && !(state->flags & at->gc_minor)));
}

// The major collections that may have freed something, as one that still marks has not.
u64 swept_majors(const Offsets *at, const GcState *state) {
    u64 majors = NO_MAJORS;
    int found = 0;
    for (int index = 0; index + 2 < GC_COUNTERS; index++) {
        u64 minor = state->counters[index];
        u64 major = state->counters[index + 1];
        if (minor && major && minor + major == state->counters[GC_COUNTERS - 1]) {
            majors = major;
            found++;
        }
    }
    return found == 1 ? majors - is_major_marking(at, state) : NO_MAJORS;
}

// Begins a new epoch if the GC may have freed or moved anything. With no GC to watch, it always may have.
void note_gc(Core *core, Process *process, const GcState *state) {
    u64 progress = gc_progress(&process->at, state);
    bool is_only_marking = progress % 3 == 0 && progress == process->gc_progress + 1; // which frees nothing
    bool has_unnamed_owners = core->owners_taken < COUNT(core->owners, Owner);
    core->is_urgent |= has_unnamed_owners && is_major_marking(&process->at, state); // the last chance
    process->has_other_collectors |= has_several_collectors(process);
    if (process->at.gc_flags && !process->has_other_collectors &&
        (progress <= process->gc_progress || is_only_marking)) {
        return;
    }
    u64 collections_before = (MAX(process->gc_progress, 2) - 2) / 3; // that were past their marking
    bool has_begun_compacting =
        state->flags & process->at.gc_compacting && progress % 3 == 1 && progress <= process->gc_progress + 2;
    process->major_epoch_before_compaction = has_begun_compacting ? process->major_epoch : 0;
    process->gc_progress = progress;
    process->epoch++;
    process->memo_epoch++;
    u64 majors = process->has_other_collectors ? NO_MAJORS : swept_majors(&process->at, state);
    if (majors == NO_MAJORS || majors != process->settled_majors) {
        if (process->settled_majors != NO_MAJORS) {
            process->collections_before_major = collections_before;
        }
        process->settled_majors = progress % 3 == 2 ? majors : NO_MAJORS;
        process->major_epoch = process->epoch;
        core->is_urgent |= has_unnamed_owners;
    }
}
