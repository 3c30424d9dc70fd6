// One sample of one thread: its state, a copy that is not torn, and a record if any of it has changed.
#include "core.h"

#define ATTEMPTS 12
#define REPEATS 4 // a stack that fails the check of its call sites this often is what the VM really made
#define STEP_ASIDE_NS 20000
#define MAX_NAME_BYTES 1024

// Ruby's own record of a thread's id is missing before 3.1 and stale after a fork, so libc's is read.
static i64 read_tid(Core *core, Process *process, u64 pthread) {
    const Offsets *at = &process->at;
    uint32_t inner = 0;
    if (!pthread || at->pthread_tid == ABSENT ||
        (at->thread_pthread == ABSENT &&
         !read_bytes(core, process, pthread + at->native_pthread, WORD, &pthread)) ||
        !read_bytes(core, process, pthread + at->pthread_tid, sizeof inner, &inner)) {
        return 0;
    }
    u64 key = pair(inner, process->listing);
    const u64 *known = recall(core, process, KNOWN_TID, key);
    u64 tid = known ? *known : (uint32_t)ask(core, process, (Question){.method = "host_tid", 1, {inner}});
    return (i64)(*remember(core, process, KNOWN_TID, key, FOREVER) = tid);
}

static void identify(Core *core, Process *process, Thread *thread) {
    const Offsets *at = &process->at;
    u64 identity = thread_word(process, core->copy, at->thread_identity) & at->thread_identity_mask;
    u64 name = thread_word(process, core->copy, at->thread_name);
    u64 pthread = thread_word(process, core->copy,
                              at->thread_pthread == ABSENT ? at->thread_native : at->thread_pthread);
    if (thread->identity && identity != thread->identity) { // a new thread where one was
        record_end(core, process, thread);
        thread->key = ++core->last_thread_key;
        thread->tid = 0;
    }
    i64 tid = thread->tid && pthread == thread->pthread ? 0 : read_tid(core, process, pthread);
    if (tid && tid != thread->tid) {
        thread->tid = tid;
        thread->times = (Times){0};
        thread->is_described = false;
    }
    thread->is_described &= name == thread->name;
    thread->identity = identity;
    thread->name = name;
    thread->pthread = pthread;
}

static bool has_status(const Process *process, const Copy *copy, u64 status) {
    return (thread_word(process, copy, process->at.thread_status) & process->at.thread_status_mask) == status;
}

// An M:N thread has a thread of the kernel's only while it runs, even if it owns its ractor's GVL.
static bool has_kernel_thread(const Process *process, const Copy *copy) {
    return process->at.thread_native == ABSENT || thread_word(process, copy, process->at.thread_native);
}

// An owner is read before the queue is, so what is known of its place there is out of date.
static bool is_in_queue(const Thread *thread) {
    return thread->is_queued && !thread->is_owner;
}

// A thread that has yielded the GVL waits outside the queue until another has taken it (thread_pthread.c).
static bool waits_outside_queue(const Process *process, const Thread *thread, const Copy *copy) {
    return process->at.gvl_queue != ABSENT && !is_in_queue(thread) &&
           has_status(process, copy, process->at.thread_runnable) &&
           !thread_word(process, copy, process->at.thread_blocking_region) &&
           (thread->is_owner || has_kernel_thread(process, copy));
}

// Fills Core.copy and Core.reading. Whether to copy again never depends on the stack that the first copy
// shows, or that stack would be counted too often.
static bool capture(Core *core, Process *process, Thread *thread, bool is_first) {
    Reading *reading = &core->reading;
    int here = sched_getcpu();
    if (!copy_thread(core, process, thread, core->copy)) {
        return false;
    }
    bool holds_gvl = core->copy->holds_gvl && has_kernel_thread(process, core->copy);
    identify(core, process, thread);
    bool may_run = holds_gvl || (thread_word(process, core->copy, process->at.thread_blocking_region) &&
                                 !is_in_queue(thread) && has_kernel_thread(process, core->copy));
    int cpu = !may_run                              ? NOWHERE
              : is_displaced(core, process, thread) ? here
                                                    : running_on(core, process, thread->tid);
    bool is_moving = holds_gvl && (cpu != NOWHERE || (process->pid && !thread->tid));
    *reading = (Reading){process,
                         thread,
                         reading->home,
                         cpu,
                         .is_exact = !is_moving || here == cpu,
                         .waits_for_cpu = !is_first && reading->waits_for_cpu};
    bool may_wait =
        is_first && cpu != NOWHERE && core->settings.has_own_thread && is_contended(core, process, thread);
    if (core->settings.captures && thread->tid && has_kernel_thread(process, core->copy)) {
        if (displace_again(core, may_wait)) {
            reading->capture = CAPTURED_BY_CORE;
        } else {
            core->ring.tid = 0;
            Question hook = {
                .method = "capture", 3, {core->copy->fibers->base, (u64)thread->tid, (u64)cpu + 1}};
            reading->capture = (i64)ask(core, process, hook);
        }
    }
    if (holds_gvl && cpu != NOWHERE && !reading->capture) {
        bool has_stayed = core->hold.cpu == cpu;
        bool has_entered = take_cpu(core, true);
        if (may_wait && has_entered && !has_stayed) {
            read_times(core, process, thread); // which our arrival has brought up to date
        }
        if (may_wait || (has_entered && !reading->is_exact)) {
            recopy(core, may_wait);
        }
        reading->has_moved &= !has_entered; // there its times tell more
    }
    if (may_wait) {
        reading->waits_for_cpu = waits_for_cpu(core, process, thread);
    }
    return true;
}

