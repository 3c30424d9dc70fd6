// Reading a target's memory, and keeping a fingerprint of what was read.
#include "core.h"

#define SPAN_COST 4096 // in bytes that could be copied instead

static size_t total_size(const Span *spans, size_t count) {
    size_t size = 0;
    for (size_t index = 0; index < count; index++) {
        size += spans[index].size;
    }
    return size;
}

// How many bytes could be read, in order. The caller has bounded the sizes, and has room for them.
size_t read_prefix(Core *core, Process *process, const Span *spans, size_t count, void *into) {
    size_t done = 0;
    for (size_t first = 0; first < count && !process->is_gone; first += MAX_SPANS) {
        size_t part = MIN(count - first, MAX_SPANS);
        size_t size = total_size(spans + first, part);
        uint8_t *place = (uint8_t *)into + done;
        i64 copied = 0;
        if (process->reads_by_callback) {
            limit_hold(core, UINT64_MAX); // Python never runs at our raised priority
            copied = core->read(core, process, spans + first, part, place, size);
        } else {
            limit_hold(core, size + part * SPAN_COST);
            copied = read_live(process->pid, spans + first, part, &(struct iovec){place, size}, 1);
        }
        process->is_gone = copied < 0;
        done += (size_t)MAX(copied, 0);
        if ((size_t)copied != size) {
            break;
        }
    }
    return done;
}

// Widens `joined` to take in `span`, if that is near enough.
static bool join(Span *joined, Span span) {
    u64 start = MIN(span.address, joined->address);
    u64 size = MAX(span.address - start + span.size, joined->address - start + joined->size);
    bool is_near =
        span.address - start < JOINED_BYTES && joined->address - start < JOINED_BYTES && size <= JOINED_BYTES;
    *joined = is_near ? (Span){start, size} : *joined;
    return is_near;
}

// The kernel takes longer to find the page of a span than to copy much of it, so small neighbours are read as
// one, through Core.joined. The others go straight to their places.
static bool read_joined(Core *core, Process *process, const Span *spans, size_t count, uint8_t *into) {
    Span joined[FEW_SPANS];
    struct iovec places[FEW_SPANS];
    size_t groups[FEW_SPANS];
    bool is_shared[FEW_SPANS] = {0};
    size_t group_count = 0;
    for (size_t index = 0, at = 0; index < count; at += spans[index++].size) {
        size_t group = 0;
        while (spans[index].size && group < group_count && !join(&joined[group], spans[index])) {
            group++;
        }
        groups[index] = group;
        if (spans[index].size && group < group_count) {
            is_shared[group] = true;
        } else if (spans[index].size) {
            joined[group_count] = spans[index];
            places[group_count++].iov_base = into + at;
        }
    }
    for (size_t group = 0, at = 0; group < group_count; group++) {
        places[group].iov_len = joined[group].size;
        if (is_shared[group]) {
            places[group].iov_base = core->joined + at;
            at += joined[group].size;
        }
    }
    size_t size = total_size(joined, group_count);
    limit_hold(core, size + group_count * SPAN_COST);
    i64 copied = process->is_gone ? -1 : read_live(process->pid, joined, group_count, places, group_count);
    process->is_gone = copied < 0;
    for (size_t index = 0; index < count && (size_t)copied == size; into += spans[index++].size) {
        size_t group = groups[index];
        if (spans[index].size && is_shared[group]) {
            memcpy(into, (uint8_t *)places[group].iov_base + (spans[index].address - joined[group].address),
                   spans[index].size);
        }
    }
    return (size_t)copied == size;
}

void add_span(Fingerprint *fingerprint, Span span, const void *data) {
    if (span.size && fingerprint->count++ < FEW_SPANS) {
        fingerprint->spans[fingerprint->count - 1] = span;
        fingerprint->size += span.size;
        fingerprint->hash = hash_bytes(fingerprint->hash, data, span.size);
    }
}

// What Fingerprint.hash would be, if its spans had read as `data`.
u64 hash_spans(const Fingerprint *fingerprint, const uint8_t *data) {
    u64 hash = 0;
    for (size_t index = 0; index < fingerprint->count; data += fingerprint->spans[index++].size) {
        hash = hash_bytes(hash, data, fingerprint->spans[index].size);
    }
    return hash;
}

bool read_spans(Core *core, Process *process, const Span *spans, size_t count, void *into) {
    bool is_read = count > 1 && count <= FEW_SPANS && !process->reads_by_callback
                       ? read_joined(core, process, spans, count, into)
                       : read_prefix(core, process, spans, count, into) == total_size(spans, count);
    for (size_t index = 0, at = 0; is_read && core->trace && index < count; at += spans[index++].size) {
        add_span(core->trace, spans[index], (uint8_t *)into + at);
    }
    return is_read || fail(core, "unmapped memory");
}

bool read_bytes(Core *core, Process *process, u64 address, u64 size, void *into) {
    return read_spans(core, process, &(Span){address, size}, 1, into);
}

// Each loop has its bound, but their product is hours. So a loop that need not read calls this now and then.
// It ends a hold that has lasted long enough, and is false once a process has had its share of a tick.
bool has_time(Core *core) {
    limit_hold(core, 0);
    return now_ns() < core->give_up_ns || fail(core, "a tick that takes too long");
}
