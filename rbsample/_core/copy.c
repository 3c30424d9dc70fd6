// Copies a thread, its control frames and its value stack, usually in one system call.
#include "core.h"

#define MAX_VALUE_BYTES ((u64)256 << 10) // environments past this are read one by one
#define MAX_STACK_BYTES ((u64)1 << 40)
#define SPARE_BYTES 1024
#define SHRINK_ABOVE (16 << 10)
#define WINDOW_ATTEMPTS 5
#define THREAD_ATTEMPTS 4
#define CHAIN_ATTEMPTS 8
#define DOUBTS 3 // copies that must find no resumer for a fiber that had one, before that is believed
#define MAX_EXTRA_SPANS 6

// The parts of a VM stack that are read: values from its base up, and control frames from its end down.
typedef struct {
    u64 base, end;
    uint32_t frame_bytes, value_bytes;
} Window;

static Window plan(Core *core, const Process *process, const Fiber *fiber, u64 frame_bytes, u64 value_bytes) {
    u64 size = fiber->end - fiber->base;
    Window window = {fiber->base, fiber->end,
                     (uint32_t)MIN((frame_bytes + frame_bytes / 4 + SPARE_BYTES) / WORD * WORD, size),
                     (uint32_t)MIN((value_bytes + value_bytes / 4 + SPARE_BYTES) / WORD * WORD, size)};
    memcpy(remember(core, process, KNOWN_WINDOW, fiber->context, FOREVER), &window, sizeof window);
    return window;
}

// Both ends of a stack that is too deep, laid end to end as if nothing lay between them.
static bool copy_ends(Core *core, Process *process, Copy *copy, Fiber *fiber) {
    u64 half = MAX_DEPTH / 2 * process->at.frame_size;
    Span spans[] = {{fiber->top, half}, {fiber->end - half, half}};
    fiber->cut = fiber->depth - MAX_DEPTH;
    fiber->depth = MAX_DEPTH;
    fiber->frames_at = fiber->values_at = copy->bytes.size;
    void *room = buffer_extend(&copy->bytes, 2 * half);
    return fits(core, room) && read_spans(core, process, spans, 2, room);
}

// The bytes of `extra` are read at the same instant, and come just before the context's.
static bool copy_fiber(Core *core, Process *process, Copy *copy, u64 context, const Span *extra,
                       size_t extras) {
    const Offsets *at = &process->at;
    Span spans[MAX_EXTRA_SPANS + 3];
    size_t start = copy->bytes.size;
    size_t context_at = start;
    for (size_t index = 0; index < extras; index++) {
        spans[index] = extra[index];
        context_at += extra[index].size;
    }
    Window window = {0};
    const u64 *known = recall(core, process, KNOWN_WINDOW, context);
    if (known) {
        memcpy(&window, known, sizeof window);
    }
    Fiber *fiber = &copy->fibers[copy->fiber_count++];
    for (int attempt = 0; attempt < WINDOW_ATTEMPTS; attempt++) {
        spans[extras] = (Span){context, at->context_size};
        spans[extras + 1] = (Span){window.end - window.frame_bytes, window.frame_bytes};
        spans[extras + 2] = (Span){window.base, window.value_bytes};
        size_t values_at = context_at + at->context_size + window.frame_bytes;
        copy->bytes.size = start;
        void *room = buffer_extend(&copy->bytes, values_at + window.value_bytes - start);
        if (!fits(core, room)) {
            return false;
        }
        if (!read_spans(core, process, spans, extras + (window.base ? 3 : 1), room)) {
            if (!window.base) {
                return false;
            }
            window = (Window){0}; // the fiber has another stack now
            continue;
        }
        *fiber = (Fiber){.context = context, .context_at = context_at};
        fiber->base = context_word(process, copy, fiber, at->context_stack);
        fiber->top = context_word(process, copy, fiber, at->context_top_frame);
        u64 words = context_word(process, copy, fiber, at->context_stack_words);
        fiber->end = fiber->base + words * WORD;
        u64 used = fiber->end - fiber->top;
        if (!fiber->base || !fiber->top || !used) {
            return true; // it has no stack yet, or any more
        }
        if (words > MAX_STACK_BYTES / WORD || fiber->top <= fiber->base || fiber->top > fiber->end ||
            used % at->frame_size) {
            return fail(core, "a frame pointer outside its stack");
        }
        fiber->depth = used / at->frame_size;
        if (fiber->depth > MAX_DEPTH) {
            return copy_ends(core, process, copy, fiber);
        }
        if (fiber->base != window.base || fiber->end != window.end || used > window.frame_bytes) {
            window = plan(core, process, fiber, used, MAX(used, window.value_bytes * 3 / 4));
            continue;
        }
        fiber->frames_at = values_at - used;
        u64 sp = word_at(copy->bytes.data + fiber->frames_at, used, at->frame_sp);
        u64 needed = fiber->base < sp && sp < fiber->top ? MIN(sp - fiber->base, MAX_VALUE_BYTES) : 0;
        if (needed > window.value_bytes) {
            window = plan(core, process, fiber, used, needed);
            continue;
        }
        if (window.frame_bytes + window.value_bytes > SHRINK_ABOVE + 4 * (used + needed)) {
            plan(core, process, fiber, used, needed);
        }
        fiber->values_at = values_at;
        fiber->values_size = window.value_bytes;
        return true;
    }
    return fail(core, "a stack that outgrew every read");
}

