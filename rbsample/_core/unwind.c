// From a copy of a thread to its control frames, interned as a node: (parent, code, pc).
// Twin: rbsample/ruby/stack/unwinder.py and rbsample/ruby/stack/call_sites.py.
#include "core.h"

#define FLEETING_FRAMES 6
#define FRAMES_AHEAD 4
#define TRUSTING_ATTEMPTS 3
#define MAX_SCOPES 200
#define MAX_NODES 4000000
#define ENVS_PER_READ 64
#define CHECKED_CALLS 8 // a read takes too little time for more frames than this to be replaced
#define OPERAND_WORDS 3 // the call's data is among the last operands of a calling instruction
#define NO_CALL UINT64_MAX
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
                            : recall(core, process, MEMO_ENV, ep, process->memo_epoch);
    if (words) {
        memcpy(env, words, sizeof(Env));
    }
    return words != NULL;
}

// An environment that a closure has moved to the heap stays put until the GC runs.
static void keep_env(Core *core, const Process *process, const Fiber *fiber, u64 ep, const Env *env) {
    if (ep < fiber->base || ep >= fiber->end) {
        memcpy(remember(core, process, MEMO_ENV, ep, process->memo_epoch), env, sizeof(Env));
    }
}

static u64 frame_word(const Core *core, const Offsets *at, const Fiber *fiber, u64 index, u64 offset) {
    return word_at(core->copy->bytes.data + fiber->frames_at + index * at->frame_size, at->frame_size,
                   offset);
}