static int status_of(Core *core, Process *process, const Thread *thread) {
    const Offsets *at = &process->at;
    const Copy *copy = core->copy;
    int cpu = core->reading.cpu == NOWHERE ? 0 : core->reading.waits_for_cpu ? CPU_WAIT : ON_CPU;
    if (copy->holds_gvl && has_kernel_thread(process, copy)) {
        // One ractor collects while the others wait for it.
        u64 flags = own_gc_flags(core, process, thread);
        bool collects = flags & at->gc_during && (cpu || COUNT(process->homes, Home) == 1);
        return RUNNING | cpu | (collects ? IN_GC | (int)(flags & at->gc_mode_mask & 3) << GC_MODE_SHIFT : 0);
    }
    if (cpu) {
        return NATIVE | cpu;
    }
    if (at->gvl_queue != ABSENT) {
        return is_in_queue(thread) || copy->holds_gvl || waits_outside_queue(process, thread, copy) ? GVL_WAIT
                                                                                                    : BLOCKED;
    }
    // Before 2.6 the GVL counts its waiters without listing them, and they wait on a word within it.
    bool is_waiting = has_status(process, copy, at->thread_runnable) ||
                      (process->homes.size && ITEMS(process->homes, Home)->waiters &&
                       first_argument(core, process, thread->tid) - at->vm - 1 < at->gvl_end);
    return is_waiting ? GVL_WAIT : BLOCKED;
}

// Begins the fingerprint of a sample. `copy_calls` and `read_tags` add to it.
// A thread that waits within Ruby can't go on without a change in its frames, or in the one above them,
// unless it ends. Otherwise, and under a scheduler, its context counts too, which has its registers and leads
// to its tags.
void trace_stack(const Core *core, const Process *process, Thread *thread) {
    const Offsets *at = &process->at;
    const Copy *copy = core->copy;
    bool is_within_ruby = !thread->stack && !thread->has_scheduler &&
                          (is_in_queue(thread) || !thread_word(process, copy, at->thread_blocking_region));
    bool do_frames_tell = process->counts_threads && is_within_ruby && has_kernel_thread(process, copy) &&
                          !core->settings.reads_tags && !core->settings.captures &&
                          at->frame_jit_return == ABSENT;
    thread->idle.hash = thread->idle.size = thread->idle.count = 0;
    for (size_t index = 0; index < copy->fiber_count; index++) {
        const Fiber *fiber = &copy->fibers[index];
        u64 size = (fiber->cut ? MAX_DEPTH / 2 : fiber->depth) * at->frame_size;
        u64 above = do_frames_tell &&
                            fiber->frames_at >= fiber->context_at + at->context_size + at->frame_size &&
                            !fiber->cut
                        ? at->frame_size
                        : 0;
        add_span(&thread->idle, (Span){fiber->context, above ? 0 : at->context_size},
                 copy->bytes.data + fiber->context_at);
        add_span(&thread->idle, (Span){fiber->top - above, above + size},
                 copy->bytes.data + fiber->frames_at - above);
    }
}

// Python's reply has the spans that it read, and then their bytes.
static void take_fingerprint(const Buffer *reply, Fingerprint *fingerprint) {
    u64 count = word_at(reply->data, reply->size, 0);
    *fingerprint = (Fingerprint){.count = reply->size && count <= FEW_SPANS ? 0 : FEW_SPANS + 1};
    for (u64 index = 0, at = WORD + count * sizeof(Span); index < count && count <= FEW_SPANS; index++) {
        Span span = {word_at(reply->data, reply->size, WORD + index * sizeof(Span)),
                     word_at(reply->data, reply->size, 2 * WORD + index * sizeof(Span))};
        if (at > reply->size || span.size > reply->size - at) {
            fingerprint->count = FEW_SPANS + 1;
            return;
        }
        add_span(fingerprint, span, reply->data + at);
        at += span.size;
    }
}

