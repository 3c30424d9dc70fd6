// The parked fibers of a scheduler. Each keeps its last sample as an idle thread does.
#include "core.h"

// Past each of these counts of fibers, a tick looks at less: `thrift` divides the three amounts below.
#define MANY_FIBERS 128
#define VERY_MANY_FIBERS 512
#define MOST_THRIFT 8
#define GLANCES 1024 // slots of which one word is compared at a tick
#define COMPARED 64  // fibers of which all is
#define SWEPT 8      // and the same of any slots, since that word may not tell of a new fiber
#define ATTEMPTS 3
#define MAX_CHAIN 8
#define IDLE_TICKS 100 // the kernel may charge nothing for a short run

// The thread whose scheduler has a fiber on this stack, if any. What was read joins the fingerprint.
static Thread *find_fiber(Core *core, Process *process, Thread *slot, u64 *context) {
    const Offsets *at = &process->at;
    u64 words[2] = {0};
    slot->idle.hash = slot->idle.size = slot->idle.count = 0;
    slot->glance = slot->stack + process->stack_size - 2 * at->frame_size + at->frame_pc;
    read_bytes(core, process, slot->glance, WORD, &slot->glanced);
    core->trace = &slot->idle;
    bool is_live = read_bytes(core, process, slot->stack - process->context_pointer, WORD, context) &&
                   is_pointer(*context) &&
                   read_bytes(core, process, *context + at->context_stack, WORD, words) &&
                   words[0] == slot->stack &&
                   read_bytes(core, process, flags_span(process, *context).address, WORD, words);
    core->trace = NULL;
    if (!is_live || !is_task(core, process, *context) ||
        !read_bytes(core, process, *context + at->context_thread, WORD, words)) {
        return NULL;
    }
    Thread *thread = thread_at(process, words[0]);
    slot->idle.count += thread ? 0 : FEW_SPANS;
    core->trace = &slot->idle;
    Span spans[] = {{words[0] + at->thread_scheduler, WORD}, {words[0] + at->thread_root_fiber, WORD}};
    bool is_scheduled = thread && read_spans(core, process, spans, 2, words) && is_pointer(words[0]) &&
                        words[1] + process->fiber_context != *context;
    core->trace = NULL;
    return is_scheduled ? thread : NULL;
}

// Python tells from the innermost frames what it waits on. Returns whether it waits only for its turn.
static bool ask_wait(Core *core, Process *process, Thread *slot, i64 node, Record *record) {
    size_t depth = COUNT(core->frames, ControlFrame);
    core->scratch.size = 0;
    for (size_t index = depth - MIN(depth, INNER_FRAMES); index < depth; index++) {
        const ControlFrame *it = ITEMS(core->frames, ControlFrame) + index;
        u64 words[] = {
            (u64)it->place.code, (u64)it->place.pc, it->flags, it->cfp, it->place.iseq, it->ep, it->self,
            it->fiber->context};
        buffer_append(&core->scratch, words, sizeof words);
    }
    const void *frames = depth ? core->scratch.data : (const void *)"";
    record->wait = (i64)ask(
        core, process, (Question){"fiber_wait", 2, {slot->track, (u64)node}, frames, core->scratch.size});
    slot->idle.count += word_at(core->reply.data, core->reply.size, WORD) ? FEW_SPANS : 0;
    return word_at(core->reply.data, core->reply.size, 0);
}

// A fiber, and then those that it has resumed and that count with it. The last is the one that waits.
static size_t list_chain(Core *core, Process *process, u64 context, u64 *chain) {
    size_t count = 0;
    u64 resumed = 0;
    u64 named = 0;
    do {
        chain[count++] = context;
        bool is_read = read_bytes(core, process, flags_span(process, context).address - WORD, WORD, &resumed);
        context = is_read && is_pointer(resumed) ? resumed + process->fiber_context : 0;
    } while (context && count < MAX_CHAIN &&
             read_bytes(core, process, context + process->at.context_fiber, WORD, &named) &&
             named == resumed && !is_task(core, process, context));
    return count;
}

