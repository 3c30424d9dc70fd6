// Which threads there are, and which hold or await a GVL. Only a list whose head has changed is walked.
#include "core.h"

#include <stdlib.h>

#define LINKS (2 * WORD)

// A Thread begins with its address.
static int by_address(const void *one, const void *other) {
    u64 a = **(u64 *const *)one;
    u64 b = **(u64 *const *)other;
    return (a > b) - (a < b);
}

Thread *thread_at(const Process *process, u64 address) {
    const u64 *key = &address;
    Thread **found = process->threads.size
                         ? (Thread **)bsearch((const void *)&key, process->threads.data,
                                              COUNT(process->threads, Thread *), sizeof(Thread *), by_address)
                         : NULL;
    return found ? *found : NULL;
}

void wake(Process *process, Thread *thread) {
    if (!thread->is_due) {
        thread->is_due =
            thread->stack || buffer_append(&process->due, (const void *)&thread, sizeof(Thread *));
    }
}

// Adds to Core.links each node of a ccan list, and `home`. False unless it closes, both ways.
// A list may change after its head was read, be walked, and change back. So `walked` is what the walk found.
static bool walk_list(Core *core, Process *process, u64 head, u64 home, u64 walked[2]) {
    u64 links[2];
    walked[0] = 0;
    if (!read_bytes(core, process, head, LINKS, links)) {
        return false;
    }
    u64 first = links[0];
    for (u64 previous = head, node = first;; previous = node, node = links[0]) {
        if (!read_bytes(core, process, node, LINKS, links) || links[1] != previous) {
            return false;
        }
        if (node == head) {
            walked[0] = first;
            walked[1] = previous;
            return true;
        }
        if (!buffer_append(&core->links, &(Span){node, home}, sizeof(Span))) {
            return false;
        }
    }
}

static void take_home(const Offsets *at, const uint8_t *bytes, Home *home) {
    for (u64 index = 0; index < 2; index++) {
        home->threads[index] =
            word_at(bytes, at->home_size, at->home_threads + index * WORD - at->home_start);
        home->queue[index] = word_at(bytes, at->home_size, at->gvl_queue + index * WORD - at->home_start);
    }
    home->count = (uint32_t)word_at(bytes, at->home_size, at->home_threads + LINKS - at->home_start);
    bool is_taken =
        at->gvl_acquired == ABSENT || word_at(bytes, at->home_size, at->gvl_acquired - at->home_start);
    home->owner = is_taken ? word_at(bytes, at->home_size, at->gvl_owner - at->home_start) : 0;
    home->waiters = word_at(bytes, at->home_size, at->gvl_waiting - at->home_start);
}

static bool have_threads_changed(const Process *process, const Home *home) {
    return memcmp(home->threads, home->walked_threads, LINKS) != 0 ||
           (process->counts_threads && home->count != home->walked_count);
}

// The kernel learns late of a thread that has just begun to run, so the GVL is read even if none had run.
static bool is_still_quiet(Core *core, Process *process) {
    const Offsets *at = &process->at;
    Home *home = ITEMS(process->homes, Home);
    uint8_t bytes[MAX_STRUCT];
    if (!process->is_quiet || COUNT(process->homes, Home) != 1 ||
        !read_bytes(core, process, home->address + at->home_start, at->home_size, bytes)) {
        return false;
    }
    take_home(at, bytes, home);
    return !home->owner && !have_threads_changed(process, home);
}

