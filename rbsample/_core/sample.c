// One sample of one thread: its state, a copy that is not torn, and what Python must be told of it.
// Twin: core.py, reading.py and cpu_wait.py in rbsample/sampling/twin/.
#include "core.h"

#include <stdlib.h>

#define ATTEMPTS 12
#define REPEATS 4 // a stack that fails the check of its call sites this often is what the VM really made
#define STEP_ASIDE_NS 20000
#define MANY_NEW_CODES 8
#define SAMPLES_PER_WINDOW 8
#define LATE_NS 400000
#define HELD_UP_NS 2000000
#define CALM_WINDOWS 3
#define THROTTLE_NS 200000000 // a cgroup that has stopped a thread is likely to do so again this soon
#define UP_TO_DATE_NS 45000
#define CONTENDED_PERCENT 8 // of the time in which a thread could run; our own holds take up to 5
#define CREDIT_PERIODS 6

void forget_sample(Core *core, Thread *thread) {
    if (thread->is_described) {
        add_row(core, ROW_THREAD_GONE, thread->key, 0, 0);
        core->is_urgent = true; // the process may be ending, and its code can't be named afterwards
    }
    thread->is_described = false;
    thread->node = NODE_UNSAMPLED;
    thread->idle_spans.size = thread->idle_size = thread->idle_hash = 0;
    thread->stores_hash = thread->watched_hash = 0;
}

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
    const u64 *known = recall(core, process, MEMO_TID, inner, process->listing);
    u64 tid = known ? *known : (uint32_t)ask(core, process, ASK_HOST_TID, inner, 0, 0);
    *remember(core, process, MEMO_TID, inner, process->listing) = tid;
    return (i64)tid;
}