// False if the fiber is running by now. It gives NODE_UNREADABLE for a stack that makes no sense.
static bool read_parked(Core *core, Process *process, Thread *slot, u64 context, i64 *node) {
    for (int attempt = 0; attempt < ATTEMPTS && has_time(core); attempt++) {
        u64 chain[MAX_CHAIN];
        size_t count = list_chain(core, process, context, chain);
        bool is_copied = copy_parked(core, process, chain, count, flags_span(process, chain[count - 1]));
        if (is_copied && ((word_at(core->copy->bytes.data, WORD, 0) & FIBER_STATUS) == FIBER_RESUMED ||
                          !core->copy->fibers->depth)) {
            return false;
        }
        if (is_copied && unwind(core, process, true, node)) {
            trace_stack(core, process, slot);
            if (copy_calls(core, process, slot) || attempt + 1 == ATTEMPTS) {
                return true;
            }
        }
    }
    *node = NODE_UNREADABLE;
    return true;
}

static void sample_slot(Core *core, Process *process, Thread *slot) {
    u64 context = slot->partner ? slot->partner->root : 0;
    Thread *thread = slot->partner ? slot->partner : find_fiber(core, process, slot, &context);
    slot->is_due = slot->idle.count > FEW_SPANS;
    if (!thread) {
        record_end(core, process, slot);
        return;
    }
    if (!slot->partner) {
        assign_slot(core, process, slot, thread, context);
    }
    Record record = {.calls.start = core->record_bytes.size};
    i64 node = slot->node;
    int status = slot->partner ? BLOCKED : GVL_WAIT;
    core->reading = (Reading){.cpu = NOWHERE, .is_exact = true};
    core->counters.thread_reads++;
    bool is_parked = read_parked(core, process, slot, context, &node);
    record.calls.end = core->record_bytes.size;
    slot->is_due = true;
    if (!is_parked && (!slot->is_known || node == NODE_GONE || (slot->status & STATE_MASK) >= GVL_WAIT)) {
        return; // it has had its turn since the tick, and counts as it was
    }
    if (is_parked && node != NODE_UNREADABLE) {
        record.tags = core->settings.reads_tags ? read_tags(core, process, slot) : 0;
        status = ask_wait(core, process, slot, node, &record) ? GVL_WAIT : BLOCKED;
        u64 scheduler = 0;
        core->trace = &slot->idle;
        read_bytes(core, process, thread->address + process->at.thread_scheduler, WORD, &scheduler);
        core->trace = NULL;
        slot->glance = core->copy->fibers->context + process->at.context_top_frame;
        slot->glanced = core->copy->fibers->top;
        slot->is_due = slot->idle.count > FEW_SPANS;
    }
    slot->is_described &= slot->tid == thread->tid && slot->name == thread->name;
    slot->address = thread->address;
    slot->home = thread->home;
    slot->tid = thread->tid;
    slot->name = thread->name;
    record.description.start = core->record_bytes.size;
    if (!slot->is_described) {
        describe(core, process, slot);
    }
    record.description.end = core->record_bytes.size;
    slot->node = node;
    slot->status = status;
    slot->is_known = slot->has_wait = true;
    add_record(core, process, slot, &record);
}

// A fiber that has run is nearly always at another depth. A new one is at another place in its first frame
// than the last one ended. So one word tells. Returns how many slots it has looked at.
static size_t glance(Core *core, Process *process, size_t limit) {
    Thread **slots = ITEMS(process->slots, Thread *);
    size_t count = COUNT(process->slots, Thread *);
    size_t most = MIN(count, limit);
    Span spans[GLANCES] = {0};
    u64 words[GLANCES];
    for (size_t index = 0; index < most; index++) {
        const Thread *slot = slots[(process->glances + index) % count];
        spans[index] = (Span){slot->is_due ? process->pool : slot->glance, WORD};
    }
    size_t read = read_prefix(core, process, spans, most, words) / WORD;
    for (size_t index = 0; index < most && index <= read; index++) {
        Thread *slot = slots[process->glances++ % count];
        slot->is_due |= index == read || words[index] != slot->glanced;
    }
    return MIN(read + 1, most);
}