// In one call: the VM's address, the head of its list of ractors, the lists and the GVL of each home, and how
// many objects have been allocated. False if the VM has gone, or one of those homes.
static bool read_known_heads(Core *core, Process *process) {
    const Offsets *at = &process->at;
    size_t homes = COUNT(process->homes, Home);
    size_t counters = process->has_calls ? process->counter_count : 0;
    size_t counters_at = WORD + LINKS + homes * at->home_size;
    core->spans.size = core->scratch.size = 0;
    Span *spans = buffer_extend(&core->spans, (2 + homes + counters) * sizeof(Span));
    uint8_t *heads = buffer_extend(&core->scratch, counters_at + counters * WORD);
    if (!spans || !heads) {
        return false;
    }
    spans[0] = (Span){at->vm_variable, WORD};
    spans[1] = (Span){at->ractors ? at->ractors : at->vm, LINKS};
    for (size_t index = 0; index < homes; index++) {
        spans[2 + index] = (Span){ITEMS(process->homes, Home)[index].address + at->home_start, at->home_size};
    }
    for (size_t index = 0; index < counters; index++) {
        spans[2 + homes + index] = (Span){process->counters[index], WORD};
    }
    if (!read_spans(core, process, spans, COUNT(core->spans, Span), heads) ||
        word_at(heads, WORD, 0) != at->vm) {
        return false;
    }
    process->is_stale |= at->ractors && memcmp(heads + WORD, process->ractors, LINKS) != 0;
    for (size_t index = 0; index < homes; index++) {
        Home *home = &ITEMS(process->homes, Home)[index];
        take_home(at, heads + WORD + LINKS + index * at->home_size, home);
        process->is_stale |= have_threads_changed(process, home);
        process->counts_threads |= at->ractors && home->count == home->walked_count && home->count > 2;
    }
    process->allocated = 0;
    for (size_t index = 0; index < counters; index++) {
        process->allocated += word_at(heads, core->scratch.size, counters_at + index * WORD);
    }
    return true;
}

// False if the VM has gone.
bool read_heads(Core *core, Process *process) {
    if (is_still_quiet(core, process) || read_known_heads(core, process)) {
        return true;
    }
    if (COUNT(process->homes, Home) <= 1) {
        return false;
    }
    process->homes.size = 0; // a ractor has been freed
    process->is_stale = true;
    return read_known_heads(core, process);
}

static bool list_homes(Core *core, Process *process) {
    core->links.size = 0;
    if (!walk_list(core, process, process->at.ractors, 0, process->ractors)) {
        return false;
    }
    i64 paid_off_ns = process->homes.size ? ITEMS(process->homes, Home)->paid_off_ns : 0;
    process->homes.size = 0;
    for (size_t index = 0; index < COUNT(core->links, Span); index++) {
        Home home = {ITEMS(core->links, Span)[index].address - process->at.ractor_link,
                     .paid_off_ns = paid_off_ns};
        if (!buffer_append(&process->homes, &home, sizeof home)) {
            return false;
        }
    }
    return true;
}

static void free_thread(Core *core, Thread *thread) {
    core->thread_count--;
    buffer_free(&thread->calls);
    free(thread);
}

static void keep_listed(const Process *process, Buffer *buffer) {
    Thread **threads = ITEMS(*buffer, Thread *);
    size_t kept = 0;
    for (size_t index = 0; index < COUNT(*buffer, Thread *); index++) {
        if (threads[index]->listing == process->listing) {
            threads[kept++] = threads[index];
        }
    }
    buffer->size = kept * sizeof(Thread *);
}

// Core.links has the node and the home of each thread.
static void replace_threads(Core *core, Process *process) {
    Span *found = ITEMS(core->links, Span);
    size_t fresh = 0;
    process->listing++;
    for (size_t index = 0; index < COUNT(core->links, Span); index++) {
        Thread *thread = thread_at(process, found[index].address - process->at.thread_link);
        if (thread && thread->home == found[index].size) {
            thread->listing = process->listing;
        } else {
            found[fresh++] = found[index];
        }
    }
    keep_listed(process, &process->due);
    keep_listed(process, &process->queued);
    Thread **threads = ITEMS(process->threads, Thread *);
    size_t kept = 0;
    for (size_t index = 0; index < COUNT(process->threads, Thread *); index++) {
        if (threads[index]->listing == process->listing) {
            threads[kept++] = threads[index];
        } else {
            record_end(core, process, threads[index]);
            free_thread(core, threads[index]);
        }
    }
    process->threads.size = kept * sizeof(Thread *);
    for (size_t index = 0; index < fresh; index++) {
        Thread *thread = malloc(sizeof(Thread));
        if (!thread || !buffer_append(&process->threads, (const void *)&thread, sizeof(Thread *))) {
            core->has_failed = true;
            free(thread);
            break;
        }
        *thread = (Thread){found[index].address - process->at.thread_link,
                           ++core->last_thread_key,
                           .node = NODE_GONE,
                           .home = found[index].size,
                           .listing = process->listing,
                           .calls = BUFFER(MAX_CALLS, Call)};
        core->thread_count++;
        wake(process, thread);
    }
    if (fresh && process->threads.size) {
        qsort(process->threads.data, COUNT(process->threads, Thread *), sizeof(Thread *), by_address);
    }
}

