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
    u64 fiber_answer;
    Buffer pages, words; // `words` has the address of each word that is read while nothing is damaged
    Map page_numbers;
} Image;

enum { IS_MOVING = 1, READS_TAGS = 2, WATCHES = 4, WANTS_FRAMES = 8, HAS_FORK = 16, HAS_ZJIT = 32 };
enum { ALL_IS_MAPPED = 64, CAPTURES = 128 };
enum { SET, FLIP, ADD, COPY, POINT, FILL, UNMAP, EXIT, OFFSET, FORGET, WAKE, TAG, KINDS };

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
    Map noted;
} run;

static uint8_t *bytes_at(u64 address) {
    u64 number = map_get(&run.image->page_numbers, address / PAGE, 0);
    if (!number && run.flags & ALL_IS_MAPPED) { // so that huge lengths and stray pointers lead somewhere
        number = address / PAGE % COUNT(run.image->pages, Page) + 1;
    }
    return number ? ITEMS(run.image->pages, Page)[number - 1].data + address % PAGE : NULL;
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
                if ((load(word) || spans[index].size <= 512) && !map_get(&run.noted, word, 0)) {
                    assert(map_set(&run.noted, word, 0, 1) && buffer_append(&run.image->words, &word, WORD));
                }
            }
            at += part, left -= part, done += part;
        }
    }
    return run.has_exited ? -1 : (i64)done;
}

// No thread of the kernel's has these ids in our own process, so the core never moves to another CPU.
static i64 answer(Core *core, Process *process, Question question, u64 a, u64 b, u64 c) {
    (void)process, (void)b, (void)c;
    switch (question) {
    case ASK_HOST_TID:
        return run.flags & CAPTURES ? INT32_MAX - (i64)(a % 64) : 0;
    case ASK_FIBER_OFFSETS:
        return (i64)run.image->fiber_answer;
    case ASK_CALL_KIND:
        return (i64)(a % 3);
    case ASK_IS_ALIVE:
        return 1;
    default:
        return recopy(core, false);
    }
}

static void take_fingerprint(Core *core, Process *process, Fingerprint *fingerprint, Span span) {
    fingerprint->spans.size = fingerprint->data.size = 0;
    if (read_spans(core, process, &span, 1, buffer_extend(&fingerprint->data, span.size))) {
        assert(buffer_append(&fingerprint->spans, &span, sizeof span));
    } else {
        fingerprint->data.size = 0;
    }
}

// Python indexes its lists by these numbers.
static void check_output(const Core *core) {
    i64 codes = FIRST_CODE + (i64)COUNT(core->codes, Code);
    for (size_t index = core->nodes_taken; index < COUNT(core->nodes, Node); index++) {
        const Node *node = ITEMS(core->nodes, Node) + index;
        assert(node->parent >= 0 && (u64)node->parent <= index);
        assert(node->code >= 0 && node->code < codes && node->pc >= -1 && node->pc <= UINT32_MAX);
    }
    for (size_t index = 0; index < COUNT(core->rows, i64); index += 4) {
        const i64 *row = ITEMS(core->rows, i64) + index;
        assert(row[0] != ROW_SAMPLE ||
               (row[2] >= NODE_UNREADABLE && row[2] <= (i64)COUNT(core->nodes, Node)));
        assert(row[0] != ROW_SAMPLE || (row[3] >= 0 && row[3] < 4 << GC_MODE_SHIFT));
        assert(row[0] != ROW_NOTICE || (u64)row[2] < COUNT(core->notices, Notice));
    }
    for (size_t index = 0; index < COUNT(core->notices, Notice); index++) {
        const Notice *it = &ITEMS(core->notices, Notice)[index];
        assert(it->stores_at <= it->tags_at && it->tags_at <= it->frames_at && it->frames_at <= it->end);
        assert(it->end <= core->notice_bytes.size);
        for (size_t at = it->frames_at; at < it->end; at += sizeof(ControlFrame)) {
            assert(word_at(core->notice_bytes.data, it->end, at) < (u64)codes);
        }
    }
}

