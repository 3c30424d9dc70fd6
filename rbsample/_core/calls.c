// Which calls of watched code a thread has under way. Each is described at the first tick that sees it.
//
// A record lists those that are on the stack, outermost first, and then those that have ended. Each is a part
// with a Listing, and then a part for each value that was copied of it.
#include "core.h"

#define MAX_CANDIDATES 32 // watched frames of one stack that are looked at
#define PARKED_PER_SAMPLE 8

typedef struct {
    u64 number, watch, has_ended, value_count;
} Listing;

static const Watch *watch_of(const Core *core, uint32_t number) {
    return ITEMS(core->watches, Watch) + number - 1;
}

static Call *known_call(const Thread *thread, u64 identity) {
    for (size_t index = COUNT(thread->calls, Call); index--;) {
        if (ITEMS(thread->calls, Call)[index].identity == identity) {
            return &ITEMS(thread->calls, Call)[index];
        }
    }
    return NULL;
}

static u64 copy_count(const Watch *watch, u64 steps) {
    u64 count = 0;
    for (u64 index = 0; index < steps; index++) {
        count += watch->steps[index].kind >= COPY_ADDRESS;
    }
    return count;
}

static bool add_listing(Core *core, const Call *call, bool has_ended, u64 value_count) {
    Listing listing = {call->number, call->watch, has_ended, value_count};
    return fits(core, add_part(&core->record_bytes, &listing, sizeof listing));
}

static bool has_its_frame(Core *core, Process *process, const Call *call) {
    const Offsets *at = &process->at;
    u64 words[3];
    Span spans[] = {{call->context + at->context_top_frame, WORD},
                    {call->cfp + at->frame_iseq, WORD},
                    {call->cfp + at->frame_self, WORD}};
    return (read_spans(core, process, spans, 3, words) && words[0] && words[0] <= call->cfp &&
            (words[1] == call->iseq || at->frame_jit_return != ABSENT) && words[2] == call->self) ||
           fail(core, "a call that has returned since the copy");
}

// Lists the call of this frame, unless it lacks the value that its watch requires. What tells it from the
// next call in the same place is read at every tick, and joins the thread's fingerprint. The rest is read
// once.
static bool list_call(Core *core, Process *process, Thread *thread, const ControlFrame *frame, bool *is_new) {
    const Watch *watch = watch_of(core, frame->place.watch);
    Buffer *bytes = &core->record_bytes;
    size_t start = bytes->size;
    u64 values[MAX_STEPS];
    Call call = {.number = core->last_call + 1,
                 .context = frame->fiber->context,
                 .cfp = frame->cfp,
                 .iseq = frame->place.iseq,
                 .self = frame->self,
                 .watch = frame->place.watch,
                 .is_complete = watch->step_count == watch->detail_steps,
                 .is_on_stack = true};
    core->trace = &thread->idle;
    bool is_read = add_listing(core, &call, false, copy_count(watch, watch->detail_steps));
    size_t values_at = bytes->size;
    is_read = is_read && follow(core, process, frame, watch, 0, watch->identity_steps, values, bytes);
    core->trace = NULL;
    if (!is_read || !values[watch->required]) {
        bytes->size = start;
        return is_read;
    }
    call.subject = values[0];
    call.identity = hash_bytes(pair(call.cfp, call.watch), bytes->data + values_at, bytes->size - values_at);
    const Call *known = known_call(thread, call.identity);
    if (known) {
        bytes->size = start;
        call.number = known->number;
        call.is_complete = known->is_complete;
    }
    if (!known && !core->reading.is_exact && !has_its_frame(core, process, &call)) {
        return false; // the values were copied after the frames, and its local may be any object
    }
    *is_new |= !known;
    core->last_call += !known;
    return (known ? add_listing(core, &call, false, 0)
                  : follow(core, process, frame, watch, watch->identity_steps, watch->detail_steps, values,
                           bytes)) &&
           fits(core, buffer_append(&core->watched, &call, sizeof call));
}

