// A libFuzzer target for the compiled core, which ci/fuzz builds and runs.
//
// The target's memory is a copy of a real Ruby's pages, from images.py. An input picks one image and some
// settings, and then lists changes to make to it, each after so many reads. So memory also changes within
// a tick, as a running process's does. This file stands in for module.c and for the Python that calls it.
#include "core.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PAGE 4096
#define MAX_IMAGES 64
#define MAX_CHANGES 96
#define MAX_TICKS 8
#define LAST_TICKS 2   // after the last change
#define NEXT_TICK 0xE0 // a longer delay means between two ticks
#define LONGEST_TICK_NS 1000000000
#define DEEP_IMAGE 0xA5

typedef struct {
    u64 address;
    uint8_t data[PAGE];
} Page;

typedef struct {
    Offsets offsets;
    u64 fiber_answer, pool[38]; // the answer about a pool of 32 stacks
    Watch watch;
    Buffer pages, words; // `words` has the address of each word that is read while nothing is damaged
} Image;

enum { IS_MOVING = 1, READS_TAGS = 2, WATCHES = 4, FORGETS = 8, HAS_FORK = 16, HAS_ZJIT = 32 };
enum { ALL_IS_MAPPED = 64, CAPTURES = 128 };
enum { SET, FLIP, ADD, COPY, POINT, FILL, UNMAP, EXIT, OFFSET, STEP, WAKE, KINDS };

typedef struct {
    uint8_t kind, delay;
    uint16_t word, other, small;
    u64 value;
} Change;

static Image images[MAX_IMAGES];
static size_t image_count;

static struct {
    Image *image;
    int flags, reads;
    Change changes[MAX_CHANGES];
    size_t count, next;
    Buffer undo; // of Span: an address, and what it held
    u64 unmapped;
    bool has_exited, notes_words;
    Cache noted;
} run;

static int by_address(const void *address, const void *page) {
    u64 start = ((const Page *)page)->address;
    return *(const u64 *)address < start ? -1 : *(const u64 *)address - start >= PAGE;
}

static uint8_t *bytes_at(u64 address) {
    Page *pages = ITEMS(run.image->pages, Page);
    size_t count = COUNT(run.image->pages, Page);
    Page *page = bsearch(&address, pages, count, sizeof(Page), by_address);
    if (!page && run.flags & ALL_IS_MAPPED) { // so that huge lengths and stray pointers lead somewhere
        page = pages + address / PAGE % count;
    }
    return page ? page->data + address % PAGE : NULL;
}

static u64 address_of(uint16_t word) {
    return ITEMS(run.image->words, u64)[word % COUNT(run.image->words, u64)];
}

static u64 load(u64 address) {
    return word_at(bytes_at(address), WORD, 0);
}

static void store(u64 address, u64 value) {
    if (bytes_at(address)) {
        assert(buffer_append(&run.undo, &(Span){address, load(address)}, sizeof(Span)));
        memcpy(bytes_at(address), &value, WORD);
    }
}

static void change_memory(const Change *change) {
    u64 address = address_of(change->word);
    u64 other = address_of(change->other);
    switch (change->kind % KINDS) {
    case SET:
        return store(address, change->value);
    case FLIP:
        return store(address, load(address) ^ (u64)1 << change->small % 64);
    case ADD:
        return store(address, load(address) + (u64)(int16_t)change->small * WORD);
    case COPY:
        return store(address, load(other));
    case POINT:
        return store(address, other - change->small % 64 * WORD);
    case FILL: // with copies of the words before, as in a recursion
        for (u64 index = 0; index < change->small % 512; index++) {
            store(address + index * WORD, bytes_at(other + index * WORD) ? load(other + index * WORD) : 0);
        }
        return;
    case UNMAP:
        run.unmapped = address / PAGE;
        return;
    case EXIT:
        run.has_exited = change->small == 1;
        return;
    default:
        return;
    }
}

static i64 read_image(Core *core, Process *process, const Span *spans, size_t count, uint8_t *into,
                      size_t size) {
    (void)core, (void)process;
    const Change *next = &run.changes[run.next];
    for (; run.next < run.count && next->delay < NEXT_TICK && next->delay <= run.reads; run.next++) {
        change_memory(next++);
        run.reads = 0;
    }
    run.reads++;
    size_t done = 0;
    for (size_t index = 0; index < count && !run.has_exited; index++) {
        assert(spans[index].size <= size - done);
        for (u64 at = spans[index].address, left = spans[index].size; left;) {
            u64 part = MIN(left, PAGE - at % PAGE);
            if (!bytes_at(at) || at / PAGE == run.unmapped) {
                return (i64)done;
            }
            memcpy(into + done, bytes_at(at), part);
            for (u64 word = at / WORD * WORD; run.notes_words && word < at + part; word += WORD) {
                if ((load(word) || spans[index].size <= 512) && !cache_find(&run.noted, pair(word, 0), 0)) {
                    assert(cache_add(&run.noted, pair(word, 0), 0) &&
                           buffer_append(&run.image->words, &word, WORD));
                }
            }
            at += part, left -= part, done += part;
        }
    }
    return run.has_exited ? -1 : (i64)done;
}