// A tag may lead through any object, so Python reads it, from the bytes that were copied with the stack.
// Returns the number of its answer, or 0 if the tags are as they were.
i64 read_tags(Core *core, Process *process, Thread *thread) {
    const Copy *copy = core->copy;
    Buffer *bytes = &core->scratch;
    bytes->size = 0;
    for (size_t index = 0; index < copy->fiber_count; index++) {
        u64 stores[] = {context_word(process, copy, &copy->fibers[index], process->at.context_locals),
                        context_word(process, copy, &copy->fibers[index], process->at.context_storage)};
        buffer_append(bytes, stores, sizeof stores);
    }
    u64 stores_hash = hash_bytes(0, bytes->data, bytes->size);
    const Fingerprint *tags = &thread->tags;
    const uint8_t *data = copy->tags.data;
    i64 answer = 0;
    if (stores_hash != thread->stores_hash ||
        (tags->count && (!copy->has_tags || hash_spans(tags, data) != tags->hash))) {
        size_t count = copy->has_tags ? tags->count : 0;
        buffer_append(bytes, &copy->gc, sizeof copy->gc);
        buffer_append(bytes, tags->spans, count * sizeof(Span));
        buffer_append(bytes, data, count ? copy->tags.size : 0);
        answer = (i64)ask(core, process,
                          (Question){"tags", 2, {copy->fiber_count, count}, bytes->data, bytes->size});
        take_fingerprint(&core->reply, &thread->tags);
        thread->stores_hash = stores_hash;
        data = core->reply.data ? core->reply.data + core->reply.size - tags->size : NULL;
    }
    for (size_t index = 0; index < tags->count && tags->count <= FEW_SPANS;
         data += tags->spans[index++].size) {
        add_span(&thread->idle, tags->spans[index], data);
    }
    thread->idle.count += tags->count > FEW_SPANS ? FEW_SPANS : 0;
    return answer;
}

static void count_failure(Core *core) {
    core->counters.retries++;
    for (int index = 0; index < MAX_REASONS; index++) {
        if (!core->failures[index].reason || strcmp(core->failures[index].reason, core->reason) == 0) {
            core->failures[index].reason = core->reason;
            core->failures[index].count++;
            return;
        }
    }
}

// Gives the node of a stack that made sense, or NODE_GONE for a thread that has not begun or has ended.
static i64 read_stack(Core *core, Process *process, Thread *thread, bool *is_copied) {
    const Reading *reading = &core->reading;
    i64 doubted = NODE_UNREADABLE;
    int repeats = 0;
    for (int attempt = 0; attempt < ATTEMPTS && !process->is_gone && !core->has_failed; attempt++) {
        if (!has_time(core)) {
            count_failure(core);
            break;
        }
        if (attempt && *is_copied && reading->is_exact && core->copy->holds_gvl && reading->cpu != NOWHERE) {
            sleep_until(core, now_ns() + STEP_ASIDE_NS); // we may have stopped it half-way through a push
        }
        *is_copied = capture(core, process, thread, !attempt);
        if (*is_copied &&
            (!core->copy->fibers->depth || has_status(process, core->copy, process->at.thread_killed))) {
            return NODE_GONE;
        }
        if (*is_copied) {
            enter_fiber(core, process, thread);
        }
        i64 node = NODE_UNREADABLE;
        if (*is_copied && unwind(core, process, reading->is_exact, &node)) {
            repeats = node == doubted ? repeats + 1 : 1;
            if (reading->is_exact || call_sites_agree(core, process) || repeats >= REPEATS) {
                // The kernel may have stopped it within a push, wherever we read it from.
                node = core->copy->holds_gvl ? without_unfilled_frame(core, process, node) : node;
                trace_stack(core, process, thread);
                // A value that can't be read is no reason to lose the stack. It is tried again at the next
                // tick.
                if (copy_calls(core, process, thread) || attempt >= REPEATS) {
                    return node;
                }
            }
        }
        doubted = node;
        count_failure(core);
    }
    return NODE_UNREADABLE;
}

// Its id, its ractor's, its address, its track and its name.
void describe(Core *core, Process *process, Thread *thread) {
    u64 numbers[] = {(u64)thread->tid, 1, thread->address, thread->track};
    if (process->at.ractor_id != ABSENT) {
        read_bytes(core, process, thread->home + process->at.ractor_id, WORD, &numbers[1]);
    }
    add_part(&core->record_bytes, numbers, sizeof numbers);
    size_t name_at = core->record_bytes.size;
    thread->is_described = copy_text(core, process, thread->name, MAX_NAME_BYTES, &core->record_bytes);
    core->record_bytes.size = thread->is_described ? core->record_bytes.size : name_at;
}

