// When to take each tick, and the order of the work within one.
// Twin: rbsample/sampling/twin/core.py.
#include "core.h"

#include <stdlib.h>

#define DEADLINE_SLACK_NS 12000000 // a deadline waits this long for a tick, instead of waking us for itself
#define LONGEST_SLEEP_NS 100000000 // an interruption waits for the end of a sleep
#define PID_REUSE_NS 25000000      // the kernel can't hand out all the other pids in less
#define BREATHER_NS 300000
#define MAX_BACKLOG ((size_t)4 << 20) // bytes that Python has not yet taken
#define MAX_NOTICE_BYTES ((size_t)400 << 20)
#define MAX_ROW_BYTES (WORD * 4 * 320) // Python would take longer than a period over more rows
#define NEVER INT64_MAX

Core *core_open(Settings settings) {
    Core *core = calloc(1, sizeof(Core));
    if (core) {
        core->settings = settings;
        core->copy = &core->copies[0];
        core->spare = &core->copies[1];
        core->births_file = -1;
        core->due_ns = -1;
        core->naming_due_ns = NEVER;
        core->random = (u64)now_ns();
        affinity_open(core);
    }
    return core;
}

void core_close(Core *core) {
    affinity_close(core);
    close_files(core);
    while (core->processes.size) {
        remove_process(core, ITEMS(core->processes, Process *)[0]);
    }
    free_codes(core);
    map_free(&core->branches);
    Buffer *buffers[] = {&core->processes,      &core->copies[0].bytes,
                         &core->copies[0].tags, &core->copies[1].bytes,
                         &core->copies[1].tags, &core->envs,
                         &core->spans,          &core->scratch,
                         &core->heads,          &core->rows,
                         &core->nodes,          &core->notices,
                         &core->notice_bytes,   &core->displaced,
                         &core->found,          &core->deferred};
    for (size_t index = 0; index < sizeof buffers / sizeof buffers[0]; index++) {
        buffer_free(buffers[index]);
    }
    free(core);
}

static bool are_sizes_sound(const Offsets *at) {
    u64 sizes[] = {at->home_size,  at->thread_size, at->context_size,
                   at->frame_size, at->body_size,   at->definition_size};
    for (size_t index = 0; index < sizeof sizes / sizeof sizes[0]; index++) {
        if (!sizes[index] || sizes[index] > MAX_STRUCT || sizes[index] % WORD) {
            return false;
        }
    }
    return true;
}

// NULL if there is no memory, or the structs have sizes that no Ruby has.
Process *add_process(Core *core, i64 key, i64 pid, i64 family, const Offsets *offsets) {
    Process *process = are_sizes_sound(offsets) ? malloc(sizeof(Process)) : NULL;
    if (!process) {
        return NULL;
    }
    *process = (Process){
        key, pid, family, .at = *offsets, .is_stale = true, .epoch = 1, .settled_majors = NO_MAJORS};
    Home vm = {.address = offsets->vm};
    if ((!offsets->ractors && !buffer_append(&process->homes, &vm, sizeof vm)) ||
        !buffer_append(&core->processes, (const void *)&process, sizeof(Process *))) {
        free_threads(process);
        free(process);
        return NULL;
    }
    return process;
}

Process *process_of(const Core *core, i64 key) {
    for (size_t index = 0; index < COUNT(core->processes, Process *); index++) {
        if (ITEMS(core->processes, Process *)[index]->key == key) {
            return ITEMS(core->processes, Process *)[index];
        }
    }
    return NULL;
}

void remove_process(Core *core, Process *process) {
    Process **processes = ITEMS(core->processes, Process *);
    size_t kept = 0;
    for (size_t index = 0; index < COUNT(core->processes, Process *); index++) {
        if (processes[index] != process) {
            processes[kept++] = processes[index];
        }
    }
    core->processes.size = kept * sizeof(Process *);
    free_threads(process);
    buffer_free(&process->unwound);
    map_free(&process->codes);
    free(process);
}

void add_row(Core *core, i64 kind, i64 a, i64 b, i64 c) {
    i64 row[] = {kind, a, b, c};
    allocated(core, buffer_append(&core->rows, row, sizeof row));
}

// Each loop has its bound, but their product is hours. False once a process has had its share of a tick.
bool is_within_limits(Core *core) {
    return (now_ns() < core->give_up_ns && core->notice_bytes.size < MAX_NOTICE_BYTES) ||
           fail(core, "a tick that takes too long");
}

// Memory is read by pid, and a fork that came to have this one would have the same addresses too.
static bool has_kept_its_pid(Core *core, Process *process, i64 now) {
    i64 unwatched_ns = MAX(now - process->sampled_ns, core->settings.period_ns);
    process->sampled_ns = now;
    return !process->pid || unwatched_ns < PID_REUSE_NS || ask(core, process, ASK_IS_ALIVE, 0, 0, 0);
}

// The running threads come first, and each from its own CPU. All else is done at normal priority.
static bool sample_process(Core *core, Process *process) {
    i64 now = now_ns();
    core->give_up_ns = now + core->settings.longest_tick_ns;
    if (!has_kept_its_pid(core, process, now) || !poll_threads(core, process)) {
        return false;
    }
    bool is_running = false;
    for (size_t index = 0; index < COUNT(process->homes, Home); index++) {
        Thread *owner = thread_at(process, ITEMS(process->homes, Home)[index].owner);
        if (owner && owner->sampled_at != core->ticks) {
            if (index) {
                leave_cpu(core);
            }
            wake(core, process, owner);
            sample_thread(core, process, owner, true);
            is_running |= core->reading.cpu != NOWHERE;
        }
    }
    if (!is_running) {
        core->affinity.is_displacing = false;
        leave_cpu(core);
    }
    poll_queues(core, process);
    wake_changed(core, process);
    Thread **due = ITEMS(process->due, Thread *);
    size_t kept = 0;
    for (size_t index = 0; index < COUNT(process->due, Thread *); index++) {
        Thread *thread = due[index];
        if (thread->sampled_at != core->ticks) {
            leave_cpu(core);
            sample_thread(core, process, thread, false);
        }
        thread->is_due = !thread->is_idle;
        if (thread->is_due) {
            due[kept++] = thread;
        }
    }
    process->due.size = kept * sizeof(Thread *);
    return !process->is_gone;
}

