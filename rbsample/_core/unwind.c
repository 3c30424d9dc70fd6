// From a copy of a thread to its control frames, interned as a node: (parent, code, pc).
#include "core.h"

#define FLEETING_FRAMES 6
#define MAX_SCOPES 200
#define ENVS_PER_READ 64
#define ZJIT_C_FRAME 1

// The last three words of an environment.
typedef struct {
    u64 method, outer, flags;
} Env;

static Span env_span(u64 ep) {
    return (Span){ep - 2 * WORD, sizeof(Env)};
}

// Before 2.4 the flags are in the frame, and an environment ends with the word that names the outer one.
static Env arranged(const Offsets *at, Env words) {
    return at->frame_flags == ABSENT ? words : (Env){words.outer, words.flags, words.flags};
}

static bool known_env(Core *core, const Process *process, const Fiber *fiber, u64 ep, Env *env) {
    u64 offset = env_span(ep).address - fiber->base;
    const void *words = offset < fiber->values_size && fiber->values_size - offset >= sizeof(Env)
                            ? (const void *)(core->copy->bytes.data + fiber->values_at + offset)
                            : recall(core, process, KNOWN_ENV, ep);
    if (words) {
        memcpy(env, words, sizeof(Env));
    }
    return words != NULL;
}

// An environment that a closure has moved to the heap stays put until the GC runs.
static void keep_env(Core *core, const Process *process, const Fiber *fiber, u64 ep, const Env *env) {
    if (ep < fiber->base || ep >= fiber->end) {
        memcpy(remember(core, process, KNOWN_ENV, ep, YOUNG), env, sizeof(Env));
    }
}

static u64 frame_word(const Core *core, const Offsets *at, const Fiber *fiber, u64 index, u64 offset) {
    return word_at(core->copy->bytes.data + fiber->frames_at + index * at->frame_size, at->frame_size,
                   offset);
}

// Fills Core.scratch, innermost first, since those are the soonest to change.
static bool gather_envs(Core *core, Process *process, const Fiber *fiber) {
    core->scratch.size = 0;
    Env *envs = buffer_extend(&core->scratch, fiber->depth * sizeof(Env));
    if (!fits(core, envs)) {
        return false;
    }
    for (u64 index = 0; index < fiber->depth;) {
        Span spans[ENVS_PER_READ];
        u64 places[ENVS_PER_READ];
        Env fetched[ENVS_PER_READ];
        size_t count = 0;
        for (; index < fiber->depth && count < ENVS_PER_READ; index++) {
            u64 ep = frame_word(core, &process->at, fiber, index, process->at.frame_ep);
            if (!known_env(core, process, fiber, ep, &envs[index])) {
                places[count] = index;
                spans[count++] = env_span(ep);
            }
        }
        if (count && !read_spans(core, process, spans, count, fetched)) {
            return false;
        }
        for (size_t each = 0; each < count; each++) {
            envs[places[each]] = fetched[each];
            keep_env(core, process, fiber, spans[each].address + 2 * WORD, &fetched[each]);
        }
    }
    return true;
}

// A block's method is that of the nearest environment around it that has one.
static bool method_word(Core *core, Process *process, const Fiber *fiber, Env env, u64 *word) {
    for (int scope = 0; scope < MAX_SCOPES; scope++) {
        u64 method = 0;
        *word = env.method;
        if (env.flags & process->at.flag_local) {
            return true;
        }
        if (env.method && !method_entry(core, process, env.method, &method)) {
            return false;
        }
        if (method) {
            return true;
        }
        u64 ep = env.outer & ~(u64)3;
        if (!known_env(core, process, fiber, ep, &env)) {
            if (!read_bytes(core, process, env_span(ep).address, sizeof env, &env)) {
                return false;
            }
            keep_env(core, process, fiber, ep, &env);
        }
        env = arranged(&process->at, env);
    }
    return fail(core, "environments without end");
}