// Returns whether Python's description of the thread is out of date.
static bool identify(Core *core, Process *process, Thread *thread) {
    const Offsets *at = &process->at;
    u64 identity = thread_word(process, core->copy, at->thread_identity) & at->thread_identity_mask;
    u64 name = thread_word(process, core->copy, at->thread_name);
    u64 pthread = thread_word(process, core->copy,
                              at->thread_pthread == ABSENT ? at->thread_native : at->thread_pthread);
    if (thread->identity && identity != thread->identity) { // a new thread where one was
        forget_sample(core, thread);
        thread->key = ++core->last_thread_key;
        thread->tid = 0;
    }
    i64 tid = thread->tid && pthread == thread->pthread ? 0 : read_tid(core, process, pthread);
    bool has_changed = name != thread->name || (tid && tid != thread->tid);
    if (tid && tid != thread->tid) {
        thread->tid = tid;
        thread->times = (Times){0};
    }
    thread->identity = identity;
    thread->name = name;
    thread->pthread = pthread;
    return has_changed;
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

static bool have_same_frames(const Process *process, const Copy *one, const Copy *other) {
    const Fiber *a = one->fibers;
    const Fiber *b = other->fibers;
    return a->top == b->top && a->depth == b->depth &&
           memcmp(one->bytes.data + a->frames_at, other->bytes.data + b->frames_at,
                  a->depth * process->at.frame_size) == 0;
}

// Copies the thread that is being read again, from wherever we are now.
bool recopy(Core *core, bool must_pause) {
    Reading *reading = &core->reading;
    if (must_pause) {
        sleep_until(core, now_ns() + PAUSE_NS);
    }
    bool is_there = sched_getcpu() == reading->cpu;
    // If it has blocked meanwhile, taking that would undercount short bursts.
    if (!copy_thread(core, reading->process, reading->thread, core->spare) ||
        core->spare->holds_gvl != core->copy->holds_gvl) {
        reading->has_moved = true;
        return false;
    }
    Copy *earlier = core->copy;
    core->copy = core->spare;
    core->spare = earlier;
    reading->has_moved |= !have_same_frames(reading->process, earlier, core->copy);
    // The kernel may have moved it to another CPU as we came. A capture hook has its own way to tell.
    is_there =
        is_there && sched_getcpu() == reading->cpu &&
        (core->settings.captures || running_on(core, reading->process, reading->thread->tid) == reading->cpu);
    reading->is_exact = !core->copy->holds_gvl || reading->cpu == NOWHERE || is_there;
    return true;
}

// A cheaper way than `running_on` to learn that we have just woken in the thread's place: all of the time
// since the last tick is accounted to it, which the kernel does only when a thread leaves its CPU.
static bool is_displaced(Core *core, Process *process, Thread *thread) {
    if (!core->affinity.is_raised || thread->times.contended_windows) {
        return false;
    }
    if (COUNT(process->threads, Thread *) > 1) {
        i64 before = thread->times.unaccounted_ns;
        return read_times(core, process, thread) &&
               llabs(thread->times.unaccounted_ns - before) < UP_TO_DATE_NS;
    }
    // The process's clock costs a tenth of the thread's file, but leaves out the time for which we held it
    // up.
    i64 before = process->unaccounted_ns;
    i64 cpu_ns = (i64)process_cpu_ns(process);
    process->unaccounted_ns = core->affinity.asleep_ns - cpu_ns;
    return cpu_ns && llabs(process->unaccounted_ns - before) < UP_TO_DATE_NS;
}

// Whether the thread has lately had to wait for a CPU. If so, its times have just been read.
static bool is_contended(Core *core, const Process *process, Thread *thread) {
    const Lateness *late = &core->lateness;
    Times *times = &thread->times;
    bool is_due = ++times->samples >= SAMPLES_PER_WINDOW || !times->window_run_ns || late->stalled_ns;
    if (!(times->contended_windows || is_due) || !read_times(core, process, thread)) {
        return false;
    }
    if (is_due) {
        u64 ran = times->run_ns - times->window_run_ns;
        u64 waited = times->wait_ns - times->window_wait_ns;
        i64 sampled = times->samples * core->settings.period_ns;
        i64 ran_unseen = MAX((i64)ran - sampled, 0);
        // A wait is counted only when it ends, so a long one shows as too little running. In a throttled
        // container we stand still with it.
        bool has_waited = waited * 100 > (waited + ran) * CONTENDED_PERCENT || (i64)ran < sampled / 2 ||
                          ran_unseen < late->stalled_ns / 2;
        times->credit_ns = times->contended_windows ? times->credit_ns : MIN(ran_unseen, late->missed_ns);
        int windows = ran ? 0 : (int)(THROTTLE_NS / SAMPLES_PER_WINDOW / core->settings.period_ns);
        times->contended_windows =
            MAX(times->contended_windows - 1, has_waited ? MAX(windows, CALM_WINDOWS) : 0);
        times->samples = 0;
        times->window_run_ns = times->run_ns;
        times->window_wait_ns = times->wait_ns;
    }
    return times->contended_windows > 0;
}

// The kernel calls a thread running both on a CPU and in the queue for one. It was on one if it has run
// since the first copy or until then, as far as the CPU time that it has been charged allows.
static bool waits_for_cpu(Core *core, const Process *process, Thread *thread) {
    const Reading *reading = &core->reading;
    Times *times = &thread->times;
    i64 slack = CREDIT_PERIODS * MAX(core->settings.period_ns, 1000000);
    bool is_watched = core->copy->holds_gvl;
    bool has_run = false;
    if (is_watched) {
        Times before = *times;
        // Without priority, we tend to get a crowded CPU late, just when the thread has lost it.
        bool has_gone_on = read_times(core, process, thread) && times->run_ns != before.run_ns &&
                           !(reading->is_exact && times->run_ns - before.run_ns > LATE_NS);
        bool was_running =
            core->affinity.is_raised && before.unaccounted_ns - times->running_unaccounted_ns < UP_TO_DATE_NS;
        has_run = reading->has_moved || has_gone_on || was_running;
        if (reading->is_exact && (has_gone_on || was_running)) {
            times->running_unaccounted_ns = has_gone_on ? times->unaccounted_ns : before.unaccounted_ns;
        }
    }
    const Lateness *late = &core->lateness;
    times->credit_ns = MIN(times->credit_ns, 4 * slack + late->missed_ns);
    i64 credit = times->credit_ns - late->missed_ns;
    bool is_on_cpu =
        has_run ? credit > -slack : !(is_watched && reading->is_exact) && credit > (is_watched ? slack : 0);
    // What has held us up may have kept it from running.
    bool is_late = late->stalled_ns || (core->due_ns >= 0 && now_ns() - core->due_ns > HELD_UP_NS);
    is_on_cpu &= !is_late || times->credit_ns > late->stalled_ns / 2;
    times->credit_ns -= is_on_cpu ? core->settings.period_ns + late->missed_ns : 0;
    return !is_on_cpu;
}

// Fills Core.copy and Core.reading. Whether to copy again never depends on the stack that the first copy
// shows, or that stack would be counted too often.
static bool capture(Core *core, Process *process, Thread *thread, bool is_first, i64 *reasons) {
    Reading *reading = &core->reading;
    int here = sched_getcpu();
    if (!copy_thread(core, process, thread, core->copy)) {
        return false;
    }
    bool holds_gvl = core->copy->holds_gvl && has_kernel_thread(process, core->copy);
    *reasons |= identify(core, process, thread) ? NOTICE_THREAD : 0;
    bool may_run = holds_gvl || (thread_word(process, core->copy, process->at.thread_blocking_region) &&
                                 !is_in_queue(thread) && has_kernel_thread(process, core->copy));
    int cpu = !may_run                              ? NOWHERE
              : is_displaced(core, process, thread) ? here
                                                    : running_on(core, process, thread->tid);
    bool is_moving = holds_gvl && (cpu != NOWHERE || (process->pid && !thread->tid));
    *reading = (Reading){process, thread, cpu, .is_exact = !is_moving || here == cpu,
                         .waits_for_cpu = !is_first && reading->waits_for_cpu};
    bool may_wait =
        is_first && cpu != NOWHERE && core->settings.has_own_thread && is_contended(core, process, thread);
    if (core->settings.captures && thread->tid && has_kernel_thread(process, core->copy)) {
        if (displace_again(core, may_wait)) {
            reading->capture = CAPTURED_BY_CORE;
        } else {
            core->ring.tid = 0;
            reading->capture =
                ask(core, process, ASK_CAPTURE, core->copy->fibers->base, (u64)thread->tid, (u64)cpu);
        }
    }
    if (holds_gvl && cpu != NOWHERE && !reading->capture) {
        bool has_stayed = core->affinity.cpu == cpu;
        bool has_entered = enter_cpu(core, true);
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

// Keeps what tells whether an idle thread has moved. Returns whether it has since the last time.
static bool rest(Core *core, const Process *process, Thread *thread) {
    const Offsets *at = &process->at;
    const Copy *copy = core->copy;
    u64 hash = 0;
    thread->idle_spans.size = thread->idle_size = 0;
    for (size_t index = 0; index < copy->fiber_count; index++) {
        const Fiber *fiber = &copy->fibers[index];
        u64 size = (fiber->cut ? MAX_DEPTH / 2 : fiber->depth) * at->frame_size;
        Span spans[] = {{fiber->context, at->context_size}, {fiber->top, size}};
        if (!allocated(core, buffer_append(&thread->idle_spans, spans, sizeof spans))) {
            break;
        }
        thread->idle_size += at->context_size + size;
        hash = hash_bytes(hash, copy->bytes.data + fiber->context_at, at->context_size);
        thread->context_hash = index ? thread->context_hash : hash;
        hash = hash_bytes(hash, copy->bytes.data + fiber->frames_at, size);
    }
    bool has_moved = hash != thread->idle_hash;
    thread->idle_hash = hash;
    thread->can_change_unseen = thread_word(process, copy, at->thread_blocking_region) ||
                                at->gvl_queue == ABSENT || at->frame_jit_return != ABSENT;
    return has_moved;
}

static bool have_tags_changed(const Process *process, Thread *thread, const Copy *copy) {
    u64 hash = 1;
    for (size_t index = 0; index < copy->fiber_count; index++) {
        hash = hash_word(hash, context_word(process, copy, &copy->fibers[index], process->at.context_locals));
        hash =
            hash_word(hash, context_word(process, copy, &copy->fibers[index], process->at.context_storage));
    }
    const Buffer *known = &thread->tags.data;
    bool has_changed =
        hash != thread->stores_hash ||
        (known->size && (!copy->has_tags || memcmp(copy->tags.data, known->data, known->size) != 0));
    thread->stores_hash = hash;
    return has_changed;
}

static bool have_watched_frames_changed(const Process *process, Thread *thread) {
    u64 hash = 0;
    for (size_t index = 0; index < COUNT(process->unwound, UnwoundFrame); index++) {
        const UnwoundFrame *each = &ITEMS(process->unwound, UnwoundFrame)[index];
        if (each->is_watched) {
            hash = hash_word(hash_word(hash_word(hash, (u64)each->frame.code), each->frame.ep),
                             each->frame.self);
            hash = hash_word(hash, each->frame.first_local);
        }
    }
    bool has_changed = hash != thread->watched_hash;
    thread->watched_hash = hash;
    return has_changed;
}

static void add_notice(Core *core, const Process *process, Thread *thread, i64 reasons, bool is_readable) {
    const Copy *copy = core->copy;
    Buffer *bytes = &core->notice_bytes;
    Notice notice = {thread->key,           process->key,    thread->tid,  thread->status, reasons,
                     core->reading.capture, thread->address, thread->home, .gc = copy->gc};
    bool has_room = true;
    notice.stores_at = bytes->size;
    for (size_t index = 0; reasons & NOTICE_TAGS && index < copy->fiber_count; index++) {
        u64 stores[] = {context_word(process, copy, &copy->fibers[index], process->at.context_locals),
                        context_word(process, copy, &copy->fibers[index], process->at.context_storage)};
        has_room &= buffer_append(bytes, stores, sizeof stores);
    }
    notice.tags_at = bytes->size;
    notice.has_tags = reasons & NOTICE_TAGS && copy->has_tags;
    has_room &= buffer_append(bytes, copy->tags.data, notice.has_tags ? copy->tags.size : 0);
    notice.frames_at = bytes->size;
    bool has_frames = is_readable && reasons & (NOTICE_WATCHED | NOTICE_FRAMES);
    for (size_t index = 0; has_frames && index < COUNT(process->unwound, UnwoundFrame); index++) {
        const UnwoundFrame *each = &ITEMS(process->unwound, UnwoundFrame)[index];
        if (reasons & NOTICE_FRAMES || each->is_watched ||
            each->frame.code >= FIRST_CODE + (i64)core->codes_taken) {
            has_room &= buffer_append(bytes, &each->frame, sizeof each->frame);
        }
    }
    notice.displaced_at = bytes->size;
    has_room &= buffer_append(bytes, core->displaced.data,
                              notice.capture == CAPTURED_BY_CORE ? core->displaced.size : 0);
    notice.end = bytes->size;
    if (allocated(core, has_room && buffer_append(&core->notices, &notice, sizeof notice))) {
        add_row(core, ROW_NOTICE, thread->key, (i64)COUNT(core->notices, Notice) - 1, 0);
    }
    thread->is_described = true;
    core->is_urgent |= reasons != NOTICE_FRAMES;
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

// Gives the node of a stack that made sense, NODE_UNSAMPLED for a thread that has not begun or has ended.
static i64 read_stack(Core *core, Process *process, Thread *thread, bool *is_copied, i64 *reasons) {
    i64 doubted = NODE_UNREADABLE;
    int repeats = 0;
    for (int attempt = 0; attempt < ATTEMPTS && !process->is_gone && !core->has_failed; attempt++) {
        if (!is_within_limits(core)) {
            count_failure(core);
            break;
        }
        if (attempt && *is_copied && core->reading.is_exact && core->copy->holds_gvl &&
            core->reading.cpu != NOWHERE) {
            sleep_until(core, now_ns() + STEP_ASIDE_NS); // we may have stopped it half-way through a push
        }
        *is_copied = capture(core, process, thread, !attempt, reasons);
        if (*is_copied &&
            (!core->copy->fibers->depth || has_status(process, core->copy, process->at.thread_killed))) {
            return NODE_UNSAMPLED;
        }
        i64 node = NODE_UNREADABLE;
        if (*is_copied && unwind(core, process, core->reading.is_exact, &node)) {
            if (core->reading.is_exact) {
                return core->copy->holds_gvl ? without_unfilled_frame(core, process, node) : node;
            }
            repeats = node == doubted ? repeats + 1 : 1;
            if (call_sites_agree(core, process) || repeats == REPEATS) {
                return node;
            }
        }
        doubted = node;
        count_failure(core);
    }
    return NODE_UNREADABLE;
}

// Why Python must see a thread that has just been unwound, beyond a change in its description.
static i64 reasons_to_notice(Core *core, Process *process, Thread *thread, bool is_newly_idle,
                             size_t new_codes) {
    const Offsets *at = &process->at;
    const Copy *copy = core->copy;
    i64 reasons = core->settings.wants_frames ? NOTICE_FRAMES : 0;
    if (core->settings.reads_tags && have_tags_changed(process, thread, copy)) {
        reasons |= NOTICE_TAGS;
    }
    if (core->settings.watches) {
        bool has_new_wait =
            is_newly_idle && thread->status == BLOCKED &&
            (thread_word(process, copy, at->thread_blocking_region) ||
             thread_word(process, copy, at->thread_awaited_mutex) || !has_kernel_thread(process, copy));
        // Code is known to be watched only once it is named. Much new code at once may be a first request.
        bool has_new_code = new_codes >= MANY_NEW_CODES || (new_codes && core->naming_due_ns <= now_ns());
        if (have_watched_frames_changed(process, thread) || has_new_wait || has_new_code ||
            thread->is_asked_for) {
            reasons |= NOTICE_WATCHED;
        }
        thread->is_asked_for = false;
    }
    return reasons;
}

// `is_owner`: it held a GVL at the moment of the tick.
void sample_thread(Core *core, Process *process, Thread *thread, bool is_owner) {
    bool is_copied = false;
    i64 reasons = 0;
    size_t codes = COUNT(core->codes, Code);
    core->reading = (Reading){.cpu = NOWHERE};
    thread->sampled_at = core->ticks;
    thread->is_idle = false;
    thread->is_owner = is_owner;
    i64 node = read_stack(core, process, thread, &is_copied, &reasons);
    process->is_stale |= !is_copied || node == NODE_UNSAMPLED;
    if (node == NODE_UNSAMPLED || process->is_gone || core->has_failed) {
        forget_sample(core, thread);
        return;
    }
    bool was_waiting = thread->node != NODE_UNSAMPLED && (thread->status & STATE_MASK) >= GVL_WAIT;
    int status = is_copied              ? status_of(core, process, thread)
                 : thread->is_described ? thread->status
                                        : BLOCKED;
    bool is_idle = is_copied && (status & STATE_MASK) >= GVL_WAIT && !core->copy->holds_gvl;
    if (is_copied && (status & STATE_MASK) == RUNNING) {
        core->counters.running_reads++;
        core->counters.remote_reads += !core->reading.is_exact;
        // It has taken the GVL since the tick, at which another thread was counted as running.
        if (!is_owner && thread->node != NODE_UNSAMPLED) {
            if (was_waiting && !reasons) {
                return;
            }
            status = GVL_WAIT;
        }
    }
    bool is_newly_idle = status != thread->status;
    if (node != thread->node || status != thread->status) {
        add_row(core, ROW_SAMPLE, thread->key, node, status);
    }
    thread->node = node;
    thread->status = status;
    reasons |= thread->is_described ? 0 : NOTICE_THREAD;
    if (node != NODE_UNREADABLE) {
        if (is_idle) {
            is_newly_idle |= rest(core, process, thread);
            // The queue will not show when the wait of either of these ends.
            thread->is_idle = !is_owner && !waits_outside_queue(process, thread, core->copy);
        }
        reasons |= reasons_to_notice(core, process, thread, is_newly_idle, COUNT(core->codes, Code) - codes);
    }
    if (reasons) {
        add_notice(core, process, thread, reasons, node != NODE_UNREADABLE);
    }
}