// A list that is caught in mid-change stays as it was known, and is walked again at the next tick.
void list_threads(Core *core, Process *process) {
    bool is_listed = !process->at.ractors || list_homes(core, process);
    core->links.size = 0;
    for (size_t index = 0; is_listed && index < COUNT(process->homes, Home); index++) {
        Home *home = &ITEMS(process->homes, Home)[index];
        size_t before = COUNT(core->links, Span);
        is_listed = walk_list(core, process, home->address + process->at.home_threads, home->address,
                              home->walked_threads);
        home->walked_count = (uint32_t)(COUNT(core->links, Span) - before);
        home->walked_queue[0] =
            0; // the last walk of the queue passed over any thread that was not listed yet
    }
    if (is_listed) {
        replace_threads(core, process);
    }
    process->is_stale = !is_listed;
    process->failures = is_listed ? 0 : MIN(process->failures + 1, 2);
    core->counters.unlisted += process->failures > 1;
}

bool have_queues_changed(const Process *process) {
    for (size_t index = 0; process->at.gvl_queue != ABSENT && index < COUNT(process->homes, Home); index++) {
        const Home *home = &ITEMS(process->homes, Home)[index];
        if (memcmp(home->queue, home->walked_queue, LINKS) != 0) {
            return true;
        }
    }
    return false;
}

// Wakes the threads that have joined or left the queue for a GVL.
void list_queues(Core *core, Process *process) {
    const Offsets *at = &process->at;
    core->links.size = 0;
    for (size_t index = 0; index < COUNT(process->homes, Home); index++) {
        Home *home = &ITEMS(process->homes, Home)[index];
        if (!walk_list(core, process, home->address + at->gvl_queue, 0, home->walked_queue)) {
            return;
        }
    }
    size_t before = COUNT(process->queued, Thread *);
    for (size_t index = 0; index < COUNT(core->links, Span); index++) {
        Thread *thread = thread_at(process, ITEMS(core->links, Span)[index].address - at->thread_gvl_link);
        if (thread && !thread->is_queued) {
            thread->is_queued = buffer_append(&process->queued, (const void *)&thread, sizeof(Thread *));
            wake(process, thread);
        }
        if (thread) {
            thread->queued_at = core->tick;
        }
    }
    Thread **queued = ITEMS(process->queued, Thread *);
    size_t kept = 0;
    for (size_t index = 0; index < COUNT(process->queued, Thread *); index++) {
        if (index >= before || queued[index]->queued_at == core->tick) {
            queued[kept++] = queued[index];
        } else {
            queued[index]->is_queued = false;
            wake(process, queued[index]);
        }
    }
    process->queued.size = kept * sizeof(Thread *);
}

void free_threads(Core *core, Process *process) {
    for (size_t index = 0; index < COUNT(process->threads, Thread *); index++) {
        free_thread(core, ITEMS(process->threads, Thread *)[index]);
    }
    for (size_t index = 0; index < COUNT(process->slots, Thread *); index++) {
        buffer_free(&ITEMS(process->slots, Thread *)[index]->calls);
        free(ITEMS(process->slots, Thread *)[index]);
    }
    buffer_free(&process->slots);
    buffer_free(&process->threads);
    buffer_free(&process->due);
    buffer_free(&process->queued);
    buffer_free(&process->homes);
}