// Most nodes are made just after their parents, and lie next to them. Only the others are in the cache.
static bool intern(Core *core, i64 parent, Place *place) {
    Node wanted = {parent, place->code, place->pc};
    i64 count = (i64)COUNT(core->nodes, Node);
    place->node = parent + 1;
    if (parent < count && memcmp(ITEMS(core->nodes, Node) + parent, &wanted, sizeof wanted) == 0) {
        return true;
    }
    u64 key = pair((u64)parent << 32 | (u64)place->code, (u64)place->pc);
    const u64 *known = parent < count ? recall(core, NULL, KNOWN_NODE, key) : NULL;
    place->node = known ? (i64)*known : count + 1;
    if (known || !buffer_append(&core->nodes, &wanted, sizeof wanted)) {
        return known || fail(core, "more stacks than the cache can hold");
    }
    if (parent < count) {
        *remember(core, NULL, KNOWN_NODE, key, FOREVER) = (u64)place->node;
    }
    return true;
}

static bool resolve(Core *core, Process *process, i64 parent, Place *place) {
    if (place->iseq || place->word) {
        if (!find_code(core, process, place->iseq, place->word, &place->code)) {
            return false;
        }
        const Code *code = code_of(core, place->code);
        u64 offset = place->address - code->start;
        bool is_inside = code->words && offset <= code->words * WORD && offset % WORD == 0;
        place->pc = !place->iseq ? 0 : is_inside ? (i64)(offset / WORD) : -1;
        place->watch = code->watch;
    }
    return intern(core, parent, place);
}

// Gives each of Core.frames its code and its node. Real stacks change at the top, so the outer frames are
// usually those of the last one.
static bool resolve_frames(Core *core, Process *process) {
    ControlFrame *frames = ITEMS(core->frames, ControlFrame);
    size_t depth = COUNT(core->frames, ControlFrame);
    const Place *last = ITEMS(process->places, Place);
    size_t most = process->places_epoch == process->epoch ? MIN(depth, COUNT(process->places, Place)) : 0;
    size_t same = 0;
    for (; same < most && memcmp(&last[same], &frames[same].place, offsetof(Place, code)) == 0; same++) {
        frames[same].place = last[same];
    }
    process->places.size = same * sizeof(Place);
    process->places_epoch = process->epoch;
    for (size_t index = same; index < depth; index++) { // the target has pushed it out of the CPU's caches
        const Place *place = &frames[index].place;
        cache_prefetch(&core->cache, key_of(process, KNOWN_CODE, pair(place->iseq, place->word)));
    }
    recheck_code(core, process, frames + same, depth - same);
    for (size_t index = same; index < depth; index++) {
        Place *place = &frames[index].place;
        if ((index % 256 == 255 && !has_time(core)) ||
            !resolve(core, process, index ? frames[index - 1].place.node : NODE_EMPTY, place)) {
            return false;
        }
        if (place->pc < 0 && frames[index].cfp != frames[index].fiber->top) {
            return fail(core, "a caller whose pc is not in its code");
        }
        buffer_append(&process->places, place, sizeof *place);
    }
    return true;
}

static bool push(Core *core, const ControlFrame *frame) {
    return fits(core, buffer_append(&core->frames, frame, sizeof *frame));
}

// It has its code in place of an address too, so that it differs from another marker.
static bool push_marker(Core *core, const Fiber *fiber, i64 code) {
    return push(core, &(ControlFrame){.place = {.address = (u64)code, .code = code}, .fiber = fiber});
}

// ZJIT leaves a frame's pc and iseq stale, and keeps a pointer to the true ones on the machine stack
// (zjit.h).
static bool read_jit_frame(Core *core, Process *process, const Fiber *fiber, u64 jit_return, Place *frame) {
    const Offsets *at = &process->at;
    if (jit_return == ZJIT_C_FRAME) {
        frame->address = frame->iseq = 0;
        return true;
    }
    if (!jit_return || context_word(process, core->copy, fiber, at->context_machine_stack) - jit_return >
                           context_word(process, core->copy, fiber, at->context_machine_stack_size)) {
        return true; // YJIT's is an address in its code
    }
    u64 address = 0;
    u64 words[2];
    if (!read_bytes(core, process, jit_return - WORD, WORD, &address) ||
        !read_spans(core, process,
                    (Span[]){{address + at->jit_frame_pc, WORD}, {address + at->jit_frame_iseq, WORD}}, 2,
                    words)) {
        return false;
    }
    frame->address = words[0];
    frame->iseq = words[1];
    return true;
}

