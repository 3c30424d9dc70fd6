// The sampler's tick. It knows the offsets and paths that it is given, and no Ruby version or framework.
//
// The sections below name the files in order: each calls only those before it.
// All that is read from a target is hostile: every length, count and loop has a bound.
#ifndef RBSAMPLE_CORE_H
#define RBSAMPLE_CORE_H

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>

typedef uint64_t u64;
typedef int64_t i64;

#define WORD ((u64)8)
#define SLOT_SIZE 40      // of the smallest objects, but for some of Ruby 4.1
#define MAX_STRUCT 2048   // the most bytes of any one of Ruby's structs that are read
#define MAX_SPANS 1024    // IOV_MAX
#define FEW_SPANS 48      // of one read, among which neighbours are looked for
#define JOINED_BYTES 4096 // at most a page, so that all between two spans is mapped if they are
#define MAX_DEPTH 4000    // control frames of one fiber; a deeper stack keeps both ends
#define MAX_FIBERS 256    // in one chain of resumers
#define MAX_THREADS 50000
#define MAX_PAIRS 16384 // of one Hash
#define MAX_STEPS 64    // of one watch
#define MAX_CALLS 4096  // of one thread, those of its parked fibers included
#define INNER_FRAMES 12 // of a parked fiber, from which Python tells its wait
#define STATIC_SYMBOL_TAG 0x0C
#define NOWHERE (-1)     // in place of a CPU
#define PAUSE_NS 60000   // long enough for a thread that can run to do so
#define RECORD_BYTES 256 // of a perf ring's newest records
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// The fields of rbsample.ruby.stack.offsets.Offsets, which explains them.
// clang-format off
#define OFFSETS(X) \
    X(vm) X(vm_variable) X(ractors) X(ids_variable) X(gc_flags) X(gc_counters) X(gc_runs) \
    X(gc_during) X(gc_mode_mask) \
    X(gc_marking) X(gc_compacting) \
    X(home_start) X(home_size) X(home_threads) X(gvl_owner) X(gvl_queue) X(gvl_acquired) X(gvl_waiting) \
    X(gvl_end) X(ractor_link) X(ractor_id) X(ractor_objspace) X(objspace_flags) \
    X(thread_size) X(thread_link) X(thread_gvl_link) X(thread_identity) X(thread_identity_mask) \
    X(thread_context) X(thread_pthread) X(thread_native) X(native_pthread) X(pthread_tid) X(thread_status) \
    X(thread_status_mask) X(thread_runnable) X(thread_killed) X(thread_blocking_region) \
    X(thread_root_fiber) X(thread_name) X(thread_scheduler) X(context_thread) \
    X(context_size) X(context_stack) X(context_stack_words) X(context_top_frame) X(context_fiber) \
    X(context_locals) X(context_storage) X(context_machine_stack) X(context_machine_stack_size) \
    X(frame_size) X(frame_pc) X(frame_sp) X(frame_iseq) X(frame_self) X(frame_ep) X(frame_flags) \
    X(frame_jit_return) X(pushes_before_filling) X(jit_frame_pc) X(jit_frame_iseq) \
    X(magic_mask) X(magic_cfunc) X(magic_ifunc) X(magic_method) X(flag_finish) X(flag_local) \
    X(imemo_mask) X(imemo_iseq) X(imemo_method) X(imemo_svar) X(imemo_cref) X(flag_old) X(flag_singleton) \
    X(type_mask) X(type_string) X(type_array) X(type_hash) X(type_symbol) X(type_class) X(type_module) \
    X(type_object) \
    X(undefined) X(shape_mask) X(flag_embedding) X(object_length) \
    X(string_length) X(string_pointer) X(string_embedded) X(string_is_apart) X(string_length_mask) \
    X(string_length_shift) X(string_encoding_mask) X(symbol_string) \
    X(array_pointer) X(array_embedded) X(array_is_embedded) X(data_pointer) \
    X(id_last_operator) X(id_scope_shift) X(ids_per_page) X(id_directory_pages) \
    X(id_page_header) X(id_entry_size) X(id_entry_name) \
    X(hash_table) X(hash_is_embedded) X(hash_is_large) X(hash_count_shift) X(hash_entry_words) \
    X(table_entries) X(table_start) X(table_start_mask) X(table_end) \
    X(class_extension) X(class_size) X(class_table) X(class_path) X(class_attached) X(class_permanent) \
    X(class_permanent_mask) X(has_class_names) \
    X(iseq_body) X(body_size) X(body_type) X(body_type_method) X(body_type_eval) X(body_parent_iseq) \
    X(body_code) X(body_code_words) X(body_calls) X(body_call_count) X(body_keyword_call_count) \
    X(body_label) X(body_path) X(body_absolute_path) X(body_first_line) X(body_lines) X(body_line_count) \
    X(body_line_index) X(line_size) X(eval_has_parents_label) \
    X(svar_method) X(method_definition) X(method_called_id) X(method_owner) X(definition_size) \
    X(definition_type_mask) X(definition_type_iseq) X(definition_sharing_mask) X(definition_code) \
    X(definition_id) X(definition_serial) X(definition_owner) \
    X(call_size) X(call_method_id) X(callinfo_embedded_shift) X(callinfo_method_id)