// Fills Core.envs, innermost first, since those are the soonest to change.
static bool gather_envs(Core *core, Process *process, const Fiber *fiber) {
    core->envs.size = 0;
    Env *envs = buffer_extend(&core->envs, fiber->depth * sizeof(Env));
    if (!allocated(core, envs)) {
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

// Most nodes are made just after their parents, and lie next to them. Only the others are in Core.branches.
static bool intern(Core *core, i64 parent, const ControlFrame *frame, i64 *node) {
    Node wanted = {parent, frame->code, frame->pc};
    i64 count = (i64)COUNT(core->nodes, Node);
    u64 key = (u64)parent << 32 | (u64)frame->code;
    Map *branches = &core->branches;
    *node = parent + 1;
    if (parent < count) {
        if (memcmp(ITEMS(core->nodes, Node) + parent, &wanted, sizeof wanted) != 0) {
            *node = (i64)map_get(branches, key, (u64)frame->pc);
        }
        if (*node) {
            return true;
        }
    }
    if (count >= MAX_NODES) {
        return fail(core, "more stacks than the cache can hold");
    }
    limit_buffer_growth(core, &core->nodes, sizeof wanted);
    limit_map_growth(core, branches);
    *node = count + 1;
    return allocated(core, buffer_append(&core->nodes, &wanted, sizeof wanted) &&
                               (parent == count || map_set(branches, key, (u64)frame->pc, (u64)*node)));
}

// Adds a frame to Process.unwound. Real stacks change at the top, so the outer frames are usually there
// already.
static bool push(Core *core, Process *process, UnwoundFrame next) {
    size_t depth = COUNT(process->unwound, UnwoundFrame);
    UnwoundFrame *place = buffer_extend(&process->unwound, sizeof next);
    if (!allocated(core, place)) {
        return false;
    }
    bool is_marker = !next.iseq && !next.word;
    if (depth < process->reusable && place->iseq == next.iseq && place->word == next.word &&
        place->pc == next.pc && (!is_marker || place->frame.code == next.frame.code)) {
        next.frame.code = place->frame.code;
        next.frame.pc = place->frame.pc;
        place->frame = next.frame;
        return true;
    }
    process->reusable = depth;
    if (!is_marker) {
        if (!find_code(core, process, next.iseq, next.word, &next.frame.code)) {
            return false;
        }
        const Code *code = code_of(core, next.frame.code);
        u64 offset = next.pc - code->identity.start;
        bool is_inside = code->identity.words && offset <= code->identity.words * WORD && offset % WORD == 0;
        next.frame.pc = !next.iseq ? 0 : is_inside ? (i64)(offset / WORD) : -1;
        next.is_watched = code->is_watched;
    }
    if (!intern(core, depth ? place[-1].node : NODE_EMPTY, &next.frame, &next.node)) {
        return false;
    }
    *place = next;
    process->reusable = depth + 1;
    return true;
}

static bool push_marker(Core *core, Process *process, i64 code) {
    return push(core, process, (UnwoundFrame){.frame.code = code});
}

// ZJIT leaves a frame's pc and iseq stale, and keeps a pointer to the true ones on the machine stack
// (zjit.h).
static bool read_jit_frame(Core *core, Process *process, const Fiber *fiber, u64 jit_return,
                           UnwoundFrame *frame) {
    const Offsets *at = &process->at;
    if (jit_return == ZJIT_C_FRAME) {
        frame->pc = frame->iseq = 0;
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
    frame->pc = words[0];
    frame->iseq = words[1];
    return true;
}

// `index` counts from the innermost frame.
static bool unwind_frame(Core *core, Process *process, const Fiber *fiber, u64 index, bool repairs) {
    const Offsets *at = &process->at;
    Env env = arranged(at, ITEMS(core->envs, Env)[index]);
    UnwoundFrame next = {
        .frame = {.ep = frame_word(core, at, fiber, index, at->frame_ep),
                  .self = frame_word(core, at, fiber, index, at->frame_self),
                  .flags = at->frame_flags == ABSENT ? env.flags
                                                     : frame_word(core, at, fiber, index, at->frame_flags),
                  .cfp = fiber->top + (index + (index < MAX_DEPTH / 2 ? 0 : fiber->cut)) * at->frame_size,
                  .ec = fiber->context},
        .iseq = frame_word(core, at, fiber, index, at->frame_iseq),
        .word = env.method,
        .pc = frame_word(core, at, fiber, index, at->frame_pc),
    };
    if (!read_jit_frame(core, process, fiber, frame_word(core, at, fiber, index, at->frame_jit_return),
                        &next)) {
        return false;
    }
    u64 magic = next.frame.flags & at->magic_mask;
    const u64 *sole = repairs && index < FLEETING_FRAMES
                          ? recall(core, process, MEMO_SOLE, next.iseq, process->major_epoch)
                          : NULL;
    if (sole && *sole && *sole != next.word) {
        next.word = *sole;
        next.frame.flags = at->magic_method;
    } else if (!(next.frame.flags & 1) || (magic == at->magic_cfunc && (next.iseq || !next.word))) {
        return fail(core, "a frame without its environment");
    } else if (magic == at->magic_cfunc) {
        next.pc = 0;
    } else if (index + 1 == fiber->depth || !next.iseq || magic == at->magic_ifunc ||
               (!next.pc && (index || magic != at->magic_method))) {
        return true; // hidden as Ruby hides it, but a JIT may not have stored the pc of a method just begun
    } else if (!method_word(core, process, fiber, env, &next.word)) {
        return false;
    }
    if (!push(core, process, next)) {
        return false;
    }
    UnwoundFrame *pushed = ITEMS(process->unwound, UnwoundFrame) + COUNT(process->unwound, UnwoundFrame) - 1;
    if (pushed->is_watched) { // an environment on the heap needs none: each call's has its own address
        u64 offset = next.frame.ep - code_of(core, pushed->frame.code)->first_local - fiber->base;
        pushed->frame.first_local =
            word_at(core->copy->bytes.data + fiber->values_at, fiber->values_size, offset);
    }
    return pushed->frame.pc >= 0 || !index || fail(core, "a caller whose pc is not in its code");
}

static bool unwind_trusting(Core *core, Process *process, bool repairs) {
    process->unwound.size = 0;
    for (size_t left = core->copy->fiber_count; left--;) {
        const Fiber *fiber = &core->copy->fibers[left];
        if (!gather_envs(core, process, fiber) ||
            (process->unwound.size && !push_marker(core, process, CODE_FIBER))) {
            return false;
        }
        for (u64 index = fiber->depth; index--;) {
            if (index >= FRAMES_AHEAD) { // the target has pushed our tables out of the CPU's caches
                u64 ahead = index - FRAMES_AHEAD;
                map_prefetch(&process->codes,
                             frame_word(core, &process->at, fiber, ahead, process->at.frame_iseq),
                             ITEMS(core->envs, Env)[ahead].method);
            }
            if (index % 256 == 255 || (left && !index)) {
                limit_hold(core, 0);
                if (!is_within_limits(core)) {
                    return false;
                }
            }
            if (fiber->cut && index + 1 == MAX_DEPTH / 2 && !push_marker(core, process, CODE_CUT)) {
                return false;
            }
            if (!unwind_frame(core, process, fiber, index, repairs)) {
                return false;
            }
        }
    }
    return true;
}

// Each piece of code is taken on trust at most once, so a second try has less to doubt.
static bool unwind_fibers(Core *core, Process *process, bool repairs) {
    for (int attempt = 0; attempt < TRUSTING_ATTEMPTS; attempt++) {
        bool is_sound = unwind_trusting(core, process, repairs);
        if (recheck_deferred(core, process)) {
            return is_sound;
        }
        process->reusable = 0;
    }
    return fail(core, "code that has been replaced");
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

// On a busy machine, what was looked up in the target may have been read much later than the copy. Then the
// code that has been added since there were `known` pieces is not to be trusted either.
static bool were_look_ups_in_time(Core *core, Process *process, size_t known) {
    GcState now;
    bool is_read = read_gc(core, process, &now);
    if (is_read && !may_have_reused(process, &core->copy->gc, &now)) {
        return true;
    }
    if (is_read) {
        note_gc(core, process, &now);
    }
    for (; known < COUNT(core->codes, Code); known++) {
        ITEMS(core->codes, Code)[known].is_void = true;
    }
    process->reusable = 0;
    return fail(core, "code that may have been collected since it was on the stack");
}

// Unwinds Core.copy into Process.unwound. False if it makes no sense.
bool unwind(Core *core, Process *process, bool is_exact, i64 *node) {
    note_gc(core, process, &core->copy->gc);
    if (process->reusable_epoch != process->epoch) {
        process->reusable = 0;
        process->reusable_epoch = process->epoch;
    }
    size_t known = COUNT(core->codes, Code);
    i64 rechecks = core->counters.cache_rechecks;
    bool is_sound = unwind_fibers(core, process, false) || unwind_repairing(core, process, is_exact);
    bool may_be_late = known < COUNT(core->codes, Code) ||
                       (rechecks != core->counters.cache_rechecks && !core->affinity.is_raised);
    if ((may_be_late && !were_look_ups_in_time(core, process, known)) || !is_sound) {
        process->memo_epoch++;
        return false;
    }
    size_t depth = COUNT(process->unwound, UnwoundFrame);
    *node = depth ? ITEMS(process->unwound, UnwoundFrame)[depth - 1].node : NODE_EMPTY;
    return true;
}

// The ID of the method that is called just before the frame's pc: 0 for super and yield, or else NO_CALL.
static bool called_at(Core *core, Process *process, const ControlFrame *frame, u64 *id) {
    const Offsets *at = &process->at;
    const Identity *code = &code_of(core, frame->code)->identity;
    u64 key = (u64)frame->code << 32 | (u64)frame->pc;
    const u64 *known = recall(core, process, MEMO_CALL, key, 0);
    if (known) {
        *id = *known;
        return true;
    }
    u64 operands[OPERAND_WORDS];
    u64 count = MIN((u64)frame->pc, OPERAND_WORDS);
    if (!read_bytes(core, process, code->start + ((u64)frame->pc - count) * WORD, count * WORD, operands)) {
        return false;
    }
    while (count && operands[count - 1] - code->calls >= code->calls_size) {
        count--;
    }
    bool has_callinfo = at->call_method_id == ABSENT;
    *id = NO_CALL;
    if (count &&
        !read_bytes(core, process, operands[count - 1] + (has_callinfo ? 0 : at->call_method_id), WORD, id)) {
        return false;
    }
    if (count && has_callinfo) {
        if (*id & 1) {
            *id >>= at->callinfo_embedded_shift % 64;
        } else if (!read_bytes(core, process, *id + at->callinfo_method_id, WORD, id)) {
            return false;
        }
    }
    *remember(core, process, MEMO_CALL, key, 0) = *id;
    return true;
}

static u64 call_kind(Core *core, Process *process, u64 id) {
    const u64 *known = recall(core, process, MEMO_CALL_KIND, id, 0);
    u64 kind = known ? *known : (u64)ask(core, process, ASK_CALL_KIND, id, 0, 0);
    *remember(core, process, MEMO_CALL_KIND, id, 0) = kind;
    return kind;
}

// Whether a frame is what the one before it calls. If that one is at no call, the VM may have made it.
static bool is_called(Core *core, Process *process, const UnwoundFrame *frame, bool trusts_vm) {
    const ControlFrame *caller = &frame[-1].frame;
    const ControlFrame *callee = &frame->frame;
    if (!frame[-1].iseq || caller->pc < 0 || callee->code < FIRST_CODE ||
        caller->cfp != callee->cfp + process->at.frame_size) {
        return true;
    }
    const Identity *code = &code_of(core, callee->code)->identity;
    if (!code->method || (code->iseq && (callee->flags & process->at.flag_finish || !code->is_method))) {
        return true; // called from C, or a block
    }
    u64 id = 0;
    if (!called_at(core, process, caller, &id)) {
        return false;
    }
    bool agrees = id == NO_CALL
                      ? trusts_vm
                      : !id || id == code->called_id || call_kind(core, process, id) == CALL_FORWARDS ||
                            call_kind(core, process, code->called_id) == CALL_METHOD_MISSING;
    return agrees || fail(core, "a callee that its caller does not call");
}

// False for most torn stacks, and for the few true ones in which the VM itself made a call.
bool call_sites_agree(Core *core, Process *process) {
    size_t depth = COUNT(process->unwound, UnwoundFrame);
    for (size_t index = depth > CHECKED_CALLS ? depth - CHECKED_CALLS + 1 : 1; index < depth; index++) {
        if (!is_called(core, process, ITEMS(process->unwound, UnwoundFrame) + index, false)) {
            return false;
        }
    }
    return true;
}

// A thread that was stopped within vm_push_frame can have an earlier call's frame on top of its stack.
i64 without_unfilled_frame(Core *core, Process *process, i64 node) {
    const UnwoundFrame *frames = ITEMS(process->unwound, UnwoundFrame);
    size_t depth = COUNT(process->unwound, UnwoundFrame);
    if (!process->at.pushes_before_filling || depth < 2 ||
        is_called(core, process, &frames[depth - 1], true)) {
        return node;
    }
    core->counters.unfilled_frames++;
    process->unwound.size -= sizeof *frames;
    return frames[depth - 2].node;
}