// `index` counts from the innermost frame.
static bool unwind_frame(Core *core, Process *process, const Fiber *fiber, u64 index, bool repairs) {
    const Offsets *at = &process->at;
    Env env = arranged(at, ITEMS(core->scratch, Env)[index]);
    ControlFrame frame = {
        .place = {frame_word(core, at, fiber, index, at->frame_iseq), env.method,
                  frame_word(core, at, fiber, index, at->frame_pc)},
        .ep = frame_word(core, at, fiber, index, at->frame_ep),
        .self = frame_word(core, at, fiber, index, at->frame_self),
        .flags = at->frame_flags == ABSENT ? env.flags : frame_word(core, at, fiber, index, at->frame_flags),
        .cfp = fiber->top + (index + (index < MAX_DEPTH / 2 ? 0 : fiber->cut)) * at->frame_size,
        .fiber = fiber,
    };
    Place *place = &frame.place;
    if (!read_jit_frame(core, process, fiber, frame_word(core, at, fiber, index, at->frame_jit_return),
                        place)) {
        return false;
    }
    u64 magic = frame.flags & at->magic_mask;
    const u64 *sole =
        repairs && index < FLEETING_FRAMES ? recall(core, process, KNOWN_SOLE, place->iseq) : NULL;
    if (sole && *sole && *sole != place->word) {
        place->word = *sole;
        frame.flags = at->magic_method;
    } else if (!(frame.flags & 1) || (magic == at->magic_cfunc && (place->iseq || !place->word))) {
        return fail(core, "a frame without its environment");
    } else if (magic == at->magic_cfunc) {
        place->address = 0;
    } else if (index + 1 == fiber->depth || !place->iseq || magic == at->magic_ifunc ||
               (!place->address && (index || magic != at->magic_method))) {
        return true; // hidden as Ruby hides it, but a JIT may not have stored the pc of a method just begun
    } else if (!method_word(core, process, fiber, env, &place->word)) {
        return false;
    }
    return push(core, &frame);
}

static bool unwind_fibers(Core *core, Process *process, bool repairs) {
    core->frames.size = 0;
    for (size_t left = core->copy->fiber_count; left--;) {
        const Fiber *fiber = &core->copy->fibers[left];
        if (!gather_envs(core, process, fiber) ||
            (core->frames.size && !push_marker(core, fiber, CODE_FIBER))) {
            return false;
        }
        for (u64 index = fiber->depth; index--;) {
            bool is_at_cut = fiber->cut && index + 1 == MAX_DEPTH / 2;
            if (((index % 256 == 255 || (left && !index)) && !has_time(core)) ||
                (is_at_cut && !push_marker(core, fiber, CODE_CUT)) ||
                !unwind_frame(core, process, fiber, index, repairs)) {
                return false;
            }
        }
    }
    return resolve_frames(core, process);
}

// After a first try has failed. From another CPU, the values of the innermost frames may be read after these
// have returned. On its own, a thread may have been stopped in vm_push_frame, with no frame yet on top.
static bool unwind_repairing(Core *core, Process *process, bool is_exact) {
    Fiber *running = core->copy->fibers;
    if (is_exact) {
        if (!process->at.pushes_before_filling || !core->copy->holds_gvl || running->depth < 2 ||
            running->cut) {
            return false;
        }
        running->depth--;
        running->top += process->at.frame_size;
        running->frames_at += process->at.frame_size;
    }
    bool is_sound = unwind_fibers(core, process, !is_exact);
    core->counters.unfilled_frames += is_sound && is_exact;
    return is_sound;
}

// Unwinds Core.copy into Core.frames. False if it makes no sense.
bool unwind(Core *core, Process *process, bool is_exact, i64 *node) {
    note_gc(process, &core->copy->gc);
    u64 collections = process->collections;
    if (!unwind_fibers(core, process, false) &&
        (collections != process->collections || !unwind_repairing(core, process, is_exact))) {
        process->epoch++; // what was derived from this copy may be no better than it
        return false;
    }
    size_t depth = COUNT(core->frames, ControlFrame);
    *node = depth ? ITEMS(core->frames, ControlFrame)[depth - 1].place.node : NODE_EMPTY;
    return true;
}
