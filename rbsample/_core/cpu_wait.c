// Whether a thread that can run is on a CPU or waits for one. The kernel calls both running.
#include "core.h"

#include <stdlib.h>

#define SAMPLES_PER_WINDOW 8
#define LATE_NS 400000
#define HELD_UP_NS 2000000
#define CALM_WINDOWS 3
#define THROTTLE_NS 200000000 // a cgroup that has stopped a thread is likely to do so again this soon
#define UP_TO_DATE_NS 45000
#define CONTENDED_PERCENT 8 // of the time in which a thread could run; our own holds take up to 5
#define CREDIT_PERIODS 6
#define LATE_WAKES_PER_PERIOD 10 // a shorter wait adds little to a call that is seen at two ticks

// A cheaper way than `running_on` to learn that we have just woken in the thread's place: all of the time
// since the last tick is accounted to it, which the kernel does only when a thread leaves its CPU.
bool is_displaced(Core *core, Process *process, Thread *thread) {
    if (!core->hold.is_raised || thread->times.contended_windows) {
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
    process->unaccounted_ns = core->hold.asleep_ns - cpu_ns;
    return cpu_ns && llabs(process->unaccounted_ns - before) < UP_TO_DATE_NS;
}

// Whether the thread has lately had to wait for a CPU. If so, its times have just been read.
bool is_contended(Core *core, const Process *process, Thread *thread) {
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

// It was on a CPU if it has run since the first copy or until then, as far as the CPU time that it has been
// charged allows.
bool waits_for_cpu(Core *core, const Process *process, Thread *thread) {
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
            core->hold.is_raised && before.unaccounted_ns - times->running_unaccounted_ns < UP_TO_DATE_NS;
        has_run = reading->has_moved || has_gone_on || was_running;
        if (reading->is_exact && (has_gone_on || was_running)) {
            times->running_unaccounted_ns = has_gone_on ? times->unaccounted_ns : before.unaccounted_ns;
        }
    }
    const Lateness *late = &core->lateness;
    times->credit_ns = MIN(times->credit_ns, 4 * slack + late->missed_ns);
    i64 credit = times->credit_ns - late->missed_ns;
    // On a slow machine even an exact watch can miss every run, so time that piles up must be spent too.
    i64 unseen_slack = !is_watched ? 0 : reading->is_exact ? 3 * slack : slack;
    bool is_on_cpu = credit > (has_run ? -slack : unseen_slack);
    // What has held us up may have kept it from running.
    bool is_late = late->stalled_ns || (core->due_ns >= 0 && now_ns() - core->due_ns > HELD_UP_NS);
    is_on_cpu &= !is_late || times->credit_ns > late->stalled_ns / 2;
    times->credit_ns -= is_on_cpu ? core->settings.period_ns + late->missed_ns : 0;
    return !is_on_cpu;
}

// Of a thread that has blocked: whether, since it last did, its turns on a CPU were long in coming.
bool wakes_late(Core *core, const Process *process, Thread *thread) {
    Times *times = &thread->times;
    if (!read_times(core, process, thread) || times->turns <= times->blocked_turns) {
        return thread->wakes_late;
    }
    u64 wait_ns = (times->wait_ns - times->blocked_wait_ns) / (times->turns - times->blocked_turns);
    times->blocked_wait_ns = times->wait_ns;
    times->blocked_turns = times->turns;
    bool is_late = wait_ns > (u64)core->settings.period_ns / LATE_WAKES_PER_PERIOD;
    return is_late || times->contended_windows;
}
