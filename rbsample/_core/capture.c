// Copies the C stack of a thread that has made way for us. A perf event has written the registers with which
// it did to a backward ring, in our own memory.
#include "core.h"

// From linux/perf_event.h, which not every system with a compiler has.
#define RING_HEAD_AT 1024
#define RECORD_SWITCH 14
#define SWITCHED_OUT (1 << 13)

static u64 ring_head(const Ring *ring) {
    u64 head = *(const volatile u64 *)(const volatile void *)(ring->pages + RING_HEAD_AT);
    atomic_thread_fence(memory_order_acquire);
    return head;
}

// Fills Core.displaced with the records at `head`, and then the stack that they point to.
static bool copy_c_stack(Core *core, u64 head) {
    const Ring *ring = &core->ring;
    core->displaced.size = 0;
    uint8_t *into = buffer_extend(&core->displaced, RECORD_BYTES + ring->stack_size);
    if (!fits(core, into)) {
        return false;
    }
    for (u64 index = 0; index < RECORD_BYTES; index++) {
        into[index] = ring->pages[ring->page_size + (head + index) % ring->page_size];
    }
    u64 sp = word_at(into, RECORD_BYTES, ring->sp_at);
    Span stack = {sp, MIN(ring->stack_size, core->copy->fibers->base - sp)};
    core->displaced.size =
        RECORD_BYTES + read_prefix(core, core->reading.process, &stack, 1, into + RECORD_BYTES);
    return true;
}

// Copies both stacks of the thread that is being read from its own CPU, before it runs again.
static bool copy_both(Core *core, bool must_pause, bool may_wait) {
    Reading *reading = &core->reading;
    bool has_stayed = core->hold.cpu == reading->cpu;
    if (!take_cpu(core, true)) {
        return false;
    }
    if (may_wait && !has_stayed) {
        read_times(core, reading->process, reading->thread); // which our arrival has brought up to date
    }
    if (must_pause || may_wait) {
        sleep_until(core, now_ns() + PAUSE_NS);
    }
    u64 head = ring_head(&core->ring);
    return copy_c_stack(core, head) && recopy(core, false) && ring_head(&core->ring) == head;
}

// For the capture hook. If we were on the CPU already, the thread may have left before its event was opened.
bool displace(Core *core, Ring ring) {
    HOLD(core);
    core->ring = ring;
    bool is_copied = copy_both(core, sched_getcpu() == core->reading.cpu, false);
    core->ring.tid = is_copied && ring.limit ? core->reading.thread->tid : 0;
    return is_copied;
}

// Does what the hook last did, without Python, so that we can stay on the thread's CPU between ticks.
bool displace_again(Core *core, bool may_wait) {
    const Ring *ring = &core->ring;
    if (core->reading.cpu == NOWHERE || core->reading.thread->tid != ring->tid ||
        -ring_head(ring) >= ring->limit || !copy_both(core, false, may_wait)) {
        return false;
    }
    core->reading.has_moved = false;                             // here its times tell more
    u64 header = word_at(core->displaced.data, RECORD_BYTES, 0); // a type of 32 bits, then flags
    return (uint32_t)header == RECORD_SWITCH && header >> 32 & SWITCHED_OUT && -ring_head(ring) < ring->limit;
}