// Those of rbsample.sampling.compiled.source.Record: its numbers, and then its lists of byte strings.
#define RECORD_NUMBERS(X) \
    X(tick) X(process) X(thread) X(node) X(status) X(tags) X(wait) X(capture) X(allocated)
#define RECORD_PARTS(X) X(description) X(calls) X(native)

#define COUNTERS(X) \
    X(cache_misses) X(cache_rechecks) X(retries) X(cpu_moves) X(running_reads) X(remote_reads) X(over_budget) \
    X(held_ns) X(longest_hold_ns) X(unlisted) X(unfilled_frames) X(thread_reads)
// clang-format on
#define ABSENT UINT64_MAX // an offset that this Ruby lacks

#define DECLARE(name) u64 name;
typedef struct {
    OFFSETS(DECLARE)
} Offsets;
#undef DECLARE

#define DECLARE(name) i64 name;
typedef struct {
    COUNTERS(DECLARE)
} Counters;
#undef DECLARE

// These numbers are also in rbsample.sampling.compiled.
enum { RUNNING, NATIVE, GVL_WAIT, BLOCKED, STATE_MASK = 3, ON_CPU = 4, CPU_WAIT = 16, IN_GC = 32 };
enum { GC_MODE_SHIFT = 6 };
enum { NODE_GONE = -2, NODE_UNREADABLE = -1, NODE_EMPTY = 0 };
enum { CODE_FIBER, CODE_CUT, FIRST_CODE };
enum { CALL_PLAIN, CALL_FORWARDS, CALL_METHOD_MISSING };
enum { FLAGS_AFTER_RESUMER = 16, FIBER_STATUS = 3, FIBER_RESUMED = 1, FIBER_ENDED = 3, FIBER_BLOCKING = 8 };
enum { CAPTURED_BY_CORE = -1 };
enum { STEP_SELF, STEP_LOCAL, STEP_KEY, STEP_VARIABLE, STEP_CLASS };
enum { COPY_ADDRESS = STEP_CLASS + 1, COPY_TEXT, COPY_PAIRS, COPY_NAME, COPY_IS_SET };

// tables.c: none of them grows, so each is bounded in bytes.

typedef struct {
    uint8_t *data; // allocated at first use; only the pages that are written take memory
    size_t size, capacity;
} Buffer;

#define BUFFER(count, Type) ((Buffer){.capacity = (size_t)(count) * sizeof(Type)})
#define COUNT(buffer, Type) ((buffer).size / sizeof(Type))
#define ITEMS(buffer, Type) ((Type *)(void *)(buffer).data)

// For how long what was derived from an object holds. A minor collection leaves old objects alone.
typedef enum { YOUNG, OLD, FOREVER } Lifetime;

#define EPOCH_MASK 0x3FFFFFFF