// The word of a thread that changes when another fiber runs. Before 2.5 the thread is the context.
static u64 running_offset(const Offsets *at) {
    return at->thread_context == ABSENT ? at->context_fiber : at->thread_context;
}

// Adds the fibers that wait for `address`. Each takes other reads, so the running one may have changed.
static bool copy_resumers(Core *core, Process *process, const Thread *thread, Copy *copy, u64 address,
                          bool *is_same_instant) {
    const Offsets *at = &process->at;
    u64 root = thread_word(process, copy, at->thread_root_fiber);
    Span running = {thread->address + running_offset(at), WORD};
    while (address != root && copy->fiber_count < MAX_FIBERS) {
        if (!read_bytes(core, process, address + process->fiber_resumer, WORD, &address)) {
            return false;
        }
        u64 context = address + process->fiber_context;
        for (size_t index = 0; index < copy->fiber_count; index++) {
            address = copy->fibers[index].context == context ? 0 : address;
        }
        if (!address) {
            break;
        }
        size_t start = copy->bytes.size;
        if (!copy_fiber(core, process, copy, context, &running, 1)) {
            return false;
        }
        *is_same_instant &= word_at(copy->bytes.data, copy->bytes.size, start) ==
                            thread_word(process, copy, running_offset(at));
    }
    return true;
}

static bool copy_chain(Core *core, Process *process, const Thread *thread, Copy *copy) {
    u64 address = context_word(process, copy, copy->fibers, process->at.context_fiber);
    u64 root = thread_word(process, copy, process->at.thread_root_fiber);
    if (!root || !address || address == root) {
        return true;
    }
    if (!process->fiber_resumer) {
        u64 offsets =
            ask(core, process, (Question){.method = "fiber_offsets", 2, {address, copy->fibers->context}});
        process->fiber_context = offsets >> 32;
        process->fiber_resumer = offsets & UINT32_MAX;
        if (!process->fiber_resumer) {
            return true;
        }
    }
    const u64 *known = recall(core, process, KNOWN_DOUBTS, address);
    u64 doubts = known ? *known : 0;
    size_t size = copy->bytes.size;
    for (int attempt = 0; attempt < CHAIN_ATTEMPTS; attempt++) {
        bool is_same_instant = true;
        copy->bytes.size = size;
        copy->fiber_count = 1;
        if (!copy_resumers(core, process, thread, copy, address, &is_same_instant)) {
            return false;
        }
        if (copy->fiber_count > 1 && is_same_instant) {
            *remember(core, process, KNOWN_DOUBTS, address, FOREVER) = DOUBTS;
            return true;
        }
        if (copy->fiber_count == 1 && !doubts) {
            return true; // it was transferred to
        }
    }
    *remember(core, process, KNOWN_DOUBTS, address, FOREVER) = copy->fiber_count > 1 ? DOUBTS : doubts - 1;
    return fail(core, "fibers that switch faster than they are read");
}