static void take_and_name(Core *core) {
    check_output(core);
    core->rows.size = core->notices.size = core->notice_bytes.size = 0;
    core->nodes_taken = COUNT(core->nodes, Node);
    while (core->owners_taken < COUNT(core->owners, Owner)) {
        Owner *owner = owner_of(core, (i64)++core->owners_taken);
        const Code *first = code_of(core, owner->code);
        take_fingerprint(core, process_of(core, first->process), &owner->name,
                         (Span){first->identity.owner, WORD});
        owner->is_named = name_owner(core, owner);
        owner->is_void = !owner->is_named;
        owner->is_permanent = owner->code % 2;
    }
    while (core->codes_taken < COUNT(core->codes, Code)) {
        i64 id = FIRST_CODE + (i64)core->codes_taken++;
        Code *code = code_of(core, id);
        assert(code->owner >= 0 && (u64)code->owner <= core->owners_taken);
        for (int part = 0; part < ISEQ_PARTS; part++) {
            assert(code->iseq_parts[part] <= code->iseq_parts[part + 1]);
        }
        assert(code->iseq_parts[ISEQ_PARTS] <= core->iseq_bytes.size);
        code->is_watched = run.flags & WATCHES && id % 3 == 0;
        code->first_local = (u64)id % 8 * WORD;
        code->is_void |= code->owner && owner_of(core, code->owner)->is_void;
        if (code->is_void || code->is_watched) {
            forget_unwound(core);
        }
    }
    core->iseq_bytes.size = 0;
}

static void change_between_ticks(Core *core, const Change *change) {
    Process *process = process_of(core, 1);
    size_t count = COUNT(process->threads, Thread *);
    Thread *thread = count ? ITEMS(process->threads, Thread *)[change->other % count] : NULL;
    change_memory(change);
    if (change->kind % KINDS == FORGET) {
        forget_stacks(core);
    } else if (thread && change->kind % KINDS == WAKE) {
        thread->is_asked_for = change->small & 1;
        wake(core, process, thread);
    } else if (thread && change->kind % KINDS == TAG) {
        take_fingerprint(core, process, &thread->tags, (Span){address_of(change->word), change->small % 256});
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
                                      .watches = run.flags & WATCHES,
                                      .wants_frames = run.flags & WANTS_FRAMES,
                                      .captures = run.flags & CAPTURES,
                                      .period_ns = 1,
                                      .longest_tick_ns = LONGEST_TICK_NS});
    core->read = read_image;
    core->ask = answer;
    Offsets offsets = damaged_offsets();
    for (i64 key = 1; key <= (run.flags & HAS_FORK ? 2 : 1); key++) {
        Process *process = add_process(core, key, run.flags & IS_MOVING ? getpid() : 0, 1, &offsets);
        if (process) {
            process->reads_by_callback = true;
        }
    }
    for (int tick = 0, left = LAST_TICKS; process_of(core, 1) && tick < MAX_TICKS && left; tick++) {
        take_tick(core);
        assert(!core->has_failed); // which would end a recording with a MemoryError
        take_and_name(core);
        if (run.next < run.count) {
            change_between_ticks(core, &run.changes[run.next++]);
        } else {
            left--;
        }
    }
    core_close(core);
}

static void load_image(Image *image, FILE *file) {
    Page page;
    assert(fread(&image->offsets, sizeof(Offsets), 1, file) && fread(&image->fiber_answer, WORD, 1, file));
    while (fread(&page, sizeof page, 1, file)) {
        assert(buffer_append(&image->pages, &page, sizeof page));
        assert(map_set(&image->page_numbers, page.address / PAGE, 0, COUNT(image->pages, Page)));
    }
    run.image = image;
    run.flags = IS_MOVING;
    run.notes_words = true;
    take_ticks();
    run.notes_words = false;
    map_free(&run.noted);
    assert(COUNT(image->words, u64) > 100);
}

int LLVMFuzzerInitialize(int *count, char ***arguments) {
    (void)count, (void)arguments;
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
