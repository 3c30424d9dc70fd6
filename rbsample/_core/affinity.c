// Reading a thread from its own CPU, so that it can't move, within a budget of its time and that CPU's.
// Twin: rbsample/sampling/twin/affinity.py.
#include "core.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// What a second pays off, the largest debt and one more hold come to less than 5% of that second.
#define WAIT_PER_HOLD 22
#define MAX_DEBT_NS 3500000
#define PACED_DEBT_NS \
    2000000                 // above this the next tick waits, so that the rest is left for use within a tick
#define MAX_HOLD_NS 500000  // half of the millisecond that is promised, since a read can't be cut short
#define BYTES_PER_NS 2      // what a read is taken to achieve
#define MIN_SWITCH_NS 6000  // the kernel's work for one switch of threads, which our clock does not see
#define MAX_SWITCH_NS 30000 // if a wake takes longer, the rest was no work of ours
#define SWITCHES_PER_MOVE 2 // to the kernel's migration thread, and from it
#define WAKES_AVERAGED 8
#define CLOCK_EVERY_NS 250000 // of holds
#define SLICE_NS 300000       // shorter than the target's, which is at least 700 µs
#define QUEUE_DISCOUNT 12     // waiting for our turn on a CPU costs the target nothing, but makes ticks late
#define MAX_BUDGETS 512       // of threads and GVLs; then those that are paid off are forgotten
#define GROWTH_PER_BYTE 8     // in bytes that could be read instead; most of it is the faults of new pages
#define GROWTH_PER_SLOT 256
#define NS_PER_SECOND 1000000000

// Since Linux 6.12 a thread with a short time slice runs as soon as it wakes. Anyone may ask for one.
static void ask_for_prompt_wakes(void) {
    struct {
        uint32_t size, policy;
        u64 flags;
        int32_t nice;
        uint32_t priority;
        u64 runtime, deadline, period;
    } attributes = {sizeof attributes, SCHED_OTHER, .nice = getpriority(PRIO_PROCESS, 0),
                    .runtime = SLICE_NS};
    syscall(SYS_sched_setattr, 0, &attributes, 0);
    prctl(PR_SET_TIMERSLACK, 1000UL, 0, 0, 0);
}

// musl does not pass sched_setscheduler on to the kernel.
static bool set_policy(int policy, int priority) {
    struct sched_param parameters = {.sched_priority = priority};
    return syscall(SYS_sched_setscheduler, 0, policy, &parameters) == 0;
}

void affinity_open(Core *core) {
    Affinity *affinity = &core->affinity;
    *affinity = (Affinity){.cpu = NOWHERE, .avoided = NOWHERE, .switch_ns = MIN_SWITCH_NS};
    sched_getaffinity(0, sizeof affinity->allowed, &affinity->allowed);
    affinity->policy = (int)syscall(SYS_sched_getscheduler, 0);
    affinity->may_raise = affinity->policy == SCHED_OTHER && !core->settings.keeps_off;
    if (affinity->may_raise && core->settings.has_own_thread) {
        ask_for_prompt_wakes();
    }
}

// Lets us run on every CPU but this one, if there is another.
static void avoid(Affinity *affinity, int cpu) {
    cpu_set_t others = affinity->allowed;
    if (cpu != NOWHERE && CPU_COUNT(&others) > 1) {
        CPU_CLR((size_t)cpu, &others);
    }
    sched_setaffinity(0, sizeof others, &others);
    affinity->avoided = cpu;
}

static i64 held_paid_off(const Affinity *affinity, const Held *held, int index) {
    return (i64)map_get(&affinity->held_paid_off_ns, held->process, held->addresses[index]);
}

// When the CPU and all who are held on it will have earned what we have taken.
static i64 all_paid_off(const Affinity *affinity, int cpu, const Held *held) {
    i64 thread_ns = held_paid_off(affinity, held, 0);
    i64 gvl_ns = held_paid_off(affinity, held, 1);
    return MAX(affinity->paid_off_ns[cpu], MAX(thread_ns, gvl_ns));
}

