// Under which key a sample is recorded: a thread's, or that of a stack which a scheduler's fibers have in
// turn. rbsample/ruby/threads/fiber_pool.py explains the pool of those stacks.
//
// A slot is the Thread that stands for such a stack. While its fiber runs, it trades tracks with the real
// thread: that is read as ever and recorded as the fiber, and the slot records the thread's own, parked
// fiber.
#include "core.h"

#include <stdlib.h>

#define SWAP(Type, field) \
    do { \
        Type kept = thread->field; \
        thread->field = slot->field; \
        slot->field = kept; \
    } while (0)

static void trade_tracks(Thread *thread, Thread *slot) {
    SWAP(i64, key);
    SWAP(u64, track);
    SWAP(i64, node);
    SWAP(int, status);
    SWAP(bool, is_known);
    SWAP(bool, is_described);
    SWAP(bool, has_wait);
    SWAP(Buffer, calls);
    thread->stores_hash = slot->stores_hash = 0;
    slot->is_due = true;
}

static void leave_fiber(Thread *thread) {
    if (thread->partner && !thread->stack) {
        trade_tracks(thread, thread->partner);
        thread->partner->partner = NULL;
        thread->partner = NULL;
    }
}

void add_record(Core *core, const Process *process, const Thread *thread, Record *record) {
    record->tick = (i64)COUNT(core->ticks, Slots);
    record->process = process->key;
    record->thread = thread->key;
    record->node = thread->node;
    record->status = thread->status;
    core->has_failed |= !buffer_append(&core->records, record, sizeof *record);
}

void record_end(Core *core, const Process *process, Thread *thread) {
    leave_fiber(thread);
    thread->node = NODE_GONE;
    if (thread->is_known) {
        add_record(core, process, thread, &(Record){0});
    }
    thread->is_known = thread->is_described = false;
    thread->stores_hash = thread->calls.size = 0;
}

static int by_stack(const void *one, const void *other) {
    u64 a = (*(Thread *const *)one)->stack;
    u64 b = (*(Thread *const *)other)->stack;
    return (a > b) - (a < b);
}

Thread *slot_at(const Process *process, u64 stack, size_t count) {
    const Thread *key = &(Thread){.stack = stack};
    Thread **found =
        count ? (Thread **)bsearch((const void *)&key, process->slots.data, count, sizeof(Thread *), by_stack)
              : NULL;
    return found ? *found : NULL;
}

// The pool only grows. Python's reply has where it is, what it began with, its Geometry, and the stacks.
void list_slots(Core *core, Process *process, const Thread *thread) {
    u64 newest = 0;
    if (process->pool == ABSENT ||
        (process->pool && read_bytes(core, process, process->pool, WORD, &newest) &&
         newest == process->newest_allocation)) {
        return;
    }
    process->pool = ask(core, process, (Question){.method = "fiber_stacks", 1, {thread->address}});
    const u64 *reply = ITEMS(core->reply, u64);
    size_t known = COUNT(process->slots, Thread *);
    for (size_t index = 5; index < COUNT(core->reply, u64); index++) {
        if (!reply[index] || slot_at(process, reply[index], known)) {
            continue;
        }
        Thread *slot = malloc(sizeof(Thread));
        if (!slot || !buffer_append(&process->slots, (const void *)&slot, sizeof(Thread *))) {
            free(slot);
            break;
        }
        *slot = (Thread){.key = ++core->last_thread_key,
                         .stack = reply[index],
                         .track = reply[index],
                         .node = NODE_GONE,
                         .is_due = true,
                         .calls = BUFFER(MAX_CALLS, Call)};
    }
    if (COUNT(core->reply, u64) > 5 && process->slots.size) {
        process->newest_allocation = reply[0];
        process->stack_size = reply[1];
        process->context_pointer = reply[2];
        process->fiber_context = reply[3];
        process->fiber_resumer = reply[4];
        qsort(process->slots.data, COUNT(process->slots, Thread *), sizeof(Thread *), by_stack);
    }
}

Span flags_span(const Process *process, u64 context) {
    return (Span){context - process->fiber_context + process->fiber_resumer + FLAGS_AFTER_RESUMER, WORD};
}

// Not a blocking fiber, nor one that begins in C, as an Enumerator's does. Those count with their resumers.
// Nor one that has ended, which may keep its stack until the GC runs.
bool is_task(Core *core, Process *process, u64 context) {
    const Offsets *at = &process->at;
    u64 words[3];
    Span spans[] = {flags_span(process, context),
                    {context + at->context_stack, WORD},
                    {context + at->context_stack_words, WORD}};
    return read_spans(core, process, spans, 3, words) && !(words[0] & FIBER_BLOCKING) &&
           (words[0] & FIBER_STATUS) != FIBER_ENDED &&
           read_bytes(core, process, words[1] + words[2] * WORD - 2 * at->frame_size + at->frame_pc, WORD,
                      words) &&
           words[0];
}

void assign_slot(Core *core, Process *process, Thread *slot, const Thread *thread, u64 context) {
    u64 identity = pair(thread->address, thread->identity);
    if (identity != slot->identity) {
        record_end(core, process, slot);
        slot->identity = identity;
    }
    for (size_t index = 0; context != slot->context && index < COUNT(slot->calls, Call); index++) {
        ITEMS(slot->calls, Call)[index].context = context; // those of an earlier fiber have ended
    }
    slot->context = context;
}

// After a thread has been copied. The stack of a scheduler's fiber does not go on into its resumer's.
void enter_fiber(Core *core, Process *process, Thread *thread) {
    Copy *copy = core->copy;
    u64 root = thread_word(process, copy, process->at.thread_root_fiber);
    Thread *slot = NULL;
    size_t count = 0;
    thread->has_scheduler = is_pointer(thread_word(process, copy, process->at.thread_scheduler));
    process->has_scheduler |= thread->has_scheduler;
    while (thread->has_scheduler && root && !slot && count < copy->fiber_count) {
        const Fiber *fiber = &copy->fibers[count++];
        if (context_word(process, copy, fiber, process->at.context_fiber) == root) {
            break;
        }
        if (!slot_at(process, fiber->base, COUNT(process->slots, Thread *))) {
            list_slots(core, process, thread);
        }
        slot = slot_at(process, fiber->base, COUNT(process->slots, Thread *));
        slot = slot && is_task(core, process, fiber->context) ? slot : NULL;
    }
    if (slot != thread->partner || (slot && slot->context != copy->fibers[count - 1].context)) {
        leave_fiber(thread);
    }
    if (slot && !thread->partner) {
        if (slot->partner) { // another thread's fiber has ended on this stack
            leave_fiber(slot->partner);
        }
        assign_slot(core, process, slot, thread, copy->fibers[count - 1].context);
        trade_tracks(thread, slot);
        thread->partner = slot;
        slot->partner = thread;
        thread->root = root + process->fiber_context;
    }
    copy->fiber_count = slot ? count : copy->fiber_count;
}