// The bytes that its tags were last read from, as they are at this instant. False if they differ from
// `last_hash`, since they may then have changed after the stack was copied.
static bool copy_tags(Core *core, Process *process, const Thread *thread, Copy *copy, u64 *last_hash) {
    const Fingerprint *tags = &thread->tags;
    copy->tags.size = 0;
    void *room = tags->count && tags->count <= FEW_SPANS ? buffer_extend(&copy->tags, tags->size) : NULL;
    copy->has_tags = room && read_spans(core, process, tags->spans, tags->count, room);
    u64 before = *last_hash;
    *last_hash = copy->has_tags ? hash_spans(tags, room) : before;
    return *last_hash == before;
}

bool copy_thread(Core *core, Process *process, Thread *thread, Copy *copy) {
    const Offsets *at = &process->at;
    bool has_flag = at->gvl_acquired != ABSENT;
    u64 gc_size = at->gc_flags ? sizeof(GcState) : 0;
    Span extra[MAX_EXTRA_SPANS] = {
        {thread->address, at->thread_size},
        {thread->home + at->gvl_owner, WORD},
        {thread->home + at->gvl_acquired, has_flag ? WORD : 0},
        {at->gc_flags, gc_size ? WORD : 0},
        {at->gc_counters, gc_size ? gc_size - 2 * WORD : 0},
        {at->gc_runs, gc_size ? WORD : 0},
    };
    u64 tags_hash = thread->tags.hash;
    for (int attempt = 0; attempt < THREAD_ATTEMPTS; attempt++) {
        if (at->thread_context == ABSENT) {
            thread->context = thread->address;
        } else if (!thread->context &&
                   !read_bytes(core, process, thread->address + at->thread_context, WORD, &thread->context)) {
            return false;
        }
        copy->bytes.size = copy->fiber_count = 0;
        if (!copy_fiber(core, process, copy, thread->context, extra, MAX_EXTRA_SPANS)) {
            thread->context = 0;
            continue;
        }
        const uint8_t *data = copy->bytes.data;
        size_t size = copy->fibers[0].context_at;
        memcpy(copy->thread, data, at->thread_size);
        u64 context = thread_word(process, copy, at->thread_context);
        if (context && context != thread->context) {
            thread->context = context;
            fail(core, "a thread without a stack that holds still");
            continue;
        }
        copy->holds_gvl = word_at(data, size, at->thread_size) == thread->address &&
                          (!has_flag || word_at(data, size, at->thread_size + WORD));
        copy->gc = (GcState){0};
        memcpy(&copy->gc, data + size - gc_size, gc_size);
        // Tags that change at every read have no truer value to wait for.
        if (copy_tags(core, process, thread, copy, &tags_hash) || attempt + 1 == THREAD_ATTEMPTS) {
            return copy_chain(core, process, thread, copy);
        }
    }
    return false;
}

// Fibers of which each has resumed the next. Core.copy then begins with the flags of the last.
bool copy_parked(Core *core, Process *process, const u64 *contexts, size_t count, Span flags) {
    const Offsets *at = &process->at;
    Copy *copy = core->copy;
    u64 gc_size = at->gc_flags ? sizeof(GcState) : 0;
    Span extra[] = {
        flags,
        {at->gc_flags, gc_size ? WORD : 0},
        {at->gc_counters, gc_size ? gc_size - 2 * WORD : 0},
        {at->gc_runs, gc_size ? WORD : 0},
    };
    copy->bytes.size = copy->fiber_count = 0;
    copy->holds_gvl = copy->has_tags = false;
    copy->gc = (GcState){0};
    for (size_t left = count; left--;) {
        if (!copy_fiber(core, process, copy, contexts[left], extra, left + 1 == count ? 4 : 0)) {
            return false;
        }
    }
    memcpy(&copy->gc, copy->bytes.data + WORD, gc_size);
    return true;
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