// Each nanosecond of a hold must be paid off by waiting.
static void charge(Core *core, i64 now, i64 cost_ns) {
    Affinity *affinity = &core->affinity;
    const Held *held = &affinity->held;
    i64 wait_ns = MIN(cost_ns, MAX_DEBT_NS) * WAIT_PER_HOLD;
    affinity->paid_off_ns[affinity->cpu] = MAX(affinity->paid_off_ns[affinity->cpu], now) + wait_ns;
    if (affinity->held_paid_off_ns.count > MAX_BUDGETS) {
        allocated(core, map_keep_above(&affinity->held_paid_off_ns, (u64)now));
    }
    for (int index = 0; index < 2 && held->addresses[index]; index++) {
        i64 before = held_paid_off(affinity, held, index);
        allocated(core, map_set(&affinity->held_paid_off_ns, held->process, held->addresses[index],
                                (u64)(MAX(before, now) + wait_ns)));
    }
    i64 paced_ns = all_paid_off(affinity, affinity->cpu, held) - (i64)PACED_DEBT_NS * WAIT_PER_HOLD;
    affinity->next_tick_ns = MAX(affinity->next_tick_ns, paced_ns);
}

static bool can_afford(const Affinity *affinity, int cpu, const Held *held, i64 now) {
    return all_paid_off(affinity, cpu, held) - now <= (i64)MAX_DEBT_NS * WAIT_PER_HOLD;
}

// The CPU is free while we are stopped, or a read waits for a fork. Our CPU clock leaves those times out, but
// it takes a system call, so it is read only often enough to bound a long hold.
static i64 without_waits(Affinity *affinity, i64 length_ns) {
    affinity->unclocked_ns += length_ns;
    if (!affinity->is_raised || affinity->unclocked_ns < CLOCK_EVERY_NS) {
        return length_ns;
    }
    i64 before = affinity->clocked_ns;
    affinity->clocked_ns = thread_cpu_ns();
    affinity->unclocked_ns = 0;
    return MIN(length_ns, affinity->clocked_ns - before + MAX_SWITCH_NS);
}

static void end_hold(Core *core, int switches) {
    Affinity *affinity = &core->affinity;
    i64 now = now_ns();
    i64 held = without_waits(affinity, now - affinity->since_ns) + switches * affinity->switch_ns;
    if (affinity->is_raised) {
        core->counters.held_ns += held;
        core->counters.longest_hold_ns = MAX(core->counters.longest_hold_ns, held);
    }
    // At normal priority, a longer time is one in which we were made to wait.
    charge(core, now, affinity->is_raised ? held : MIN(held, MAX_HOLD_NS));
    affinity->since_ns = now;
}

void leave_cpu(Core *core) {
    Affinity *affinity = &core->affinity;
    if (affinity->cpu == NOWHERE) {
        return;
    }
    end_hold(core, affinity->is_displacing ? SWITCHES_PER_MOVE : 1);
    avoid(affinity, affinity->is_displacing ? affinity->cpu : NOWHERE);
    affinity->cpu = NOWHERE;
    if (affinity->is_raised) {
        affinity->is_raised = false;
        set_policy(affinity->policy, 0);
    }
}