typedef struct {
    u64 values[3];
    uint32_t used;                     // the tick at which it last was
    unsigned epoch : 30, lifetime : 2; // in which it was derived or checked
} Entry;

typedef struct {
    u64 *keys;
    Entry *entries;
    size_t capacity;
} Cache;

void *buffer_extend(Buffer *buffer, size_t size); // room for `size` more bytes, or NULL
bool buffer_append(Buffer *buffer, const void *data, size_t size);
bool add_part(Buffer *buffer, const void *data, u64 size); // a byte string, after its size
void buffer_free(Buffer *buffer);
bool cache_reset(Cache *cache, size_t capacity);
void cache_free(Cache *cache);
void cache_prefetch(const Cache *cache, u64 key);
Entry *cache_find(const Cache *cache, u64 key, u64 tick);
Entry *cache_add(const Cache *cache, u64 key, u64 tick);
void seed_hashes(void);
u64 hash_bytes(u64 hash, const void *data, size_t size);

extern u64 hash_secret;

static inline u64 hash_word(u64 hash, u64 word) {
    u64 factor = hash_secret * 0x9E3779B97F4A7C15U;
    __uint128_t product = (__uint128_t)(hash ^ word ^ hash_secret) * factor;
    return (u64)(product >> 64) ^ (u64)product;
}

// 0 for a field that is absent, or lies outside what was read.
static inline u64 word_at(const uint8_t *data, u64 size, u64 offset) {
    u64 word = 0;
    if (offset < size && size - offset >= WORD) {
        memcpy(&word, data + offset, WORD);
    }
    return word;
}

static inline bool is_pointer(u64 value) {
    return value > 0xFFF && !(value & 7);
}

// The state of a sampler.

typedef struct {
    u64 address, size; // a struct iovec
} Span;

// Where something was read from, and a hash of the bytes. While they have that hash, it still holds.
typedef struct {
    u64 hash, size;
    size_t count; // more than FEW_SPANS if it can't be checked
    Span spans[FEW_SPANS];
} Fingerprint;

enum { GC_COUNTERS = 11 };

typedef struct {
    u64 flags, counters[GC_COUNTERS];
} GcState;

typedef struct {
    u64 context, base, end, top;
    u64 depth, cut; // control frames that were copied, and that were left out of the middle
    size_t context_at, frames_at, values_at, values_size; // within Copy.bytes
} Fiber;

typedef struct {
    bool holds_gvl, has_tags;
    GcState gc;
    uint8_t thread[MAX_STRUCT];
    Buffer bytes, tags;
    size_t fiber_count;
    Fiber fibers[MAX_FIBERS]; // the running one, then those that resumed it
} Copy;

// What the tick needs to know of a piece of code. Python gets its names.
typedef struct {
    u64 start, words, calls, calls_size, called_id;
    bool has_method, is_method;
    uint32_t watch; // one more than its place in Core.watches, or 0
} Code;

typedef struct {
    u64 name, key, value; // the name is a hash of the key's text
} Pair;

// One read of a path: it takes the value of an earlier step, and leads to another or copies that.
typedef struct {
    u64 kind, from, operand; // the operand is a distance below ep, a size, or the hash of a name
    char name[64];
} Step;

// What to copy from the calls of some code. Recogniser, in rbsample.operations, explains it.
typedef struct {
    u64 family, improves; // numbers that stand for their names, or 0
    u64 required;         // the step that must lead somewhere
    u64 identity_steps, detail_steps, step_count;
    Step steps[MAX_STEPS];
} Watch;

typedef struct {
    u64 iseq, word, address; // as they were in the copy: the word that names the method, and the pc
    i64 code, pc, node;      // the pc is in words from the start of the code; -1 if it lies outside
    uint32_t watch;
} Place;

typedef struct {
    Place place;
    u64 ep, self, flags, cfp;
    const Fiber *fiber;
} ControlFrame;

typedef struct {
    i64 parent, code, pc;
} Node; // whose id is one more than its place

