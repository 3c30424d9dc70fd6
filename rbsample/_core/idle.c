// An idle thread keeps its last sample for as long as all that this was derived from reads the same.
#include "core.h"

#define FEW_THREADS 16 // for more, even the process's CPU clock takes the kernel too long to add up
#define FEW_DUE 4
#define MANY_PROCESSES 8
#define ROTA_PER_TICK 4 // under a capture hook, which sees more of C code; else 1
#define WAKERS_PER_TICK 16
#define COMPARED_BYTES (256 << 10) // in one read
#define NS_PER_SECOND 1000000000

// Whether, since the last tick, any thread but those that are due may have been on a CPU.
static bool have_others_run(Core *core, Process *process) {
    u64 before = process->cpu_ns;
    // A few idle threads are compared sooner than the kernel is asked about several that are due.
    size_t most_due = COUNT(process->threads, Thread *) > FEW_THREADS ? FEW_DUE : 1;
    if (COUNT(process->due, Thread *) > most_due || process->reads_by_callback) {
        process->cpu_ns = 0;
        return true;
    }
    process->cpu_ns = process_cpu_ns(process);
    u64 explained = 0;
    for (size_t index = 0; index < COUNT(process->due, Thread *); index++) {
        Thread *thread = ITEMS(process->due, Thread *)[index];
        if (!read_times(core, process, thread)) {
            return true;
        }
        explained += thread->times.run_ns - thread->times.explained_ns;
        thread->times.explained_ns = thread->times.run_ns;
    }
    return !process->cpu_ns || process->cpu_ns - before != explained;
}

// In a virtual machine, the kernel may take all of a short run for steal time, and charge nothing. So idle
// threads are also compared as often as that is cheap, and at least once a second.
bool may_idle_threads_have_changed(Core *core, Process *process) {
    size_t count = COUNT(process->threads, Thread *);
    process->is_quiet = false;
    if (COUNT(process->due, Thread *) == count) {
        return false;
    }
    limit_hold(core, count > FEW_THREADS ? UINT64_MAX : 0);
    bool have_run = have_others_run(core, process);
    process->rota_left = have_run ? count : process->rota_left;
    u64 ticks_per_second = NS_PER_SECOND / (u64)core->settings.period_ns;
    u64 most_ticks =
        process->due.size ? ticks_per_second : MIN(core->thread_count / FEW_THREADS, ticks_per_second);
    process->must_compare = have_run || ++process->uncompared_ticks >= most_ticks;
    process->is_quiet = !process->must_compare && !process->due.size;
    return process->must_compare || process->rota_left;
}

// Compares as many idle threads from `first` on as one read holds. Returns the index of the next.
size_t compare_idle(Core *core, Process *process, Thread **threads, size_t first, size_t count) {
    size_t end = first;
    size_t size = 0;
    core->spans.size = core->scratch.size = 0;
    for (; end < count && size < COMPARED_BYTES && COUNT(core->spans, Span) < MAX_SPANS - FEW_SPANS; end++) {
        const Fingerprint *idle = &threads[end]->idle;
        if (!threads[end]->is_due && buffer_append(&core->spans, idle->spans, idle->count * sizeof(Span))) {
            size += idle->size;
        }
    }
    uint8_t *data = buffer_extend(&core->scratch, size);
    size_t left =
        data ? read_prefix(core, process, ITEMS(core->spans, Span), COUNT(core->spans, Span), data) : 0;
    for (size_t index = first; index < end; index++) {
        const Fingerprint *idle = &threads[index]->idle;
        if (threads[index]->is_due) {
            continue;
        }
        if (idle->size > left) {
            wake(process, threads[index]);
            return index + 1; // the kernel stops at the first span that is unmapped
        }
        if (hash_spans(idle, data) != idle->hash) {
            wake(process, threads[index]);
        }
        data += idle->size;
        left -= idle->size;
    }
    return end;
}

// C code can start to compute beneath frames that stay as they are, so the kernel is asked about a few a
// tick.
static void continue_rota(Core *core, Process *process) {
    size_t count = COUNT(process->threads, Thread *);
    int most = core->settings.captures ? ROTA_PER_TICK : 1;
    bool is_crowd = !core->settings.captures && COUNT(core->processes, Process *) > MANY_PROCESSES;
    for (int asked = 0; process->rota_left && count && asked < most; process->rota_left--) {
        Thread *thread = ITEMS(process->threads, Thread *)[process->rota++ % count];
        if (!thread->is_due && thread->can_change_unseen && process->pid) {
            u64 before = thread->times.run_ns;
            bool has_run = !read_times(core, process, thread) || thread->times.run_ns != before;
            // Every idle worker of a server wakes at each connection, and goes back to the same wait.
            bool is_idle_worker = is_crowd && !thread->calls.size;
            if (has_run && !(is_idle_worker && running_on(core, process, thread->tid) == NOWHERE)) {
                wake(process, thread);
            }
            asked++;
        }
    }
}

void wake_changed(Core *core, Process *process) {
    for (size_t next = 0;
         process->must_compare && next < COUNT(process->threads, Thread *) && !process->is_gone;) {
        next = compare_idle(core, process, ITEMS(process->threads, Thread *), next,
                            COUNT(process->threads, Thread *));
        process->uncompared_ticks = 0;
    }
    continue_rota(core, process);
}

// A thread whose answer has come shows no change until it has a CPU. That wait is not its peer's.
void wake_runnable(Core *core, Process *process) {
    size_t count = COUNT(process->threads, Thread *);
    int asked = 0;
    for (size_t seen = 0; seen < count && asked < WAKERS_PER_TICK; seen++) {
        Thread *thread = ITEMS(process->threads, Thread *)[process->wakers_rota++ % count];
        asked += thread->wakes_late;
        if (thread->wakes_late && !thread->is_due && running_on(core, process, thread->tid) != NOWHERE) {
            wake(process, thread);
        }
    }
    process->has_late_wakers = asked > 0;
}
