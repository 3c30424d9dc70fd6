// Tells a torn stack from a true one, by whether each callee is what its caller's call site names.
#include "core.h"

#define CHECKED_CALLS 8 // a read takes too little time for more frames than this to be replaced
#define OPERAND_WORDS 3 // the call's data is among the last operands of a calling instruction
#define NO_CALL UINT64_MAX

// The ID of the method that is called just before the frame's pc: 0 for super and yield, or else NO_CALL.
static bool called_at(Core *core, Process *process, const Place *frame, u64 *id) {
    const Offsets *at = &process->at;
    const Code *code = code_of(core, frame->code);
    u64 key = (u64)frame->code << 32 | (u64)frame->pc;
    const u64 *known = recall(core, process, KNOWN_CALL, key);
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
    *remember(core, process, KNOWN_CALL, key, FOREVER) = *id;
    return true;
}

static u64 call_kind(Core *core, Process *process, u64 id) {
    const u64 *known = recall(core, process, KNOWN_CALL_KIND, id);
    u64 kind = known ? *known : ask(core, process, (Question){.method = "call_kind", 1, {id}});
    *remember(core, process, KNOWN_CALL_KIND, id, FOREVER) = kind;
    return kind;
}

// Whether a frame is what the one before it calls. If that one is at no call, the VM may have made it.
static bool is_called(Core *core, Process *process, const ControlFrame *frame, bool trusts_vm) {
    const Place *caller = &frame[-1].place;
    if (!caller->iseq || caller->pc < 0 || frame->place.code < FIRST_CODE ||
        frame[-1].cfp != frame->cfp + process->at.frame_size) {
        return true;
    }
    const Code *code = code_of(core, frame->place.code);
    if (!code->has_method ||
        (frame->place.iseq && (frame->flags & process->at.flag_finish || !code->is_method))) {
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
    size_t depth = COUNT(core->frames, ControlFrame);
    for (size_t index = depth > CHECKED_CALLS ? depth - CHECKED_CALLS + 1 : 1; index < depth; index++) {
        if (!is_called(core, process, ITEMS(core->frames, ControlFrame) + index, false)) {
            return false;
        }
    }
    return true;
}

// A thread that was stopped within vm_push_frame can have an earlier call's frame on top of its stack.
i64 without_unfilled_frame(Core *core, Process *process, i64 node) {
    const ControlFrame *frames = ITEMS(core->frames, ControlFrame);
    size_t depth = COUNT(core->frames, ControlFrame);
    if (!process->at.pushes_before_filling || depth < 2 ||
        is_called(core, process, &frames[depth - 1], true)) {
        return node;
    }
    core->counters.unfilled_frames++;
    core->frames.size -= sizeof *frames;
    return frames[depth - 2].place.node;
}