// A watch comes from our own code, but its steps may meet anything.
static u64 answer_with_watch(Core *core) {
    Watch watch = run.image->watch;
    for (const Change *change = run.changes; change < run.changes + run.count; change++) {
        if (change->kind % KINDS == STEP) {
            Step *step = &watch.steps[change->word % MAX_STEPS];
            *step = (Step){change->small % (COPY_IS_SET + 1), change->other % MAX_STEPS, change->value % 512};
        }
    }
    assert(core->watches.size || buffer_append(&core->reply, &watch, sizeof watch));
    return 1;
}

// The spans that were read, and then their bytes.
static u64 answer_with_tags(Core *core, Process *process) {
    const Change *change = &run.changes[run.next % MAX_CHANGES];
    u64 reply[3 + 32] = {1, address_of(change->word), change->small % 256};
    if (read_bytes(core, process, reply[1], reply[2], reply + 3)) {
        assert(buffer_append(&core->reply, reply, 3 * WORD + reply[2]));
    }
    return 1;
}

// No thread of the kernel's has these ids in our own process, so the core never moves to another CPU.
static u64 answer(Core *core, Process *process, const Question *question) {
    const char *method = question->method;
    u64 first = question->numbers[0];
    u64 place[] = {first % 3 ? 2 * WORD : ABSENT, question->numbers[1] % 5 * WORD, first};
    if (strcmp(method, "step") == 0 || strcmp(method, "pairs") == 0) {
        assert(buffer_append(&core->reply, place, sizeof place));
    }
    if (strcmp(method, "fiber_stacks") == 0 || strcmp(method, "ready_fibers") == 0) {
        assert(buffer_append(&core->reply, run.image->pool + 1, sizeof run.image->pool - WORD));
        return run.image->pool[0];
    }
    return strcmp(method, "host_tid") == 0        ? (run.flags & CAPTURES ? INT32_MAX - first % 64 : 0)
           : strcmp(method, "fiber_offsets") == 0 ? run.image->fiber_answer
           : strcmp(method, "watch") == 0         ? answer_with_watch(core)
           : strcmp(method, "tags") == 0 && !run.notes_words ? answer_with_tags(core, process)
           : strcmp(method, "capture") == 0                  ? recopy(core, false)
           : strcmp(method, "is_alive") == 0                 ? 1
                                                             : first % 3;
}

static size_t count_parts(const Buffer *buffer, size_t start, size_t end) {
    size_t count = 0;
    assert(start <= end && end <= buffer->size);
    for (; start < end; count++) {
        start += WORD + word_at(buffer->data, end, start);
    }
    assert(start == end);
    return count;
}

// Python indexes its lists by these numbers.
static void take(Core *core, size_t *texts, size_t *codes) {
    *texts += count_parts(&core->new_texts, 0, core->new_texts.size);
    *codes += count_parts(&core->new_codes, 0, core->new_codes.size);
    assert(*texts == core->text_count && *codes == 3 * COUNT(core->codes, Code));
    for (size_t index = core->nodes_taken; index < COUNT(core->nodes, Node); index++) {
        const Node *node = ITEMS(core->nodes, Node) + index;
        assert(node->parent >= 0 && (u64)node->parent <= index);
        assert(node->code >= 0 && (u64)node->code < FIRST_CODE + *codes / 3);
        assert(node->pc >= -1 && node->pc <= UINT32_MAX);
    }
    for (size_t index = 0; index < COUNT(core->records, Record); index++) {
        const Record *it = ITEMS(core->records, Record) + index;
        assert(it->node >= NODE_GONE && it->node <= (i64)COUNT(core->nodes, Node));
        assert(it->status >= 0 && it->status < 4 << GC_MODE_SHIFT &&
               (u64)it->tick < COUNT(core->ticks, Slots));
#define CHECK(name) count_parts(&core->record_bytes, it->name.start, it->name.end);
        RECORD_PARTS(CHECK)
    }
    core->records.size = core->record_bytes.size = core->ticks.size = 0;
    core->new_texts.size = core->new_codes.size = 0;
    core->nodes_taken = COUNT(core->nodes, Node);
}