// That of the thread that is being read. False if it is not ours to use, or not now.
bool enter_cpu(Core *core, bool may_raise) {
    Affinity *affinity = &core->affinity;
    const Thread *thread = core->reading.thread;
    int cpu = core->reading.cpu;
    Held held = {(u64)core->reading.process->key,
                 {thread->address, core->copy->holds_gvl ? thread->home : 0}};
    if (affinity->cpu == cpu) {
        affinity->held = held;
        affinity->is_displacing = true;
        return true;
    }
    if (cpu < 0 || cpu >= CPU_SETSIZE || !CPU_ISSET((size_t)cpu, &affinity->allowed)) {
        leave_cpu(core);
        return false;
    }
    i64 now = now_ns();
    if (core->settings.keeps_off || !can_afford(affinity, cpu, &held, now)) {
        leave_cpu(core);
        if (affinity->avoided != cpu) {
            avoid(affinity, cpu);
        }
        return false;
    }
    if (affinity->cpu != NOWHERE) {
        end_hold(core, SWITCHES_PER_MOVE);
    }
    // Without real-time priority, arriving on a busy CPU can mean waiting out the thread's time slice.
    if (may_raise && affinity->may_raise && !affinity->is_raised) {
        affinity->may_raise = affinity->is_raised = set_policy(SCHED_FIFO, 1);
        affinity->clocked_ns = thread_cpu_ns();
        affinity->unclocked_ns = 0;
    }
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET((size_t)cpu, &only);
    bool has_arrived = sched_setaffinity(0, sizeof only, &only) == 0;
    affinity->cpu = cpu;
    affinity->held = held;
    affinity->is_displacing = has_arrived;
    affinity->since_ns = now_ns() - affinity->switch_ns;
    if (!affinity->is_raised) {
        charge(core, now, MAX(affinity->since_ns - now, 0) / QUEUE_DISCOUNT);
    }
    if (!has_arrived) {
        CPU_CLR((size_t)cpu, &affinity->allowed);
        leave_cpu(core);
    }
    core->counters.cpu_moves += has_arrived;
    return has_arrived;
}

// Leaves before work that would make the hold too long.
void limit_hold(Core *core, u64 coming_bytes) {
    const Affinity *affinity = &core->affinity;
    if (affinity->is_raised &&
        now_ns() - affinity->since_ns + (i64)(coming_bytes / BYTES_PER_NS) > MAX_HOLD_NS) {
        leave_cpu(core);
    }
}

// Before an addition to a table that grows with the target's code, and that may have to be moved for it.
void limit_buffer_growth(Core *core, const Buffer *buffer, size_t coming_bytes) {
    if (coming_bytes > buffer->capacity - buffer->size) {
        limit_hold(core, buffer->size * GROWTH_PER_BYTE);
    }
}

void limit_map_growth(Core *core, const Map *map) {
    if (is_map_full(map)) {
        limit_hold(core, map->capacity * GROWTH_PER_SLOT);
    }
}

// We stay on the CPU while we sleep, as that is cheaper for both sides than coming back.
void sleep_until(Core *core, i64 wake_ns) {
    Affinity *affinity = &core->affinity;
    if (affinity->cpu != NOWHERE) {
        end_hold(core, 1);
        if (!can_afford(affinity, affinity->cpu, &affinity->held, affinity->since_ns)) {
            leave_cpu(core);
        }
    }
    i64 slept_at = affinity->cpu == NOWHERE ? now_ns() : affinity->since_ns;
    struct timespec wake = {wake_ns / NS_PER_SECOND, wake_ns % NS_PER_SECOND};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
    i64 now = now_ns();
    affinity->asleep_ns += now - slept_at;
    affinity->since_ns = now;
    // The thread was stopped when our timer fired. At normal priority we may have had to wait for it instead.
    if (affinity->is_raised) {
        i64 waking_ns = MIN(MAX(now - MAX(wake_ns, slept_at), MIN_SWITCH_NS), MAX_SWITCH_NS);
        affinity->since_ns -= waking_ns;
        affinity->switch_ns += (waking_ns - affinity->switch_ns) / WAKES_AVERAGED;
    }
}

void affinity_close(Core *core) {
    core->affinity.is_displacing = false;
    leave_cpu(core);
    if (core->affinity.avoided != NOWHERE) {
        avoid(&core->affinity, NOWHERE);
    }
    map_free(&core->affinity.held_paid_off_ns);
}
