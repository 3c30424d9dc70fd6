// Growing buffers, hash maps and a fixed cache. In Python these are lists and dicts.
#include "core.h"

#include <stdlib.h>

#define MAX_BUFFER ((size_t)1 << 29)
#define MAX_SLOTS ((size_t)1 << 24)
#define FIRST_CAPACITY 64
#define HASH_LANES 4
#define HASH_STRIDE ((size_t)HASH_LANES * WORD)

void *buffer_extend(Buffer *buffer, size_t size) {
    if (size > MAX_BUFFER - buffer->size) {
        return NULL;
    }
    size_t needed = buffer->size + size;
    if (needed > buffer->capacity || !buffer->data) {
        size_t capacity = MAX(needed, MAX(buffer->capacity * 2, WORD));
        uint8_t *data = realloc(buffer->data, capacity);
        if (!data) {
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    buffer->size = needed;
    return buffer->data + needed - size;
}

bool buffer_append(Buffer *buffer, const void *data, size_t size) {
    void *room = buffer_extend(buffer, size);
    if (room && size) {
        memcpy(room, data, size);
    }
    return room != NULL;
}

void buffer_free(Buffer *buffer) {
    free(buffer->data);
    *buffer = (Buffer){0};
}

static size_t first_index(u64 a, u64 b) {
    return hash_word(hash_word(0, a), b);
}

// The map is at most half full, so the search ends.
static Slot *slot_of(const Map *map, u64 a, u64 b) {
    size_t mask = map->capacity - 1;
    for (size_t index = first_index(a, b);; index++) {
        Slot *slot = &map->slots[index & mask];
        if (!slot->value || (slot->a == a && slot->b == b)) {
            return slot;
        }
    }
}

// Keeps the entries whose values are above `floor`.
static bool rebuild(Map *map, size_t capacity, u64 floor) {
    Map kept = {.capacity = MAX(capacity, FIRST_CAPACITY)};
    kept.slots = kept.capacity <= MAX_SLOTS ? calloc(kept.capacity, sizeof(Slot)) : NULL;
    if (!kept.slots) {
        return false;
    }
    for (size_t index = 0; index < map->capacity; index++) {
        const Slot *slot = &map->slots[index];
        if (slot->value > floor) {
            *slot_of(&kept, slot->a, slot->b) = *slot;
            kept.count++;
        }
    }
    free(map->slots);
    *map = kept;
    return true;
}

bool map_keep_above(Map *map, u64 floor) {
    return rebuild(map, map->capacity, floor);
}

u64 map_get(const Map *map, u64 a, u64 b) {
    return map->count ? slot_of(map, a, b)->value : 0;
}

void map_prefetch(const Map *map, u64 a, u64 b) {
    if (map->count) {
        __builtin_prefetch(&map->slots[first_index(a, b) & (map->capacity - 1)]);
    }
}

bool is_map_full(const Map *map) {
    return 2 * (map->count + 1) > map->capacity;
}

bool map_set(Map *map, u64 a, u64 b, u64 value) {
    if (is_map_full(map) && !rebuild(map, map->capacity * 2, 0)) {
        return false;
    }
    Slot *slot = slot_of(map, a, b);
    map->count += !slot->value;
    *slot = (Slot){a, b, value};
    return true;
}

void map_free(Map *map) {
    free(map->slots);
    *map = (Map){0};
}

// In lanes, so that one multiplication need not wait for the last.
u64 hash_bytes(u64 hash, const uint8_t *data, size_t size) {
    u64 lanes[HASH_LANES] = {0};
    size_t at = 0;
    for (; size - at >= HASH_STRIDE; at += HASH_STRIDE) {
        for (size_t lane = 0; lane < HASH_LANES; lane++) {
            lanes[lane] = hash_word(lanes[lane], word_at(data + at, HASH_STRIDE, lane * WORD));
        }
    }
    for (size_t lane = 0; lane < HASH_LANES; lane++) {
        hash = hash_word(hash, lanes[lane]);
    }
    for (; size - at >= WORD; at += WORD) {
        hash = hash_word(hash, word_at(data, size, at));
    }
    for (; at < size; at++) {
        hash = hash_word(hash, data[at]);
    }
    return hash;
}

static u64 tag_of(const Process *process, int kind) {
    return ((u64)process->key << 8 | (u64)kind) + 1;
}

const u64 *recall(Core *core, const Process *process, int kind, u64 key, u64 epoch) {
    u64 tag = tag_of(process, kind);
    const Memo *memo = &core->memos[hash_word(hash_word(0, tag), key) % MEMO_SLOTS];
    return memo->tag == tag && memo->key == key && memo->epoch == epoch ? memo->values : NULL;
}

u64 *remember(Core *core, const Process *process, int kind, u64 key, u64 epoch) {
    u64 tag = tag_of(process, kind);
    Memo *memo = &core->memos[hash_word(hash_word(0, tag), key) % MEMO_SLOTS];
    *memo = (Memo){.tag = tag, .key = key, .epoch = epoch};
    return memo->values;
}