// Compares the next few of a round. Returns how many.
static size_t compare_next(Core *core, Process *process, const Buffer *slots, size_t *next, size_t most) {
    size_t count = COUNT(*slots, Thread *);
    size_t first = *next < count && count > most ? *next : 0;
    size_t end = MIN(first + most, count);
    for (*next = first; *next < end && !process->is_gone;) {
        *next = compare_idle(core, process, ITEMS(*slots, Thread *), *next, end);
    }
    return end - first;
}

// The cost of a tick is bounded, so among very many fibers a change is seen a little late.
static void wake_changed_slots(Core *core, Process *process) {
    core->live.size = 0;
    for (size_t index = 0; index < COUNT(process->slots, Thread *); index++) {
        const Thread *slot = ITEMS(process->slots, Thread *)[index];
        buffer_append(&core->live, (const void *)&slot, slot->is_known ? sizeof(Thread *) : 0);
    }
    size_t live = COUNT(core->live, Thread *);
    size_t thrift = process->thrift = live > VERY_MANY_FIBERS ? MOST_THRIFT : live > MANY_FIBERS ? 2 : 1;
    process->unglanced -=
        process->unglanced ? MIN(process->unglanced, glance(core, process, GLANCES / thrift)) : 0;
    size_t compared = compare_next(core, process, &core->live, &process->compared, COMPARED / thrift);
    process->uncompared = MIN(process->uncompared, live) - MIN(MIN(process->uncompared, live), compared);
    compare_next(core, process, &process->slots, &process->swept, SWEPT / thrift);
}

// Python names the stacks whose fibers have become ready, or have ceased to be.
static void wake_ready(Core *core, Process *process) {
    const void *busy = core->spans.size ? core->spans.data : (const void *)"";
    ask(core, process, (Question){"ready_fibers", 2, {0, 0}, busy, core->spans.size});
    for (size_t index = 0; index < COUNT(core->reply, u64); index++) {
        Thread *slot = slot_at(process, ITEMS(core->reply, u64)[index], COUNT(process->slots, Thread *));
        if (slot) {
            slot->is_due = true;
        }
    }
}

// After its threads.
void sample_fibers(Core *core, Process *process) {
    const Thread *scheduling = NULL;
    core->spans.size = 0; // the addresses of the threads that are away from their loops
    for (size_t index = 0; index < COUNT(process->threads, Thread *); index++) {
        Thread *thread = ITEMS(process->threads, Thread *)[index];
        scheduling = thread->has_scheduler ? thread : scheduling;
        if (thread->has_scheduler && (thread->partner || thread->status != BLOCKED)) {
            buffer_append(&core->spans, &thread->address, WORD);
        }
    }
    bool is_busy = core->spans.size;
    bool has_turn = process->thrift < MOST_THRIFT || core->tick % 2;
    if (process->slots.size && (is_busy ? has_turn : process->was_busy)) {
        wake_ready(core, process);
    }
    if (scheduling) {
        list_slots(core, process, scheduling);
    }
    size_t count = COUNT(process->slots, Thread *);
    u64 cpu_ns = process_cpu_ns(process);
    if (is_busy || process->was_busy || !cpu_ns || cpu_ns != process->fibers_cpu_ns ||
        core->tick % IDLE_TICKS == 0) {
        process->unglanced = process->uncompared = count;
    }
    process->fibers_cpu_ns = cpu_ns;
    process->was_busy = is_busy;
    process->has_scheduler = scheduling != NULL;
    if (process->unglanced || process->uncompared) {
        wake_changed_slots(core, process);
    }
    for (size_t index = 0; index < count && !process->is_gone && !core->has_failed; index++) {
        Thread *slot = ITEMS(process->slots, Thread *)[index];
        if (slot->is_due || (!scheduling && slot->is_known)) {
            sample_slot(core, process, slot);
        }
        process->has_scheduler |= slot->is_known;
    }
}