void take_tick(Core *core) {
    size_t count = COUNT(core->processes, Process *);
    core->ticks++;
    for (size_t index = 0; index < count && !core->has_failed; index++) {
        Process *process = ITEMS(core->processes, Process *)[index];
        if (!sample_process(core, process)) {
            add_row(core, ROW_PROCESS_GONE, process->key, 0, 0);
            core->is_urgent = true;
        }
        if (count > 1) {
            leave_cpu(core);
        }
    }
    core->reading.thread = NULL;
    add_row(core, ROW_TICK, core->slot++, 0, 0);
    core->due_ns = -1;
    core->lateness = (Lateness){0};
}

// A random moment in each period, so that no rhythm of the target's is in step with ours.
// A tick may be taken until the end of the period after its own.
static void plan_tick(Core *core, i64 now) {
    i64 period = core->settings.period_ns;
    i64 earliest = MAX(now, core->affinity.next_tick_ns);
    i64 slot = MAX(core->slot, (now - core->settings.start_ns) / period - 1);
    i64 first = core->slot;
    if (slot > first) {
        i64 before = core->own_cpu_ns;
        core->own_cpu_ns = own_cpu_ns();
        core->lateness.stalled_ns = MAX((slot - first) * period - (core->own_cpu_ns - before), 0);
    }
    // Past the budget there are fewer ticks, rather than ticks from another CPU, which are less true.
    core->slot = earliest > now ? MAX(slot, (earliest - core->settings.start_ns) / period) : slot;
    core->counters.over_budget += core->slot - slot;
    core->lateness.missed_ns = (core->slot - first) * period;
    core->random = hash_word(core->random, core->ticks + 1);
    core->due_ns = core->settings.start_ns + core->slot * period + (i64)(core->random % (u64)period);
    // The thread must get to run between two holds.
    core->due_ns =
        MAX(core->due_ns, now + (core->affinity.cpu == NOWHERE ? 0 : MIN(BREATHER_NS, period / 3)));
}

static void note_waking(Core *core, i64 end_slot) {
    Lateness *lateness = &core->lateness;
    i64 period = core->settings.period_ns;
    i64 missed = MAX(MIN((now_ns() - core->settings.start_ns) / period, end_slot) - 1 - core->slot, 0);
    core->slot += missed;
    lateness->missed_ns += missed * period;
    lateness->stalled_ns += missed * period;
}

static bool is_python_needed(const Core *core, i64 now) {
    return core->is_urgent || core->has_failed || core->rows.size > MAX_ROW_BYTES ||
           now >= core->naming_due_ns || atomic_load(&core->is_interrupted) ||
           core->nodes.size - core->nodes_taken * sizeof(Node) + core->notice_bytes.size +
                   core->iseq_bytes.size >
               MAX_BACKLOG;
}

// Takes ticks until Python is needed. Returns true if that is because a process may have been born.
bool run_ticks(Core *core, i64 until_ns, i64 end_slot, i64 births_from_ns, i64 births_every_ns) {
    bool has_births = false;
    for (i64 now = now_ns(); core->slot < end_slot && !is_python_needed(core, now); now = now_ns()) {
        if (core->due_ns < 0) {
            plan_tick(core, now);
            continue;
        }
        i64 deadline = MIN(until_ns, core->naming_due_ns);
        i64 wake = core->due_ns - DEADLINE_SLACK_NS <= deadline ? core->due_ns : deadline;
        wake = MIN(wake, now + (births_every_ns ? MIN(births_every_ns, LONGEST_SLEEP_NS) : LONGEST_SLEEP_NS));
        if (wake > now) {
            sleep_until(core, wake);
        }
        if (births_every_ns && MAX(wake, now) >= births_from_ns) {
            i64 before = core->newest_pid;
            core->newest_pid = newest_pid(core);
            has_births = core->newest_pid != before;
        }
        if (!has_births && MAX(wake, now) >= core->due_ns) {
            note_waking(core, end_slot);
            take_tick(core);
        }
        if (has_births || now_ns() >= until_ns) {
            break;
        }
    }
    leave_cpu(core);
    return has_births;
}

void forget_unwound(Core *core) {
    for (size_t index = 0; index < COUNT(core->processes, Process *); index++) {
        ITEMS(core->processes, Process *)[index]->reusable = 0;
    }
}

// Empties the caches. Ids of nodes and of code start again, and the next tick samples every thread anew.
void forget_stacks(Core *core) {
    free_codes(core);
    map_free(&core->branches);
    buffer_free(&core->nodes);
    core->nodes_taken = 0;
    memset(core->memos, 0, sizeof core->memos);
    forget_unwound(core);
    for (size_t index = 0; index < COUNT(core->processes, Process *); index++) {
        Process *process = ITEMS(core->processes, Process *)[index];
        map_free(&process->codes);
        for (size_t each = 0; each < COUNT(process->threads, Thread *); each++) {
            Thread *thread = ITEMS(process->threads, Thread *)[each];
            thread->node = NODE_UNSAMPLED;
            wake(core, process, thread);
        }
    }
}
