// When to take each tick, and the order of the work within one.
#include "core.h"

#include <poll.h>
#include <stdlib.h>

#define DEADLINE_SLACK_NS 12000000 // a deadline waits this long for a tick, instead of waking us for itself
#define LONGEST_SLEEP_NS 100000000 // an interruption waits for the end of a sleep
#define PID_REUSE_NS 25000000      // the kernel can't hand out all the other pids in less
#define BREATHER_NS 300000
#define MAX_BACKLOG ((size_t)4 << 20) // bytes that Python has not yet taken
#define MAX_RECORDS 1000              // Python would take longer than a period over more
#define MAX_COPY_BYTES (16 << 20)
#define CACHE_ENTRIES (1 << 16) // and four times as many for more than a few processes
#define FEW_PROCESSES 4

Core *core_open(Settings settings) {
    Core *core = calloc(1, sizeof(Core));
    if (!core || !cache_reset(&core->cache, CACHE_ENTRIES)) {
        free(core);
        return NULL;
    }
#define RESERVE(name, count, Type) core->name = BUFFER(count, Type);
    BUFFERS(RESERVE)
#undef RESERVE
    for (int index = 0; index < 2; index++) {
        core->copies[index].bytes = BUFFER(MAX_COPY_BYTES, char);
        core->copies[index].tags = BUFFER(core->reply.capacity, char);
    }
    core->settings = settings;
    core->copy = &core->copies[0];
    core->spare = &core->copies[1];
    core->births_file = -1;
    core->due_ns = -1;
    core->random = (u64)now_ns();
    hold_open(core);
    return core;
}