// A call of watched code that has been seen, and has not been seen to end.
typedef struct {
    u64 identity, number, context, cfp, iseq, self, subject;
    uint32_t watch;
    bool is_complete; // it needs no last look
    bool is_on_stack; // or else its fiber is parked
} Call;

typedef struct {
    u64 run_ns, wait_ns, turns;         // the kernel's totals when they were last read
    u64 window_run_ns, window_wait_ns;  // and when this window of samples began
    u64 blocked_wait_ns, blocked_turns; // and when it was last seen to block
    u64 explained_ns;
    i64 credit_ns; // CPU time that the kernel has charged and no sample has
    // The clock less both totals, which stands still while it runs: now, and when it was last seen to run.
    i64 unaccounted_ns, running_unaccounted_ns;
    int samples, contended_windows;
} Times;

typedef struct Thread {
    u64 address;
    i64 key, tid, node, paid_off_ns;
    int status;
    u64 home, context, identity, pthread, name, listing, sampled_at, queued_at, stores_hash;
    bool is_due, is_owner, is_queued, is_known, is_described, can_change_unseen, has_wait, wakes_late;
    Buffer calls;
    Times times;
    // tracks.c explains these. A track is the stack of the fiber that `key` stands for, or 0 for a thread's
    // own.
    u64 stack, track, root, glance, glanced; // the last two are an address and its word
    bool has_scheduler;
    struct Thread *partner;
    Fingerprint idle, tags;
} Thread;

// The struct that holds a GVL: a ractor, or the VM.
typedef struct {
    u64 address, owner, waiters;
    uint32_t count, walked_count; // from 3.0 the number of its threads follows the head of their list
    u64 threads[2], queue[2];     // the heads of these lists,
    u64 walked_threads[2], walked_queue[2]; // and what they were when the lists were last walked
    i64 paid_off_ns;
} Home;

typedef struct {
    i64 key, pid, sampled_ns;
    int pidfd; // Python's, or 0 if there is none
    void *delegate;
    bool reads_by_callback, is_gone, is_stale, is_quiet, has_calls, has_other_collectors, must_list,
        must_compare, has_late_wakers;
    int cpu, failures; // on which it last ran; and ticks in a row at which its threads could not be listed
    Offsets at;
    bool counts_threads; // then the end of any of them shows in the heads
    u64 layout_hash, checked_at, ractors[2], listing, fiber_context, fiber_resumer, cpu_ns;
    i64 unaccounted_ns;                 // the time that we have slept, less its CPU time
    Buffer homes, threads, due, queued; // of Home; the others of Thread *, and `threads` by address
    size_t rota, rota_left, wakers_rota, uncompared_ticks;
    Buffer places; // of the last stack, which hold in `places_epoch`
    u64 places_epoch, epoch, major_epoch, collections, majors;
    u64 counters[FEW_SPANS / 2]; // the addresses of the words whose sum is how many objects it has allocated
    size_t counter_count;
    u64 allocated, charged;
    Buffer slots; // of Thread *, by stack
    bool has_scheduler, was_busy;
    u64 pool, newest_allocation, stack_size, context_pointer, fibers_cpu_ns;
    size_t thrift;
    size_t glances, compared, swept; // where each round of the slots is
    size_t unglanced, uncompared;    // and how many are left since the process last ran
} Process;

typedef struct {
    cpu_set_t allowed, mask, main_mask; // ours to use; what we last set; and what our main thread last had
    int cpu, pid, policy;
    bool is_main_thread, may_raise, is_raised, is_displacing, stays;
    i64 since_ns, next_tick_ns, asleep_ns;
    i64 clocked_ns, unclocked_ns; // our CPU clock when it was last read, and the holds since then
    i64 switch_ns; // what a switch of threads has lately taken, which in a virtual machine varies threefold
    i64 paid_off_ns[CPU_SETSIZE]; // when each CPU's budget will have earned all that we have taken of it
    i64 *budgets[2];              // the same of the thread that is held, and of its GVL if it has that
} Hold;

typedef struct {
    bool keeps_off, has_own_thread, reads_tags, captures;
    i64 period_ns, start_ns, longest_tick_ns;
} Settings;

