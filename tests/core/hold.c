// Tests of hold.c, which ci/check-core builds and runs.
//
// No real target reaches these limits on cue, so this file stands in for the clocks and for sample.c.
#include "core.h"

#include <assert.h>

#define MILLISECOND_NS 1000000
#define LARGE_BYTES (4 << 20)

static i64 clock_ns = MILLISECOND_NS;
static i64 waited_ns;
static Core core;
static Thread threads[2];
static Home home;

i64 now_ns(void) {
    return clock_ns;
}

i64 thread_cpu_ns(void) {
    return clock_ns - waited_ns;
}

// The CPU's own budget is cleared first, as if the thread had just moved there.
static bool take_for(Thread *thread, bool holds_gvl) {
    core.reading = (Reading){.thread = thread, .home = &home, .cpu = sched_getcpu()};
    core.copy->holds_gvl = holds_gvl;
    core.hold.paid_off_ns[core.reading.cpu] = 0;
    return take_cpu(&core, false);
}

static bool hold(Thread *thread, bool holds_gvl, i64 length_ns) {
    HOLD(&core);
    bool has_entered = take_for(thread, holds_gvl);
    clock_ns += length_ns;
    return has_entered;
}

static void test_a_debt_follows_a_thread_and_its_gvl(void) {
    for (int holds = 0; hold(&threads[0], true, MILLISECOND_NS / 2); holds++) {
        assert(holds < 10 && core.hold.cpu == NOWHERE);
    }
    assert(!hold(&threads[0], false, 0) && !hold(&threads[1], true, 0) && hold(&threads[1], false, 0));
    clock_ns += 100 * MILLISECOND_NS;
    assert(hold(&threads[0], true, 0));
}

static void begin_raised_hold(void) {
    limit_hold(&core, UINT64_MAX);
    clock_ns += 100 * MILLISECOND_NS;
    assert(take_for(threads, true));
    core.hold.is_raised = true;
}

static i64 counted_hold(i64 running_ns, i64 waiting_ns) {
    i64 before = core.counters.held_ns;
    clock_ns += running_ns + waiting_ns;
    waited_ns += waiting_ns;
    sleep_until(&core, 0);
    return core.counters.held_ns - before;
}

static void test_a_wait_is_no_hold(void) {
    begin_raised_hold();
    counted_hold(MILLISECOND_NS / 2, 0);
    for (int short_holds = 0; short_holds < 20; short_holds++) {
        counted_hold(MILLISECOND_NS / 20, 0);
    }
    assert(counted_hold(MILLISECOND_NS / 20, 30 * MILLISECOND_NS) < MILLISECOND_NS / 2);
    begin_raised_hold();
    assert(counted_hold(2 * MILLISECOND_NS, 30 * MILLISECOND_NS) >= 2 * MILLISECOND_NS);
}

static void test_a_hold_ends_before_long_work_and_after_half_a_millisecond(void) {
    begin_raised_hold();
    limit_hold(&core, 4096);
    assert(core.hold.is_raised);
    limit_hold(&core, LARGE_BYTES);
    assert(!core.hold.is_raised);
    begin_raised_hold();
    clock_ns += MILLISECOND_NS / 2;
    limit_hold(&core, 0);
    assert(!core.hold.is_raised);
}

int main(void) {
    void (*tests[])(void) = {test_a_debt_follows_a_thread_and_its_gvl, test_a_wait_is_no_hold,
                             test_a_hold_ends_before_long_work_and_after_half_a_millisecond};
    core.copy = core.copies;
    for (size_t index = 0; index < sizeof tests / sizeof tests[0]; index++) {
        hold_open(&core);
        tests[index]();
        hold_close(&core);
    }
    return 0;
}
