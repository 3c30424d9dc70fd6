// Buffers and a cache, each of a fixed size, and the hash that a target can't predict.
#include "core.h"

#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#define WAYS 4 // places at which one key may be
#define HASH_LANES 4
#define HASH_STRIDE ((size_t)HASH_LANES * WORD)

u64 hash_secret;

// Little of a buffer is ever used. malloc would keep the used pages of each that is freed, and put the next
// one elsewhere, so that a recorder grew with every process that came and went.
static void *reserve(size_t size) {
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) {
        return NULL;
    }
    madvise(data, size, MADV_NOHUGEPAGE);
    return data;
}

void *buffer_extend(Buffer *buffer, size_t size) {
    buffer->data = buffer->data ? buffer->data : reserve(buffer->capacity);
    if (!buffer->data || size > buffer->capacity - buffer->size) {
        return NULL;
    }
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

bool buffer_append(Buffer *buffer, const void *data, size_t size) {
    void *room = buffer_extend(buffer, size);
    if (room && size) {
        memcpy(room, data, size);
    }
    return room != NULL;
}

bool add_part(Buffer *buffer, const void *data, u64 size) {
    return WORD + size <= buffer->capacity - buffer->size && buffer_append(buffer, &size, WORD) &&
           buffer_append(buffer, data, size);
}

void buffer_free(Buffer *buffer) {
    if (buffer->data) {
        munmap(buffer->data, buffer->capacity);
    }
    *buffer = (Buffer){.capacity = buffer->capacity};
}

// `capacity` is a power of two. If there is no memory, the cache stays as it was.
bool cache_reset(Cache *cache, size_t capacity) {
    if (cache->keys &&
        capacity == cache->capacity) { // malloc would keep the old tables resident beside the new
        memset(cache->keys, 0, capacity * WORD);
        return true;
    }
    Cache empty = {calloc(capacity, WORD), calloc(capacity, sizeof(Entry)), capacity};
    bool is_allocated = empty.keys && empty.entries;
    cache_free(is_allocated ? cache : &empty);
    *cache = is_allocated ? empty : *cache;
    return is_allocated;
}

void cache_free(Cache *cache) {
    free(cache->keys);
    free(cache->entries);
}

static size_t first_way(const Cache *cache, u64 key) {
    return key & (cache->capacity - WAYS);
}

void cache_prefetch(const Cache *cache, u64 key) {
    __builtin_prefetch(&cache->keys[first_way(cache, key)]);
    __builtin_prefetch(&cache->entries[first_way(cache, key)]);
}

// A key is a hash, so two things have the same one by a chance of one in 2^64.
Entry *cache_find(const Cache *cache, u64 key, u64 tick) {
    for (size_t way = first_way(cache, key), end = way + WAYS; way < end; way++) {
        if (cache->keys[way] == key) {
            cache->entries[way].used = (uint32_t)tick;
            return &cache->entries[way];
        }
    }
    return NULL;
}

// Takes the place of the entry that has been unused for longest.
Entry *cache_add(const Cache *cache, u64 key, u64 tick) {
    size_t victim = first_way(cache, key);
    for (size_t way = victim, end = way + WAYS; way < end; way++) {
        if (cache->keys[way] == key || !cache->keys[way]) {
            victim = way;
            break;
        }
        victim = cache->entries[way].used < cache->entries[victim].used ? way : victim;
    }
    cache->keys[victim] = key;
    cache->entries[victim] = (Entry){.used = (uint32_t)tick};
    return &cache->entries[victim];
}

// The kernel gives every program some random bytes.
void seed_hashes(void) {
    const uint8_t *random = (const uint8_t *)getauxval(AT_RANDOM); // NOLINT(performance-no-int-to-ptr)
    hash_secret = (word_at(random, 2 * WORD, 0) ^ word_at(random, 2 * WORD, WORD)) | 1;
}

// In lanes, so that one multiplication need not wait for the last.
u64 hash_bytes(u64 hash, const void *data, size_t size) {
    const uint8_t *bytes = data;
    u64 lanes[HASH_LANES] = {0};
    size_t at = 0;
    for (; size - at >= HASH_STRIDE; at += HASH_STRIDE) {
        for (size_t lane = 0; lane < HASH_LANES; lane++) {
            lanes[lane] = hash_word(lanes[lane], word_at(bytes + at, HASH_STRIDE, lane * WORD));
        }
    }
    for (size_t lane = 0; at && lane < HASH_LANES; lane++) {
        hash = hash_word(hash, lanes[lane]);
    }
    for (; at < size; at += WORD) {
        u64 word = 0;
        memcpy(&word, bytes + at, MIN(size - at, WORD));
        hash = hash_word(hash, word);
    }
    return hash_word(hash, size);
}