void core_close(Core *core) {
    close_files(core);
    while (core->processes.size) {
        remove_process(core, ITEMS(core->processes, Process *)[0]);
    }
    cache_free(&core->cache);
#define FREE(name, count, Type) buffer_free(&core->name);
    BUFFERS(FREE)
#undef FREE
    for (int index = 0; index < 2; index++) {
        buffer_free(&core->copies[index].bytes);
        buffer_free(&core->copies[index].tags);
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
Process *add_process(Core *core, i64 key, i64 pid, const Offsets *offsets) {
    Process *process = are_sizes_sound(offsets) ? malloc(sizeof(Process)) : NULL;
    if (!process) {
        return NULL;
    }
    *process = (Process){key,
                         pid,
                         .is_stale = true,
                         .cpu = NOWHERE,
                         .at = *offsets,
                         .epoch = 1,
                         .homes = BUFFER(MAX_THREADS, Home),
                         .threads = BUFFER(MAX_THREADS, Thread *),
                         .slots = BUFFER(MAX_THREADS, Thread *),
                         .due = BUFFER(MAX_THREADS, Thread *),
                         .queued = BUFFER(MAX_THREADS, Thread *),
                         .places = BUFFER(MAX_DEPTH, Place)};
    size_t layout_at = offsetof(Offsets, gc_during); // after the addresses
    process->layout_hash = hash_bytes(0, (const uint8_t *)offsets + layout_at, sizeof *offsets - layout_at);
    if (COUNT(core->processes, Process *) == FEW_PROCESSES && core->cache.capacity == CACHE_ENTRIES) {
        cache_reset(&core->cache, (size_t)4 * CACHE_ENTRIES);
    }
    Home vm = {.address = offsets->vm};
    if ((!offsets->ractors && !buffer_append(&process->homes, &vm, sizeof vm)) ||
        !buffer_append(&core->processes, (const void *)&process, sizeof(Process *))) {
        free_threads(core, process);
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
    free_threads(core, process);
    buffer_free(&process->places);
    free(process);
}

// A question would end the hold, and at a low rate there is one for each process at each tick.
static bool has_ended(Core *core, Process *process) {
    struct pollfd ending = {.fd = process->pidfd, .events = POLLIN};
    int ready = process->pidfd ? poll(&ending, 1, 0) : -1;
    return ready < 0 ? !ask(core, process, (Question){.method = "is_alive"}) : ready > 0;
}

// Memory is read by pid, and a fork that came to have this one would have the same addresses too.
static bool has_kept_its_pid(Core *core, Process *process) {
    if (process->checked_at != core->tick) {
        i64 now = now_ns();
        i64 unwatched_ns = MAX(now - process->sampled_ns, core->settings.period_ns);
        process->checked_at = core->tick;
        process->sampled_ns = now;
        process->is_gone |= process->pid && unwatched_ns >= PID_REUSE_NS && has_ended(core, process);
    }
    return !process->is_gone;
}

// Within a HOLD, since each running thread is read from its own CPU.
static void sample_owners(Core *core, Process *process) {
    process->cpu = NOWHERE;
    for (size_t index = 0; index < COUNT(process->homes, Home) && !process->is_gone; index++) {
        Home *home = &ITEMS(process->homes, Home)[index];
        Thread *owner = thread_at(process, home->owner);
        if (owner && owner->sampled_at != core->tick && has_kept_its_pid(core, process)) {
            wake(process, owner);
            sample_thread(core, process, owner, home);
            process->cpu = core->reading.cpu == NOWHERE ? process->cpu : core->reading.cpu;
        }
    }
    core->hold.is_displacing &= process->cpu != NOWHERE;
}

// What can't wait: who holds each GVL at this moment, and where that thread is. Within a HOLD.
static void begin_process(Core *core, Process *process) {
    core->give_up_ns = now_ns() + core->settings.longest_tick_ns;
    process->is_gone = process->is_gone || !read_heads(core, process);
    process->must_list = process->is_stale;
    if (!process->is_gone && !process->must_list) {
        sample_owners(core, process);
    }
}

static bool is_only_owner_due(const Core *core, const Process *process) {
    return COUNT(process->due, Thread *) == 1 && ITEMS(process->due, Thread *)[0]->sampled_at == core->tick;
}

// All else is read at normal priority, unless a thread turns out to be running.
static void finish_process(Core *core, Process *process, bool has_asked_kernel) {
    core->give_up_ns = now_ns() + core->settings.longest_tick_ns;
    if (process->must_list) {
        list_threads(core, process);
        HOLD(core);
        process->is_gone |=
            !read_heads(core, process); // the walk has taken time, in which the GVL may have passed on
        sample_owners(core, process);
    }
    if (have_queues_changed(process)) {
        list_queues(core, process);
    }
    if (has_asked_kernel || may_idle_threads_have_changed(core, process)) {
        wake_changed(core, process);
    }
    if (process->has_late_wakers) {
        wake_runnable(core, process);
    }
    Thread **due = ITEMS(process->due, Thread *);
    size_t kept = 0;
    for (size_t index = 0; index < COUNT(process->due, Thread *); index++) {
        Thread *thread = due[index];
        if (thread->sampled_at != core->tick && has_kept_its_pid(core, process)) {
            HOLD(core);
            sample_thread(core, process, thread, NULL);
        }
        thread->is_due = thread->idle.count > FEW_SPANS;
        due[kept] = thread;
        kept += thread->is_due;
    }
    process->due.size = kept * sizeof(Thread *);
    if (process->has_scheduler && has_kept_its_pid(core, process)) {
        sample_fibers(core, process);
    }
}

// Those that were running come first, in the order of their CPUs, so that we move as seldom as we can.
static int by_cpu(const void *one, const void *other) {
    const Process *a = *(Process *const *)one;
    const Process *b = *(Process *const *)other;
    return a->cpu != b->cpu ? b->cpu - a->cpu : (a->key > b->key) - (a->key < b->key);
}

void take_tick(Core *core) {
    Process **processes = ITEMS(core->processes, Process *);
    size_t count = COUNT(core->processes, Process *);
    core->tick++;
    if (count > 1) {
        qsort((void *)processes, count, sizeof(Process *), by_cpu);
    }
    for (size_t next = 0, finished = 0; next < count && !core->has_failed;) {
        bool has_asked_kernel = false;
        {
            HOLD(core);
            do {
                begin_process(core, processes[next++]);
            } while (next < count && processes[next]->cpu != NOWHERE);
            // If one thread is all that runs, we sleep on its CPU. That is cheaper for both than coming back.
            Process *only = count == 1 && processes[0]->cpu != NOWHERE ? processes[0] : NULL;
            if (only && !only->must_list && !only->has_scheduler && !only->has_late_wakers &&
                is_only_owner_due(core, only) && !have_queues_changed(only)) {
                has_asked_kernel = may_idle_threads_have_changed(core, only);
                core->hold.stays = !has_asked_kernel;
                finished += !has_asked_kernel;
            }
        }
        for (; finished < next; finished++) {
            if (!processes[finished]->is_gone) {
                finish_process(core, processes[finished], has_asked_kernel);
            }
        }
    }
    core->reading.thread = NULL;
    i64 overrun = core->due_ns < 0 ? 0 : (now_ns() - core->settings.start_ns) / core->settings.period_ns - 1;
    Slots slots = {core->slot, MAX(core->slot, MIN(overrun, core->end_slot - 1))};
    core->has_failed |= !buffer_append(&core->ticks, &slots, sizeof slots);
    core->slot = slots.last + 1;
    core->due_ns = -1;
    core->lateness = (Lateness){0};
}

// A random moment in each period, so that no rhythm of the target's is in step with ours.
// A tick may be taken until the end of the period after its own.
static void plan_tick(Core *core, i64 now) {
    i64 period = core->settings.period_ns;
    i64 earliest = MAX(now, core->hold.next_tick_ns);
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
    core->random = hash_word(core->random, core->tick + 1);
    core->due_ns = core->settings.start_ns + core->slot * period + (i64)(core->random % (u64)period);
    // The thread must get to run between two holds.
    core->due_ns = MAX(core->due_ns, now + (core->hold.cpu == NOWHERE ? 0 : MIN(BREATHER_NS, period / 3)));
}

static void note_waking(Core *core) {
    Lateness *lateness = &core->lateness;
    i64 period = core->settings.period_ns;
    i64 missed = MAX(MIN((now_ns() - core->settings.start_ns) / period, core->end_slot) - 1 - core->slot, 0);
    core->slot += missed;
    lateness->missed_ns += missed * period;
    lateness->stalled_ns += missed * period;
}

static bool is_python_needed(const Core *core) {
    for (size_t index = 0; index < COUNT(core->processes, Process *); index++) {
        if (ITEMS(core->processes, Process *)[index]->is_gone) {
            return true;
        }
    }
    size_t backlog = core->nodes.size - core->nodes_taken * sizeof(Node) + core->record_bytes.size +
                     core->new_codes.size + core->new_texts.size;
    return core->has_failed || atomic_load(&core->is_interrupted) || backlog > MAX_BACKLOG ||
           COUNT(core->records, Record) > MAX_RECORDS || COUNT(core->ticks, Slots) > MAX_RECORDS;
}

// Takes ticks until Python is needed. Returns true if that is because a process may have been born.
bool run_ticks(Core *core, i64 until_ns, i64 end_slot, i64 births_from_ns, i64 births_every_ns) {
    HOLD(core); // which a tick may keep while we sleep
    bool has_births = false;
    core->end_slot = end_slot;
    for (i64 now = now_ns(); core->slot < end_slot && !is_python_needed(core); now = now_ns()) {
        if (core->due_ns < 0) {
            plan_tick(core, now);
            continue;
        }
        i64 wake = core->due_ns - DEADLINE_SLACK_NS <= until_ns ? core->due_ns : until_ns;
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
            note_waking(core);
            take_tick(core);
        }
        if (has_births || now_ns() >= until_ns) {
            break;
        }
    }
    return has_births;
}

static void forget_nodes(Process *process, const Buffer *threads) {
    for (size_t index = 0; index < COUNT(*threads, Thread *); index++) {
        ITEMS(*threads, Thread *)[index]->node = NODE_GONE;
        wake(process, ITEMS(*threads, Thread *)[index]);
    }
}

// Empties the cache. The numbers of texts, code and nodes start again, and every thread is read anew.
bool forget_stacks(Core *core) {
    buffer_free(&core->codes);
    buffer_free(&core->nodes);
    core->nodes_taken = core->text_count = 0;
    for (size_t index = 0; index < COUNT(core->processes, Process *); index++) {
        Process *process = ITEMS(core->processes, Process *)[index];
        process->places.size = 0;
        forget_nodes(process, &process->threads);
        forget_nodes(process, &process->slots);
    }
    return cache_reset(&core->cache, core->cache.capacity);
}