// For unwinding its C stack: four words of each control frame, and what the core captured in the hook's
// place.
static void add_native(Core *core) {
    size_t depth = COUNT(core->frames, ControlFrame);
    core->scratch.size = 0;
    for (size_t index = 0; index < depth && (index % 1024 || has_time(core)); index++) {
        const ControlFrame *frame = ITEMS(core->frames, ControlFrame) + index;
        u64 words[] = {(u64)frame->place.code, (u64)frame->place.pc, frame->flags, frame->cfp};
        buffer_append(&core->scratch, words, sizeof words);
    }
    limit_hold(core, core->scratch.size);
    if (add_part(&core->record_bytes, core->scratch.data, core->scratch.size)) {
        add_part(&core->record_bytes, core->displaced.data,
                 core->reading.capture == CAPTURED_BY_CORE ? core->displaced.size : 0);
    }
}

// Of a thread whose stack has just been read.
static void add_details(Core *core, Process *process, Thread *thread, Record *record) {
    const Offsets *at = &process->at;
    bool is_outside_ruby = thread_word(process, core->copy, at->thread_blocking_region) != 0;
    record->native.start = core->record_bytes.size;
    if (core->settings.captures) {
        record->capture = core->reading.capture;
        add_native(core);
    }
    record->native.end = core->record_bytes.size;
    record->tags = core->settings.reads_tags ? read_tags(core, process, thread) : 0;
    if (core->clues.size && thread->status == BLOCKED &&
        (is_outside_ruby || !has_kernel_thread(process, core->copy))) {
        Question question = {.method = "wait", 3, {thread->address, (u64)thread->tid, (u64)thread->node}};
        record->wait = (i64)ask(core, process, question);
        thread->idle.count += core->reply.size ? FEW_SPANS : 0; // it may know more at the next tick
    }
    bool is_working = thread->calls.size || COUNT(process->threads, Thread *) == 1;
    thread->wakes_late =
        is_working && is_outside_ruby && thread->status == BLOCKED && wakes_late(core, process, thread);
    process->has_late_wakers |= thread->wakes_late;
    thread->can_change_unseen = is_outside_ruby || at->gvl_queue == ABSENT || at->frame_jit_return != ABSENT;
}

// `owned` is the home whose GVL it held at the moment of the tick, if any. It stays due unless it is idle.
void sample_thread(Core *core, Process *process, Thread *thread, Home *owned) {
    Record record = {.calls.start = core->record_bytes.size};
    bool is_copied = false;
    core->reading = (Reading){.home = owned, .cpu = NOWHERE};
    core->counters.thread_reads++;
    thread->sampled_at = core->tick;
    thread->is_owner = owned != NULL;
    thread->idle.count = FEW_SPANS + 1;
    i64 node = read_stack(core, process, thread, &is_copied);
    record.calls.end = core->record_bytes.size;
    process->is_stale |= !is_copied || node == NODE_GONE;
    if (process->is_gone || core->has_failed) {
        return;
    }
    if (node == NODE_GONE) {
        record_end(core, process, thread);
        return;
    }
    int status = is_copied ? status_of(core, process, thread) : thread->is_known ? thread->status : BLOCKED;
    bool is_running = is_copied && (status & STATE_MASK) == RUNNING;
    core->counters.running_reads += is_running;
    core->counters.remote_reads += is_running && !core->reading.is_exact;
    if (is_running && !owned &&
        thread->is_known) { // it has taken the GVL since another was counted as running
        thread->idle.count = FEW_SPANS + 1;
        if ((thread->status & STATE_MASK) >= GVL_WAIT && thread->node >= NODE_EMPTY &&
            record.calls.end == record.calls.start) {
            return;
        }
        status = GVL_WAIT;
    }
    // The queue will not show when the wait of an owner ends, or of one that waits outside it.
    if (node == NODE_UNREADABLE || (status & STATE_MASK) < GVL_WAIT || core->copy->holds_gvl || owned ||
        waits_outside_queue(process, thread, core->copy)) {
        thread->idle.count = FEW_SPANS + 1;
    }
    bool has_changed = node != thread->node || status != thread->status || thread->has_wait;
    thread->node = node;
    thread->status = status;
    record.description.start = core->record_bytes.size;
    if (!thread->is_described) {
        describe(core, process, thread);
    }
    record.description.end = core->record_bytes.size;
    if (node != NODE_UNREADABLE) {
        add_details(core, process, thread, &record);
    }
    if (is_running &&
        owned) { // Ruby counts for the whole process, so the rise goes to whoever is seen running
        bool is_charged = thread->calls.size && process->charged && process->allocated > process->charged;
        record.allocated = is_charged ? (i64)MIN(process->allocated - process->charged, UINT32_MAX) : 0;
        process->charged = process->allocated;
    }
    thread->has_wait = record.wait != 0;
    if (has_changed || record.tags || record.wait || record.allocated ||
        core->record_bytes.size > record.calls.start) {
        thread->is_known = true;
        add_record(core, process, thread, &record);
    }
}
