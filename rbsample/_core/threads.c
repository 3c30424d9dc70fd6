// Which threads there are, which hold or await a GVL, and which idle ones have run since they were read.
// Twin: rbsample/sampling/twin/threads.py.
#include "core.h"

#include <stdlib.h>

#define MAX_NODES 50000 // of all the lists of one kind
#define FEW_THREADS 16  // for more, even the process's CPU clock takes the kernel too long to add up
#define FEW_DUE 4
#define CROWD 512
#define TICKS_PER_CONTEXT 8
#define ROTA_PER_TICK 4            // under a capture hook, which sees more of C code; else 1
#define COMPARED_BYTES (256 << 10) // in one read
#define MAX_UNCOMPARED_NS 1000000000
#define LINKS (2 * WORD)

Thread *thread_at(const Process *process, u64 address) {
    u64 position = map_get(&process->threads_by_address, address, 0);
    return position ? ITEMS(process->threads, Thread *)[position - 1] : NULL;
}

void wake(Core *core, Process *process, Thread *thread) {
    if (!thread->is_due) {
        thread->is_due =
            allocated(core, buffer_append(&process->due, (const void *)&thread, sizeof(Thread *)));
    }
}

// Appends the nodes of a ccan list, and notes what its head held. False unless it closes, both ways.
static bool walk_list(Core *core, Process *process, u64 head, Buffer *nodes, u64 walked[2]) {
    u64 links[2];
    if (!read_bytes(core, process, head, LINKS, links)) {
        return false;
    }
    u64 first = links[0];
    for (u64 previous = head, node = first; COUNT(*nodes, u64) <= MAX_NODES;
         previous = node, node = links[0]) {
        if (!read_bytes(core, process, node, LINKS, links) || links[1] != previous) {
            break;
        }
        if (node == head) {
            walked[0] = first;
            walked[1] = previous;
            return true;
        }
        if (!allocated(core, buffer_append(nodes, &node, WORD))) {
            break;
        }
    }
    return fail(core, "a list that does not close");
}

// Core.heads gets the VM's address, the head of its list of ractors, and the lists and the GVL of each home.
static bool read_heads(Core *core, Process *process) {
    const Offsets *at = &process->at;
    size_t homes = COUNT(process->homes, Home);
    core->spans.size = core->heads.size = 0;
    Span *spans = buffer_extend(&core->spans, (2 + homes) * sizeof(Span));
    uint8_t *heads = buffer_extend(&core->heads, WORD + LINKS + homes * at->home_size);
    if (!allocated(core, spans && heads)) {
        return false;
    }
    spans[0] = (Span){at->vm_variable, WORD};
    spans[1] = (Span){at->ractors ? at->ractors : at->vm, LINKS};
    for (size_t index = 0; index < homes; index++) {
        spans[2 + index] = (Span){ITEMS(process->homes, Home)[index].address + at->home_start, at->home_size};
    }
    return read_spans(core, process, spans, 2 + homes, heads) && word_at(heads, WORD, 0) == at->vm;
}

static u64 home_word(const Core *core, const Process *process, size_t home, u64 offset) {
    const Offsets *at = &process->at;
    return word_at(core->heads.data + WORD + LINKS + home * at->home_size, at->home_size,
                   offset - at->home_start);
}

static bool has_head_changed(const Core *core, const Process *process, size_t home, u64 offset,
                             const u64 *walked) {
    return home_word(core, process, home, offset) != walked[0] ||
           home_word(core, process, home, offset + WORD) != walked[1];
}

static bool list_homes(Core *core, Process *process) {
    Buffer nodes = {0};
    bool is_listed = walk_list(core, process, process->at.ractors, &nodes, process->ractors);
    if (is_listed) {
        process->homes.size = 0;
    }
    for (size_t index = 0; is_listed && index < COUNT(nodes, u64); index++) {
        Home home = {.address = ITEMS(nodes, u64)[index] - process->at.ractor_link};
        is_listed = allocated(core, buffer_append(&process->homes, &home, sizeof home));
    }
    buffer_free(&nodes);
    return is_listed && read_heads(core, process);
}

