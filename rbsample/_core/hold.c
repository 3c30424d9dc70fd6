// Reading a thread from its own CPU, so that it can't move, within a budget of its time and that CPU's.
#include "core.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// What a second pays off, the largest debt and one more hold come to less than 5% of that second.
#define WAIT_PER_HOLD 22
#define MAX_DEBT_NS 3500000
#define PACED_DEBT_NS 2000000 // above this the next tick waits, and the rest is for use within a tick
#define MAX_HOLD_NS 500000    // half of the millisecond that is promised, since a read can't be cut short
#define BYTES_PER_NS 2        // what a read is taken to achieve
#define MIN_SWITCH_NS 6000    // the kernel's work for one switch of threads, which our clock does not see
#define MAX_SWITCH_NS 30000   // if a wake takes longer, the rest was no work of ours
#define SWITCHES_PER_MOVE 2   // to the kernel's migration thread, and from it
#define WAKES_AVERAGED 8
#define CLOCK_EVERY_NS 250000 // of holds
#define SLICE_NS 300000       // shorter than the target's, which is at least 700 µs
#define QUEUE_DISCOUNT 12     // waiting for our turn on a CPU costs the target nothing, but makes ticks late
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

void hold_open(Core *core) {
    Hold *hold = &core->hold;
    *hold = (Hold){.cpu = NOWHERE, .pid = getpid(), .switch_ns = MIN_SWITCH_NS};
    hold->is_main_thread = syscall(SYS_gettid) == hold->pid;
    sched_getaffinity(hold->pid, sizeof hold->main_mask, &hold->main_mask);
    sched_getaffinity(0, sizeof hold->allowed, &hold->allowed);
    hold->mask = hold->allowed;
    hold->policy = (int)syscall(SYS_sched_getscheduler, 0);
    hold->may_raise = hold->policy == SCHED_OTHER && !core->settings.keeps_off;
    if (hold->may_raise && core->settings.has_own_thread) {
        ask_for_prompt_wakes();
    }
}

// A mask that we did not set is an operator's. `taskset -p` sets only that of our main thread.
static void heed_operator(Hold *hold) {
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) == 0 && !CPU_EQUAL(&mask, &hold->mask)) {
        hold->allowed = hold->mask = mask;
    }
    if (!hold->is_main_thread && sched_getaffinity(hold->pid, sizeof mask, &mask) == 0 &&
        !CPU_EQUAL(&mask, &hold->main_mask)) {
        hold->allowed = hold->main_mask = mask;
    }
}

static bool set_mask(Hold *hold, const cpu_set_t *mask) {
    bool is_set = sched_setaffinity(0, sizeof *mask, mask) == 0;
    hold->mask = is_set ? *mask : hold->mask;
    return is_set;
}

// Lets us run on every CPU but this one, if there is another.
static void avoid(Hold *hold, int cpu) {
    heed_operator(hold);
    cpu_set_t others = hold->allowed;
    if (cpu != NOWHERE && CPU_COUNT(&others) > 1) {
        CPU_CLR((size_t)cpu, &others);
    }
    if (!CPU_EQUAL(&others, &hold->mask)) {
        set_mask(hold, &others);
    }
}

// When the CPU and all who are held on it will have earned what we have taken.
static i64 all_paid_off(const Hold *hold, int cpu, i64 *const budgets[2]) {
    return MAX(hold->paid_off_ns[cpu], MAX(*budgets[0], *budgets[1]));
}

// Each nanosecond of a hold must be paid off by waiting.
static void charge(Hold *hold, i64 now, i64 cost_ns) {
    i64 wait_ns = MIN(cost_ns, MAX_DEBT_NS) * WAIT_PER_HOLD;
    i64 *budgets[] = {&hold->paid_off_ns[hold->cpu], hold->budgets[0], hold->budgets[1]};
    for (int index = 0; index < (budgets[1] == budgets[2] ? 2 : 3); index++) {
        *budgets[index] = MAX(*budgets[index], now) + wait_ns;
    }
    i64 paced_ns = all_paid_off(hold, hold->cpu, hold->budgets) - (i64)PACED_DEBT_NS * WAIT_PER_HOLD;
    hold->next_tick_ns = MAX(hold->next_tick_ns, paced_ns);
}

static bool can_afford(const Hold *hold, int cpu, i64 *const budgets[2], i64 now) {
    return all_paid_off(hold, cpu, budgets) - now <= (i64)MAX_DEBT_NS * WAIT_PER_HOLD;
}

// The CPU is free while we are stopped, or a read waits for a fork. Our CPU clock leaves those times out, but
// it takes a system call, so it is read only often enough to bound a long hold.
static i64 without_waits(Hold *hold, i64 length_ns) {
    hold->unclocked_ns += length_ns;
    if (!hold->is_raised || hold->unclocked_ns < CLOCK_EVERY_NS) {
        return length_ns;
    }
    i64 before = hold->clocked_ns;
    hold->clocked_ns = thread_cpu_ns();
    hold->unclocked_ns = 0;
    return MIN(length_ns, hold->clocked_ns - before + MAX_SWITCH_NS);
}