// The thread that is being read.
typedef struct {
    Process *process;
    Thread *thread;
    Home *home; // if it owned that one's GVL at the tick
    int cpu;
    bool is_exact, has_moved, waits_for_cpu;
    i64 capture;
} Reading;

// A perf event's ring, which the capture hook lends us until it is next called or the run ends.
typedef struct {
    const volatile uint8_t *pages;
    u64 page_size, sp_at, stack_size, limit;
    i64 tid; // 0 if there is none
} Ring;

// Of the tick that is due.
typedef struct {
    i64 missed_ns;  // the periods before it that had no tick, and for which it also stands
    i64 stalled_ns; // the part of those in which we were kept from running
} Lateness;

// The periods, counted from the start, in which a tick began and ended.
typedef struct {
    i64 first, last;
} Slots;

typedef struct {
    size_t start, end; // within Core.record_bytes
} Parts;

typedef struct {
#define DECLARE(name) i64 name;
    RECORD_NUMBERS(DECLARE)
#undef DECLARE
#define DECLARE(name) Parts name;
    RECORD_PARTS(DECLARE)
#undef DECLARE
} Record;

// A call of a method of rbsample.sampling.compiled.delegate.Delegate, with some numbers and perhaps bytes.
typedef struct {
    const char *method;
    size_t count;
    u64 numbers[3]; // two, if there are bytes
    const void *bytes;
    size_t size;
} Question;

enum { TASK_FILES = 251, MAX_REASONS = 32 };

// With the most items that each can hold.
// clang-format off
#define BUFFERS(X) \
    X(processes, 4096, Process *) X(frames, 8 * MAX_DEPTH, ControlFrame) X(scratch, 24 << 20, char) \
    X(spans, MAX_THREADS + FEW_SPANS, Span) X(links, MAX_THREADS, Span) X(live, MAX_THREADS, Thread *) X(pairs, MAX_PAIRS, Pair) \
    X(displaced, 2 << 20, char) X(reply, 1 << 20, char) X(watched, 64, Call) X(watches, 4096, Watch) \
    X(codes, 100000, Code) X(nodes, 2000000, Node) X(new_codes, 32 << 20, char) X(new_texts, 32 << 20, char) \
    X(clues, 1 << 16, char) X(ticks, 4096, Slots) X(records, 1 << 20, Record) X(record_bytes, 256 << 20, char)
// clang-format on

typedef struct Core Core;
struct Core {
    Settings settings;
    // Returns how many bytes it could read, or -1 if the process has gone.
    i64 (*read)(Core *core, Process *process, const Span *spans, size_t count, uint8_t *into, size_t size);
    u64 (*ask)(Core *core, Process *process, const Question *question); // and leaves any bytes in `reply`
#define DECLARE(name, count, Type) Buffer name;
    BUFFERS(DECLARE)
#undef DECLARE
    Cache cache;
    Hold hold;
    Counters counters;
    Reading reading;
    Fingerprint *trace; // gains whatever is read
    u64 pairs_of;       // the Hash that `pairs` has
    Ring ring;
    Copy copies[2], *copy, *spare;
    uint8_t joined[FEW_SPANS / 2 * JOINED_BYTES];
    size_t nodes_taken;
    struct {
        const char *reason;
        i64 count;
    } failures[MAX_REASONS];
    const char *reason; // of the latest failure
    struct {
        i64 tag;
        int descriptor;
    } task_files[TASK_FILES];
    int births_file;
    i64 newest_pid, last_thread_key, slot, end_slot, due_ns, give_up_ns;
    Lateness lateness;
    i64 own_cpu_ns; // when periods were last missed
    u64 tick, random, text_count, last_call, thread_count;
    bool has_failed; // Python has raised an exception, or there is no memory
    atomic_bool is_interrupted;
};

static inline bool fail(Core *core, const char *reason) {
    core->reason = reason;
    return false;
}

static inline bool fits(Core *core, bool has_room) {
    return has_room || fail(core, "more than there is room for");
}

