// Tests of affinity.c, which ci/check-core builds and runs.
//
// No real target reaches these limits on cue, so this file stands in for the clocks and for tick.c.
#include "core.h"

#include <assert.h>

#define MILLISECOND_NS 1000000
#define CROWD 5000
#define LARGE_BYTES (1 << 20)

static i64 clock_ns = MILLISECOND_NS;
static i64 waited_ns;
static Core core;
static Process process = {.key = 1};

i64 now_ns(void) {
    return clock_ns;
}

i64 thread_cpu_ns(void) {
    return clock_ns - waited_ns;
}

// The CPU's own budget is cleared first, as if the thread had just moved there.
static bool enter_for(u64 address) {
    static Thread thread;
    thread.address = address;
    core.reading = (Reading){&process, &thread, .cpu = sched_getcpu()};
    core.affinity.paid_off_ns[core.reading.cpu] = 0;
    return enter_cpu(&core, false);
}

static bool hold(u64 address, i64 length_ns) {
    bool has_entered = enter_for(address);
    clock_ns += length_ns;
    leave_cpu(&core);
    return has_entered;
}

static void test_a_debt_outlasts_a_crowd_of_other_threads(void) {
    for (int holds = 0; hold(1, MILLISECOND_NS / 2); holds++) {
        assert(holds < 10);
    }
    for (u64 other = 2; other < CROWD; other++) {
        assert(hold(other, 0));
    }
    assert(!hold(1, 0));
    clock_ns += 100 * MILLISECOND_NS;
    assert(hold(1, 0));
}

static void test_budgets_that_are_paid_off_are_forgotten(void) {
    for (u64 address = 1; address < CROWD; address++) {
        assert(hold(address, 0));
        clock_ns += MILLISECOND_NS;
    }
    assert(core.affinity.held_paid_off_ns.count < CROWD / 5);
}

static void begin_raised_hold(void) {
    leave_cpu(&core);
    clock_ns += 100 * MILLISECOND_NS;
    assert(enter_for(1));
    core.affinity.is_raised = true;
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

static bool holds_while_adding_to(Buffer buffer) {
    begin_raised_hold();
    limit_buffer_growth(&core, &buffer, WORD);
    return core.affinity.is_raised;
}

static bool holds_while_setting_in(Map map) {
    begin_raised_hold();
    limit_map_growth(&core, &map);
    return core.affinity.is_raised;
}

static void test_only_a_large_table_that_must_grow_ends_a_hold(void) {
    assert(holds_while_adding_to((Buffer){.size = 1024, .capacity = 1024}));
    assert(holds_while_adding_to((Buffer){.size = LARGE_BYTES - WORD, .capacity = LARGE_BYTES}));
    assert(!holds_while_adding_to((Buffer){.size = LARGE_BYTES, .capacity = LARGE_BYTES}));
    assert(holds_while_setting_in((Map){.count = 32, .capacity = 64}));
    assert(holds_while_setting_in((Map){.count = 8191, .capacity = 16384}));
    assert(!holds_while_setting_in((Map){.count = 8192, .capacity = 16384}));
}

int main(void) {
    void (*tests[])(void) = {test_a_debt_outlasts_a_crowd_of_other_threads,
                             test_budgets_that_are_paid_off_are_forgotten, test_a_wait_is_no_hold,
                             test_only_a_large_table_that_must_grow_ends_a_hold};
    core.copy = core.copies;
    for (size_t index = 0; index < sizeof tests / sizeof tests[0]; index++) {
        affinity_open(&core);
        tests[index]();
        affinity_close(&core);
    }
    return 0;
}