static void settle(Core *core, int switches) {
    Hold *hold = &core->hold;
    i64 now = now_ns();
    i64 held = without_waits(hold, now - hold->since_ns) + switches * hold->switch_ns;
    if (hold->is_raised) {
        core->counters.held_ns += held;
        core->counters.longest_hold_ns = MAX(core->counters.longest_hold_ns, held);
    }
    // At normal priority, a longer time is one in which we were made to wait.
    charge(hold, now, hold->is_raised ? held : MIN(held, MAX_HOLD_NS));
    hold->since_ns = now;
}

static void leave_cpu(Core *core) {
    Hold *hold = &core->hold;
    if (hold->cpu == NOWHERE) {
        return;
    }
    settle(core, hold->is_displacing ? SWITCHES_PER_MOVE : 1);
    avoid(hold, hold->is_displacing ? hold->cpu : NOWHERE);
    hold->cpu = NOWHERE;
    if (hold->is_raised) {
        hold->is_raised = false;
        set_policy(hold->policy, 0);
    }
}

void end_scope(Core *const *core) {
    if (!(*core)->hold.stays) {
        leave_cpu(*core);
    }
    (*core)->hold.stays = false;
}

// Ends the hold before work that would make it too long.
void limit_hold(Core *core, u64 coming_bytes) {
    const Hold *hold = &core->hold;
    bool is_limited = hold->is_raised || coming_bytes == UINT64_MAX;
    if (is_limited && (u64)(now_ns() - hold->since_ns) + coming_bytes / BYTES_PER_NS > MAX_HOLD_NS) {
        leave_cpu(core);
    }
}

// Python never runs within a hold.
u64 ask(Core *core, Process *process, Question question) {
    limit_hold(core, UINT64_MAX);
    core->reply.size = 0;
    return core->has_failed ? 0 : core->ask(core, process, &question);
}

static bool move_to(Core *core, int cpu, i64 *const budgets[2], bool may_raise) {
    Hold *hold = &core->hold;
    i64 now = now_ns();
    heed_operator(hold);
    if (core->settings.keeps_off || !CPU_ISSET((size_t)cpu, &hold->allowed) ||
        !can_afford(hold, cpu, budgets, now)) {
        return false;
    }
    if (hold->cpu != NOWHERE) {
        settle(core, SWITCHES_PER_MOVE);
    }
    // Without real-time priority, arriving on a busy CPU can mean waiting out the thread's time slice.
    if (may_raise && hold->may_raise && !hold->is_raised) {
        hold->may_raise = hold->is_raised = set_policy(SCHED_FIFO, 1);
        hold->clocked_ns = thread_cpu_ns();
        hold->unclocked_ns = 0;
    }
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET((size_t)cpu, &only);
    bool has_arrived = set_mask(hold, &only);
    hold->cpu = cpu;
    hold->since_ns = now_ns() - hold->switch_ns;
    memcpy((void *)hold->budgets, (const void *)budgets, sizeof hold->budgets);
    if (!hold->is_raised) {
        charge(hold, now, MAX(hold->since_ns - now, 0) / QUEUE_DISCOUNT);
    }
    if (!has_arrived) {
        CPU_CLR((size_t)cpu, &hold->allowed);
    }
    core->counters.cpu_moves += has_arrived;
    return has_arrived;
}

// That of the thread that is being read. False if it is not ours to use, or not now.
bool take_cpu(Core *core, bool may_raise) {
    Hold *hold = &core->hold;
    Thread *thread = core->reading.thread;
    int cpu = core->reading.cpu;
    Home *home = core->copy->holds_gvl ? core->reading.home : NULL;
    i64 *budgets[] = {&thread->paid_off_ns, home ? &home->paid_off_ns : &thread->paid_off_ns};
    bool is_valid = cpu >= 0 && cpu < CPU_SETSIZE;
    if (is_valid && ((hold->cpu == cpu && sched_getcpu() == cpu) || move_to(core, cpu, budgets, may_raise))) {
        memcpy((void *)hold->budgets, (const void *)budgets, sizeof budgets);
        return hold->is_displacing = true;
    }
    leave_cpu(core);
    avoid(hold, is_valid ? cpu : NOWHERE);
    return false;
}

// We stay on the CPU while we sleep, as that is cheaper for both sides than coming back.
void sleep_until(Core *core, i64 wake_ns) {
    Hold *hold = &core->hold;
    if (hold->cpu != NOWHERE) {
        settle(core, 1);
        if (!can_afford(hold, hold->cpu, hold->budgets, hold->since_ns)) {
            leave_cpu(core);
        }
    }
    i64 slept_at = hold->cpu == NOWHERE ? now_ns() : hold->since_ns;
    struct timespec wake = {wake_ns / NS_PER_SECOND, wake_ns % NS_PER_SECOND};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
    i64 now = now_ns();
    hold->asleep_ns += now - slept_at;
    hold->since_ns = now;
    // The thread was stopped when our timer fired. At normal priority we may have had to wait for it instead.
    if (hold->is_raised) {
        i64 waking_ns = MIN(MAX(now - MAX(wake_ns, slept_at), MIN_SWITCH_NS), MAX_SWITCH_NS);
        hold->since_ns -= waking_ns;
        hold->switch_ns += (waking_ns - hold->switch_ns) / WAKES_AVERAGED;
    }
}

void hold_close(Core *core) {
    core->hold.is_displacing = false;
    leave_cpu(core);
    avoid(&core->hold, NOWHERE);
}