static inline const Code *code_of(const Core *core, i64 id) {
    return ITEMS(core->codes, Code) + (id - FIRST_CODE);
}

static inline u64 thread_word(const Process *process, const Copy *copy, u64 offset) {
    return word_at(copy->thread, process->at.thread_size, offset);
}

static inline u64 context_word(const Process *process, const Copy *copy, const Fiber *fiber, u64 offset) {
    return word_at(copy->bytes.data + fiber->context_at, process->at.context_size, offset);
}

// kernel.c

i64 now_ns(void);
i64 own_cpu_ns(void);
i64 thread_cpu_ns(void);
i64 read_live(i64 pid, const Span *spans, size_t count, const struct iovec *places, size_t place_count);
int running_on(Core *core, const Process *process, i64 tid);
bool read_times(Core *core, const Process *process, Thread *thread);
u64 first_argument(Core *core, const Process *process, i64 tid);
u64 process_cpu_ns(const Process *process);
i64 newest_pid(Core *core);
void close_files(Core *core);

// hold.c

// `take_cpu` may be called within this scope. When it ends we leave, unless Hold.stays has been set.
#define HOLD(core) __attribute__((cleanup(end_scope), unused)) struct Core *held_core = (core)

void hold_open(Core *core);
void hold_close(Core *core);
bool take_cpu(Core *core, bool may_raise);
void end_scope(Core *const *core);
void limit_hold(Core *core, u64 coming_bytes);
void sleep_until(Core *core, i64 wake_ns);
u64 ask(Core *core, Process *process, Question question);

// memory.c

size_t read_prefix(Core *core, Process *process, const Span *spans, size_t count, void *into);
bool read_spans(Core *core, Process *process, const Span *spans, size_t count, void *into);
bool read_bytes(Core *core, Process *process, u64 address, u64 size, void *into);
void add_span(Fingerprint *fingerprint, Span span, const void *data);
u64 hash_spans(const Fingerprint *fingerprint, const uint8_t *data);
bool has_time(Core *core);

// epoch.c

typedef enum {
    KNOWN_CODE,
    KNOWN_CONTENT,
    KNOWN_NODE,
    KNOWN_TEXT,
    KNOWN_PATH,
    KNOWN_CLASS,
    KNOWN_ID,
    KNOWN_KEY,
    KNOWN_KEY_HASH,
    KNOWN_VARIABLE,
    KNOWN_WINDOW,
    KNOWN_ENV,
    KNOWN_METHOD,
    KNOWN_SOLE,
    KNOWN_CALL,
    KNOWN_CALL_KIND,
    KNOWN_TID,
    KNOWN_DOUBTS,
} Known;

static inline u64 key_of(const Process *process, Known kind, u64 key) {
    return hash_word(hash_word((u64)(process ? process->key : 0) << 8, kind), key);
}

static inline u64 pair(u64 a, u64 b) {
    return hash_word(hash_word(0, a), b);
}

void note_gc(Process *process, const GcState *state);
u64 own_gc_flags(Core *core, Process *process, const Thread *thread);
bool is_copy_current(Core *core, Process *process);
Lifetime lifetime_of(const Process *process, const uint8_t *slot);
bool is_current(const Process *process, const Entry *entry);
const u64 *recall(Core *core, const Process *process, Known kind, u64 key); // NULL unless it still holds
u64 *remember(Core *core, const Process *process, Known kind, u64 key, Lifetime lifetime);

// objects.c

bool read_slot(Core *core, Process *process, u64 value, uint8_t *slot);
bool has_type(const Process *process, const uint8_t *slot, u64 type);
bool array_items(Core *core, Process *process, u64 array, u64 first, size_t count, u64 *items);
bool copy_string(Core *core, Process *process, u64 value, const uint8_t *slot, u64 limit, Buffer *into);
bool string_of_id(Core *core, Process *process, u64 id, u64 *string);
bool copy_text(Core *core, Process *process, u64 value, u64 limit, Buffer *into);
u64 hash_name(const char *name);
bool load_pairs(Core *core, Process *process, u64 hash);
bool find_key(Core *core, Process *process, u64 hash, const Step *step, u64 *value);
bool find_variable(Core *core, Process *process, u64 object, const Step *step, u64 *value);
bool ask_step(Core *core, Process *process, u64 from, const Step *step, u64 *value);