static void free_thread(Thread *thread) {
    buffer_free(&thread->idle_spans);
    fingerprint_free(&thread->tags);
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

static Thread *known_or_new(Core *core, Process *process, u64 address, u64 home) {
    Thread *thread = thread_at(process, address);
    if (thread && thread->home == home) {
        return thread;
    }
    thread = malloc(sizeof(Thread));
    if (allocated(core, thread)) {
        *thread = (Thread){
            .key = ++core->last_thread_key, .node = NODE_UNSAMPLED, .address = address, .home = home};
    }
    return thread;
}

// `found` has the address and the home of each thread.
static void replace_threads(Core *core, Process *process, const Buffer *found) {
    Buffer threads = {0};
    Map by_address = {0};
    size_t count = COUNT(*found, Span);
    Thread **listed = buffer_extend(&threads, count * sizeof(Thread *));
    size_t kept = 0;
    process->listing++;
    for (size_t index = 0; index < count && allocated(core, listed); index++) {
        u64 address = ITEMS(*found, u64)[2 * index];
        if (map_get(&by_address, address, 0)) {
            continue;
        }
        Thread *thread = known_or_new(core, process, address, ITEMS(*found, u64)[2 * index + 1]);
        if (thread) {
            listed[kept++] = thread;
            allocated(core, map_set(&by_address, address, 0, kept));
            if (!thread->listing) {
                wake(core, process, thread);
            }
            thread->listing = process->listing;
        }
    }
    threads.size = kept * sizeof(Thread *);
    keep_listed(process, &process->due);
    keep_listed(process, &process->queued);
    for (size_t index = 0; index < COUNT(process->threads, Thread *); index++) {
        Thread *thread = ITEMS(process->threads, Thread *)[index];
        if (thread->listing != process->listing) {
            add_row(core, ROW_THREAD_GONE, thread->key, 0, 0);
            free_thread(thread);
        }
    }
    buffer_free(&process->threads);
    map_free(&process->threads_by_address);
    process->threads = threads;
    process->threads_by_address = by_address;
}

static bool list_threads(Core *core, Process *process) {
    Buffer nodes = {0};
    Buffer found = {0};
    bool is_listed = true;
    for (size_t index = 0, next = 0; is_listed && index < COUNT(process->homes, Home); index++) {
        Home *home = &ITEMS(process->homes, Home)[index];
        is_listed = walk_list(core, process, home->address + process->at.home_threads, &nodes, home->threads);
        home->queue[0] = 0; // the last walk of the queue passed over any thread that was not listed yet
        for (; is_listed && next < COUNT(nodes, u64); next++) {
            u64 pair[] = {ITEMS(nodes, u64)[next] - process->at.thread_link, home->address};
            is_listed = allocated(core, buffer_append(&found, pair, sizeof pair));
        }
    }
    if (is_listed) {
        replace_threads(core, process, &found);
    }
    buffer_free(&nodes);
    buffer_free(&found);
    return is_listed;
}

// Walks only the lists whose heads have changed. False if the VM has gone.
bool poll_threads(Core *core, Process *process) {
    const Offsets *at = &process->at;
    if (!read_heads(core, process)) {
        if (COUNT(process->homes, Home) <= 1) {
            return false;
        }
        process->homes.size = 0; // a ractor has been freed
        process->is_stale = true;
        if (!read_heads(core, process)) {
            return false;
        }
    }
    bool has_new_ractors = at->ractors && memcmp(core->heads.data + WORD, process->ractors, LINKS) != 0;
    process->is_stale |= has_new_ractors;
    for (size_t index = 0; index < COUNT(process->homes, Home); index++) {
        const u64 *walked = ITEMS(process->homes, Home)[index].threads;
        process->is_stale |= has_head_changed(core, process, index, at->home_threads, walked);
    }
    if (process->is_stale) {
        leave_cpu(core);
        // A list that is caught in mid-change stays as it was known, and is walked again at the next tick.
        bool has_homes = !at->ractors || list_homes(core, process);
        process->is_stale = !has_homes || !list_threads(core, process);
        process->failures = process->is_stale ? MIN(process->failures + 1, 2) : 0;
        core->counters.unlisted += process->failures > 1;
        if (!read_heads(core, process)) { // the walk has taken time, in which the GVL may have passed on
            memset(core->heads.data, 0, core->heads.size);
        }
    }
    for (size_t index = 0; index < COUNT(process->homes, Home) && !core->has_failed; index++) {
        Home *home = &ITEMS(process->homes, Home)[index];
        bool is_taken = at->gvl_acquired == ABSENT || home_word(core, process, index, at->gvl_acquired);
        home->owner = is_taken ? home_word(core, process, index, at->gvl_owner) : 0;
        home->waiters = home_word(core, process, index, at->gvl_waiting);
    }
    return !process->is_gone && !core->has_failed;
}

// Wakes the threads that have joined or left the queue for a GVL.
void poll_queues(Core *core, Process *process) {
    const Offsets *at = &process->at;
    Home *homes = ITEMS(process->homes, Home);
    size_t count = at->gvl_queue == ABSENT ? 0 : COUNT(process->homes, Home);
    bool has_changed = false;
    for (size_t index = 0; index < count; index++) {
        has_changed |= has_head_changed(core, process, index, at->gvl_queue, homes[index].queue);
    }
    if (!has_changed) {
        return;
    }
    leave_cpu(core);
    Buffer nodes = {0};
    for (size_t index = 0; index < count; index++) {
        if (!walk_list(core, process, homes[index].address + at->gvl_queue, &nodes, homes[index].queue)) {
            homes[index].queue[0] = 0;
            buffer_free(&nodes);
            return;
        }
    }
    Buffer before = process->queued;
    process->queued = (Buffer){0};
    for (size_t index = 0; index < COUNT(nodes, u64); index++) {
        Thread *thread = thread_at(process, ITEMS(nodes, u64)[index] - at->thread_gvl_link);
        if (thread &&
            allocated(core, buffer_append(&process->queued, (const void *)&thread, sizeof(Thread *)))) {
            if (!thread->is_queued) {
                wake(core, process, thread);
            }
            thread->is_queued = true;
            thread->queued_at = core->ticks;
        }
    }
    for (size_t index = 0; index < COUNT(before, Thread *); index++) {
        Thread *thread = ITEMS(before, Thread *)[index];
        if (thread->queued_at != core->ticks) {
            thread->is_queued = false;
            wake(core, process, thread);
        }
    }
    buffer_free(&before);
    buffer_free(&nodes);
}

// Whether, since the last tick, any thread but those that are due may have been on a CPU.
static bool have_others_run(Core *core, Process *process) {
    u64 before = process->cpu_ns;
    process->cpu_ns = process_cpu_ns(process);
    // A few idle threads are compared sooner than the kernel is asked about several that are due.
    size_t most_due = COUNT(process->threads, Thread *) > FEW_THREADS ? FEW_DUE : 1;
    if (!process->cpu_ns || COUNT(process->due, Thread *) > most_due) {
        return true;
    }
    u64 explained = 0;
    for (size_t index = 0; index < COUNT(process->due, Thread *); index++) {
        Thread *thread = ITEMS(process->due, Thread *)[index];
        if (!read_times(core, process, thread)) {
            return true;
        }
        explained += thread->times.run_ns - thread->times.explained_ns;
        thread->times.explained_ns = thread->times.run_ns;
    }
    return process->cpu_ns - before != explained;
}

static bool is_overdue(const Process *process) {
    return process->uncompared_ns >= MAX_UNCOMPARED_NS;
}

// Finding a page costs more than all else, so in a crowd a thread's context is read only every few ticks.
// Its frames alone show every change but its end, a trap handler, and its first thread-local variable.
static bool skips_context(const Core *core, const Process *process, size_t index) {
    return COUNT(process->threads, Thread *) > CROWD && !is_overdue(process) &&
           (index + core->ticks) % TICKS_PER_CONTEXT;
}

// Compares as many idle threads from `first` on as one read holds. Returns the index of the next.
static size_t compare_idle(Core *core, Process *process, size_t first) {
    Thread **threads = ITEMS(process->threads, Thread *);
    size_t count = COUNT(process->threads, Thread *);
    size_t context_size = process->at.context_size;
    size_t end = first;
    size_t size = 0;
    core->spans.size = core->scratch.size = 0;
    for (; end < count && size < COMPARED_BYTES && COUNT(core->spans, Span) < MAX_SPANS / 2; end++) {
        const Thread *thread = threads[end];
        if (!thread->is_due && thread->idle_size) {
            size_t skipped = skips_context(core, process, end);
            allocated(core,
                      buffer_append(&core->spans, ITEMS(thread->idle_spans, Span) + skipped,
                                    thread->idle_spans.size - skipped * sizeof(Span)) &&
                          buffer_append(&core->spans, thread->tags.spans.data, thread->tags.spans.size));
            size += thread->idle_size - skipped * context_size + thread->tags.data.size;
        }
    }
    uint8_t *data = buffer_extend(&core->scratch, size);
    if (!allocated(core, data) || core->has_failed) {
        return count;
    }
    size_t left = read_prefix(core, process, ITEMS(core->spans, Span), COUNT(core->spans, Span), data);
    for (size_t index = first; index < end; index++) {
        Thread *thread = threads[index];
        const Buffer *tags = &thread->tags.data;
        if (thread->is_due || !thread->idle_size) {
            continue;
        }
        size_t context_read = skips_context(core, process, index) ? 0 : context_size;
        size_t rest = thread->idle_size - context_size;
        if (context_read + rest + tags->size > left) {
            wake(core, process, thread);
            return index + 1; // the kernel stops at the first span that is unmapped
        }
        u64 hash = context_read ? hash_bytes(0, data, context_read) : thread->context_hash;
        if (hash_bytes(hash, data + context_read, rest) != thread->idle_hash ||
            (tags->size && memcmp(data + context_read + rest, tags->data, tags->size) != 0)) {
            wake(core, process, thread);
        }
        data += context_read + rest + tags->size;
        left -= context_read + rest + tags->size;
    }
    return end;
}

// C code can start to compute beneath frames that stay as they are, so the kernel is asked about a few a
// tick.
static void continue_rota(Core *core, Process *process) {
    size_t count = COUNT(process->threads, Thread *);
    int most = core->settings.captures ? ROTA_PER_TICK : 1;
    for (int asked = 0; process->rota_left && count && asked < most; process->rota_left--) {
        Thread *thread = ITEMS(process->threads, Thread *)[process->rota++ % count];
        if (!thread->is_due && thread->can_change_unseen && process->pid) {
            u64 before = thread->times.run_ns;
            leave_cpu(core);
            if (!read_times(core, process, thread) || thread->times.run_ns != before) {
                wake(core, process, thread);
            }
            asked++;
        }
    }
}

void wake_changed(Core *core, Process *process) {
    size_t count = COUNT(process->threads, Thread *);
    if (COUNT(process->due, Thread *) == count) {
        return;
    }
    if (count > FEW_THREADS) {
        leave_cpu(core);
    }
    if (have_others_run(core, process) || process->reads_by_callback) {
        process->rota_left = count;
        process->comparisons_left = count > CROWD ? TICKS_PER_CONTEXT : 1;
    }
    // In a virtual machine, the kernel may take all of a short run for steal time, and charge nothing.
    process->uncompared_ns += core->settings.period_ns;
    bool is_cheap = count <= FEW_THREADS && !process->due.size;
    if (process->comparisons_left || is_cheap || is_overdue(process)) {
        process->comparisons_left -= process->comparisons_left > 0;
        leave_cpu(core);
        for (size_t next = 0; next < count && !process->is_gone;) {
            next = compare_idle(core, process, next);
        }
        process->uncompared_ns = 0;
    }
    continue_rota(core, process);
}

void free_threads(Process *process) {
    for (size_t index = 0; index < COUNT(process->threads, Thread *); index++) {
        free_thread(ITEMS(process->threads, Thread *)[index]);
    }
    buffer_free(&process->threads);
    buffer_free(&process->due);
    buffer_free(&process->queued);
    buffer_free(&process->homes);
    map_free(&process->threads_by_address);
}