static void change_between_ticks(Core *core, const Change *change) {
    Process *process = process_of(core, 1);
    size_t count = COUNT(process->threads, Thread *);
    change_memory(change);
    if (count && change->kind % KINDS == WAKE) {
        wake(process, ITEMS(process->threads, Thread *)[change->other % count]);
    }
}

// A layout may be derived from the target's own DWARF, so its offsets are no more trusted than its memory.
static Offsets damaged_offsets(void) {
    Offsets at = run.image->offsets;
    if (run.flags & HAS_ZJIT) {
        at.frame_jit_return = at.frame_size - WORD;
        at.context_machine_stack = at.context_top_frame;
        at.context_machine_stack_size = at.context_stack;
        at.jit_frame_pc = 0;
        at.jit_frame_iseq = WORD;
    }
    for (const Change *change = run.changes; change < run.changes + run.count; change++) {
        if (change->kind % KINDS == OFFSET) {
            u64 value = change->other & 1 ? change->value : change->small % (2 * MAX_STRUCT);
            memcpy((uint8_t *)&at + change->word % (sizeof at / WORD) * WORD, &value, WORD);
        }
    }
    return at;
}

static void take_ticks(void) {
    Core *core = core_open((Settings){.keeps_off = true,
                                      .reads_tags = run.flags & READS_TAGS,
                                      .captures = run.flags & CAPTURES,
                                      .period_ns = 1,
                                      .longest_tick_ns = LONGEST_TICK_NS});
    core->read = read_image;
    core->ask = answer;
    assert(!(run.flags & WATCHES) || add_part(&core->clues, "l", 1));
    size_t texts = 0;
    size_t codes = 0;
    Offsets offsets = damaged_offsets();
    for (i64 key = 1; key <= (run.flags & HAS_FORK ? 2 : 1); key++) {
        Process *process = add_process(core, key, run.flags & IS_MOVING ? getpid() : 0, &offsets);
        if (process) {
            process->reads_by_callback = true;
        }
    }
    for (int tick = 0, left = LAST_TICKS; process_of(core, 1) && tick < MAX_TICKS && left; tick++) {
        take_tick(core);
        assert(!core->has_failed); // which would end a recording with a MemoryError
        take(core, &texts, &codes);
        if (run.flags & FORGETS && tick % 2) {
            assert(forget_stacks(core));
            texts = codes = 0;
        }
        if (run.next < run.count) {
            change_between_ticks(core, &run.changes[run.next++]);
        } else {
            left--;
        }
    }
    hold_close(core);
    core_close(core);
}

static void load_image(Image *image, FILE *file) {
    Page page;
    assert(fread(&image->offsets, sizeof(Offsets), 1, file) && fread(&image->fiber_answer, WORD, 1, file));
    assert(fread(image->pool, sizeof image->pool, 1, file));
    assert(fread(&image->watch, sizeof(Watch), 1, file) && cache_reset(&run.noted, 1 << 20));
    image->pages = BUFFER(10000, Page);
    image->words = BUFFER(1 << 20, u64);
    while (fread(&page, sizeof page, 1, file)) {
        assert(buffer_append(&image->pages, &page, sizeof page));
    }
    run.image = image;
    run.flags = IS_MOVING | WATCHES;
    run.notes_words = true;
    take_ticks();
    run.notes_words = false;
    assert(COUNT(image->words, u64) > 100);
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count, (void)arguments;
    hash_secret = 0x243F6A8885A308D3U; // the same at each run, so that a finding can be repeated
    run.undo = BUFFER(MAX_CHANGES * 512, Span);
    for (; image_count < MAX_IMAGES; image_count++) {
        char path[32];
        snprintf(path, sizeof path, "images/%zu", image_count);
        FILE *file = fopen(path, "rb");
        if (!file) {
            break;
        }
        load_image(&images[image_count], file);
        fclose(file);
    }
    assert(image_count > 1);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const uint8_t undamaged[2];
    if (size < 2) {
        data = undamaged;
        size = sizeof undamaged;
    }
    // The last image, with its deep stack, takes a hundred times as long as the others.
    run.image = &images[data[0] == DEEP_IMAGE ? image_count - 1 : data[0] % (image_count - 1)];
    run.flags = data[1];
    run.count = MIN((size - 2) / sizeof(Change), MAX_CHANGES);
    memcpy(run.changes, data + 2, run.count * sizeof(Change));
    run.next = run.undo.size = run.unmapped = 0;
    run.reads = run.has_exited = 0;
    take_ticks();
    for (size_t left = COUNT(run.undo, Span); left--;) {
        const Span *old = &ITEMS(run.undo, Span)[left];
        memcpy(bytes_at(old->address), &old->size, WORD);
    }
    return 0;
}