// names.c: each gives the number of a text, which Python gets once. 0 stands for none.

typedef struct {
    i64 text;
    u64 is_singleton;
} ClassName;

bool name_string(Core *core, Process *process, u64 string, i64 *text);
bool name_id(Core *core, Process *process, u64 id, i64 *text);
bool name_class(Core *core, Process *process, u64 module, ClassName *name);

// paths.c

bool add_watch(Core *core);
bool follow(Core *core, Process *process, const ControlFrame *frame, const Watch *watch, u64 first, u64 end,
            u64 *values, Buffer *into);

// code.c

bool method_entry(Core *core, Process *process, u64 word, u64 *method);
void recheck_code(Core *core, Process *process, const ControlFrame *frames, size_t count);
bool find_code(Core *core, Process *process, u64 iseq, u64 word, i64 *id);

// copy.c

bool copy_thread(Core *core, Process *process, Thread *thread, Copy *copy);
bool copy_parked(Core *core, Process *process, const u64 *contexts, size_t count, Span flags);
bool recopy(Core *core, bool must_pause);

// unwind.c

bool unwind(Core *core, Process *process, bool is_exact, i64 *node);

// call_sites.c

bool call_sites_agree(Core *core, Process *process);
i64 without_unfilled_frame(Core *core, Process *process, i64 node);

// calls.c

bool copy_calls(Core *core, Process *process, Thread *thread);

// capture.c

bool displace(Core *core, Ring ring);
bool displace_again(Core *core, bool may_wait);

// cpu_wait.c

bool is_displaced(Core *core, Process *process, Thread *thread);
bool is_contended(Core *core, const Process *process, Thread *thread);
bool waits_for_cpu(Core *core, const Process *process, Thread *thread);
bool wakes_late(Core *core, const Process *process, Thread *thread);

// tracks.c

void add_record(Core *core, const Process *process, const Thread *thread, Record *record);
void record_end(Core *core, const Process *process, Thread *thread);
Thread *slot_at(const Process *process, u64 stack, size_t count);
void list_slots(Core *core, Process *process, const Thread *thread);
Span flags_span(const Process *process, u64 context);
bool is_task(Core *core, Process *process, u64 context);
void assign_slot(Core *core, Process *process, Thread *slot, const Thread *thread, u64 context);
void enter_fiber(Core *core, Process *process, Thread *thread);

// sample.c

void sample_thread(Core *core, Process *process, Thread *thread, Home *owned);
void trace_stack(const Core *core, const Process *process, Thread *thread);
i64 read_tags(Core *core, Process *process, Thread *thread);
void describe(Core *core, Process *process, Thread *thread);

// threads.c

Thread *thread_at(const Process *process, u64 address);
void wake(Process *process, Thread *thread);
bool read_heads(Core *core, Process *process);
void list_threads(Core *core, Process *process);
bool have_queues_changed(const Process *process);
void list_queues(Core *core, Process *process);
void free_threads(Core *core, Process *process);

// idle.c

bool may_idle_threads_have_changed(Core *core, Process *process);
size_t compare_idle(Core *core, Process *process, Thread **threads, size_t first, size_t count);
void wake_changed(Core *core, Process *process);
void wake_runnable(Core *core, Process *process);

// fibers.c

void sample_fibers(Core *core, Process *process);

// tick.c

Core *core_open(Settings settings);
void core_close(Core *core);
Process *add_process(Core *core, i64 key, i64 pid, const Offsets *offsets);
Process *process_of(const Core *core, i64 key);
void remove_process(Core *core, Process *process);
void take_tick(Core *core);
bool run_ticks(Core *core, i64 until_ns, i64 end_slot, i64 births_from_ns, i64 births_every_ns);
bool forget_stacks(Core *core);

#endif