static Call *outer_call(const Core *core, u64 family) {
    for (size_t index = 0; family && index < COUNT(core->watched, Call); index++) {
        if (watch_of(core, ITEMS(core->watched, Call)[index].watch)->family == family) {
            return &ITEMS(core->watched, Call)[index];
        }
    }
    return NULL;
}

// Fills Core.watched. Of the calls of one family, only the outermost counts.
static bool list_stack(Core *core, Process *process, Thread *thread, bool *is_new) {
    core->watched.size = core->pairs_of = 0;
    for (size_t index = 0, seen = 0; index < COUNT(core->frames, ControlFrame) && seen < MAX_CANDIDATES;
         index++) {
        const ControlFrame *frame = ITEMS(core->frames, ControlFrame) + index;
        if (!frame->place.watch || outer_call(core, watch_of(core, frame->place.watch)->family)) {
            continue;
        }
        seen++;
        if (!list_call(core, process, thread, frame, is_new)) {
            return false;
        }
        Call *improved = outer_call(core, watch_of(core, frame->place.watch)->improves);
        if (improved) {
            improved->is_complete = true;
        }
    }
    return true;
}

// Whether it is still on the stack of a fiber that is not running. Before 2.5 none has a context of its own.
static bool is_parked(Core *core, Process *process, const Call *call) {
    for (size_t index = 0; index < core->copy->fiber_count; index++) {
        if (core->copy->fibers[index].context == call->context) {
            return false;
        }
    }
    return has_its_frame(core, process, call);
}

// A request may have been seen only before it was routed. Python tells whether its subject is still the same.
static void list_ended(Core *core, Process *process, const Call *call) {
    const Watch *watch = watch_of(core, call->watch);
    size_t start = core->record_bytes.size;
    u64 values[MAX_STEPS] = {call->subject};
    ControlFrame frame = {.self = call->self};
    if (call->is_complete || !add_listing(core, call, true, copy_count(watch, watch->step_count)) ||
        !follow(core, process, &frame, watch, 1, watch->step_count, values, &core->record_bytes)) {
        core->record_bytes.size = start;
        add_listing(core, call, true, 0);
    }
}

static bool is_listed(const Core *core, u64 number) {
    for (size_t index = 0; index < COUNT(core->watched, Call); index++) {
        if (ITEMS(core->watched, Call)[index].number == number) {
            return true;
        }
    }
    return false;
}

// Adds the thread's calls to Core.record_bytes, if they have changed. If it fails, the thread's stay as they
// were.
bool copy_calls(Core *core, Process *process, Thread *thread) {
    size_t start = core->record_bytes.size;
    bool has_changed = false;
    if (!list_stack(core, process, thread, &has_changed) ||
        (has_changed && !is_copy_current(core, process))) {
        core->record_bytes.size = start;
        thread->idle.count += FEW_SPANS;
        return false;
    }
    Call *calls = ITEMS(thread->calls, Call);
    size_t count = COUNT(thread->calls, Call);
    size_t kept = 0;
    for (size_t index = 0; index < count; index++) {
        Call call = calls[index];
        // A fiber can be resumed and finish between two ticks, so those that are parked take turns to be
        // checked.
        bool is_due = call.is_on_stack ||
                      (index + count - core->tick * PARKED_PER_SAMPLE % count) % count < PARKED_PER_SAMPLE;
        if (is_listed(core, call.number)) {
            has_changed |= !call.is_on_stack;
        } else if (kept + MAX_CANDIDATES < MAX_CALLS && (!is_due || is_parked(core, process, &call))) {
            has_changed |= call.is_on_stack;
            call.is_on_stack = false;
            calls[kept++] = call;
        } else {
            has_changed = true;
            list_ended(core, process, &call);
        }
    }
    thread->calls.size = kept * sizeof(Call);
    thread->idle.count += kept ? FEW_SPANS : 0;
    if (core->watched.size) {
        process->has_calls = buffer_append(&thread->calls, core->watched.data, core->watched.size);
    }
    core->record_bytes.size = has_changed ? core->record_bytes.size : start;
    return !has_changed || core->record_bytes.size > start || add_part(&core->record_bytes, NULL, 0);
}
