// The sampler's tick. It knows the offsets and masks that it is given, and no Ruby version, name or file.
//
// Each file has a Python twin, which is the readable statement of its algorithm and is named at its top.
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
#define SLOT_SIZE 40      // the smallest object
#define MAX_STRUCT 2048   // the most bytes of any one of Ruby's structs that are read
#define MAX_SPANS 1024    // IOV_MAX
#define FEW_SPANS 48      // of one read, among which neighbours are looked for
#define JOINED_BYTES 4096 // at most a page, so that all between two spans is mapped if they are
#define MAX_DEPTH 4000    // control frames of one fiber; a deeper stack keeps both ends
#define MAX_FIBERS 256    // in one chain of resumers
#define NOWHERE (-1)      // in place of a CPU
#define PAUSE_NS 60000    // long enough for a thread that can run to do so
#define RECORD_BYTES 256  // of a perf ring's newest records
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

// The fields of rbsample.ruby.stack.offsets.Offsets, which explains them.
// clang-format off
#define OFFSETS(X) \
    X(vm) X(vm_variable) X(ractors) X(gc_flags) X(gc_counters) X(gc_runs) X(gc_during) X(gc_mode_mask) \
    X(gc_marking) X(gc_sweeping) X(gc_compacting) X(gc_minor) \
    X(home_start) X(home_size) X(home_threads) X(gvl_owner) X(gvl_queue) X(gvl_acquired) X(gvl_waiting) \
    X(gvl_end) X(ractor_link) X(ractor_objspace) X(objspace_flags) \
    X(thread_size) X(thread_link) X(thread_gvl_link) X(thread_identity) X(thread_identity_mask) \
    X(thread_context) X(thread_pthread) X(thread_native) X(native_pthread) X(pthread_tid) X(thread_status) \
    X(thread_status_mask) X(thread_runnable) X(thread_killed) X(thread_blocking_region) \
    X(thread_awaited_mutex) X(thread_root_fiber) X(thread_name) \
    X(context_size) X(context_stack) X(context_stack_words) X(context_top_frame) X(context_fiber) \
    X(context_locals) X(context_storage) X(context_machine_stack) X(context_machine_stack_size) \
    X(frame_size) X(frame_pc) X(frame_sp) X(frame_iseq) X(frame_self) X(frame_ep) X(frame_flags) \
    X(frame_jit_return) X(pushes_before_filling) X(jit_frame_pc) X(jit_frame_iseq) \
    X(magic_mask) X(magic_cfunc) X(magic_ifunc) X(magic_method) X(flag_finish) \
    X(flag_local) X(imemo_mask) X(imemo_iseq) X(imemo_method) X(imemo_svar) X(imemo_cref) X(flag_old) \
    X(type_mask) X(type_string) X(type_array) X(string_length) X(string_pointer) X(string_embedded) \
    X(string_is_apart) X(string_length_mask) X(string_length_shift) X(string_encoding_mask) \
    X(array_pointer) X(array_embedded) X(array_is_embedded) \
    X(iseq_body) X(body_size) X(body_type) X(body_type_method) X(body_type_eval) X(body_parent_iseq) \
    X(body_code) X(body_code_words) X(body_calls) X(body_call_count) X(body_keyword_call_count) \
    X(body_label) X(body_path) X(body_absolute_path) X(body_lines) X(body_line_count) X(body_line_index) \
    X(line_size) X(eval_has_parents_label) \
    X(svar_method) X(method_definition) X(method_called_id) X(method_owner) X(definition_size) \
    X(definition_type_mask) X(definition_type_iseq) X(definition_sharing_mask) X(definition_code) \
    X(definition_id) X(definition_serial) X(definition_owner) \
    X(call_size) X(call_method_id) X(callinfo_embedded_shift) X(callinfo_method_id)
// clang-format on
#define ABSENT UINT64_MAX // an offset that this Ruby lacks

typedef struct {
#define DECLARE(name) u64 name;
    OFFSETS(DECLARE)
#undef DECLARE
} Offsets;

// These numbers are those of rbsample.sampling.interface.
enum { ROW_TICK, ROW_SAMPLE, ROW_NOTICE, ROW_THREAD_GONE, ROW_PROCESS_GONE };
enum { RUNNING, NATIVE, GVL_WAIT, BLOCKED, STATE_MASK = 3, ON_CPU = 4, CPU_WAIT = 16, IN_GC = 32 };
enum { GC_MODE_SHIFT = 6 };
enum { NOTICE_THREAD = 1, NOTICE_TAGS = 2, NOTICE_WATCHED = 4, NOTICE_FRAMES = 8 };
enum { NODE_UNSAMPLED = -2, NODE_UNREADABLE = -1, NODE_EMPTY = 0 };
enum { CAPTURED_BY_CORE = -1 };
enum { CODE_FIBER, CODE_CUT, FIRST_CODE };
enum { CALL_PLAIN, CALL_FORWARDS, CALL_METHOD_MISSING };
typedef enum { ASK_HOST_TID, ASK_FIBER_OFFSETS, ASK_CALL_KIND, ASK_CAPTURE, ASK_IS_ALIVE } Question;

// clang-format off
#define COUNTERS(X) \
    X(cache_misses) X(cache_rechecks) X(retries) X(cpu_moves) X(running_reads) X(remote_reads) X(over_budget) \
    X(held_ns) X(longest_hold_ns) X(unlisted) X(unfilled_frames)
// clang-format on

typedef struct {
#define DECLARE(name) i64 name;
    COUNTERS(DECLARE)
#undef DECLARE
} Counters;

// tables.c

typedef struct {
    uint8_t *data;
    size_t size, capacity;
} Buffer;

typedef struct {
    u64 a, b, value; // a value of 0 marks a free slot
} Slot;

typedef struct {
    Slot *slots;
    size_t capacity, count;
} Map;

#define COUNT(buffer, Type) ((buffer).size / sizeof(Type))
#define ITEMS(buffer, Type) ((Type *)(void *)(buffer).data)

// Room for `size` more bytes, or NULL. Earlier pointers into the buffer end here.
void *buffer_extend(Buffer *buffer, size_t size);
bool buffer_append(Buffer *buffer, const void *data, size_t size);
void buffer_free(Buffer *buffer);
u64 map_get(const Map *map, u64 a, u64 b);
void map_prefetch(const Map *map, u64 a, u64 b);
bool is_map_full(const Map *map); // then the next `map_set` rebuilds it
bool map_set(Map *map, u64 a, u64 b, u64 value);
bool map_keep_above(Map *map, u64 floor);
void map_free(Map *map);
u64 hash_bytes(u64 hash, const uint8_t *data, size_t size);

static inline u64 hash_word(u64 hash, u64 word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
    return hash ^ hash >> 29;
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

typedef struct {
    Buffer spans, data;
} Fingerprint;

static inline void fingerprint_free(Fingerprint *fingerprint) {
    buffer_free(&fingerprint->spans);
    buffer_free(&fingerprint->data);
}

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

// What tells one piece of code from another that later has its addresses.
typedef struct {
    u64 start, words, iseq, body, is_method, parent, calls, calls_size;
    u64 owner, owner_class;
    u64 method, definition, called_id, type, function, id, serial, is_shared; // last: may be young alone
} Identity;

enum { ISEQ_PARTS = 5 }; // of an IseqCopy

typedef struct {
    bool is_void, is_watched; // beside the start of its identity, which is read as often
    Identity identity;
    i64 owner;       // its id, or 0
    u64 first_local; // of watched code: how far below ep that lies
    Fingerprint iseq_names;
    i64 process;                       // where it was first seen
    size_t iseq_parts[ISEQ_PARTS + 1]; // their bounds within Core.iseq_bytes, until it is taken
} Code;

// The class or module of some methods. Python names it.
typedef struct {
    bool is_named, is_void, can_wait, is_permanent;
    Fingerprint name;
    i64 code;                // the first that was seen of it
    u64 reusable_from;       // the GC's progress at which another object could have its address
    u64 epoch;               // within which it stays put
    u64 collections, majors; // that had begun, and that had swept, when it was seen
} Owner;

typedef struct {
    i64 code, pc; // in words from the start of the code; -1 if it lies outside
    u64 ep, self, flags, cfp, ec;
    u64 first_local; // of a watched frame
} ControlFrame;

typedef struct {
    i64 parent, code, pc;
} Node; // whose id is one more than its place

typedef struct {
    ControlFrame frame;
    u64 iseq, word, pc; // as they were in the copy
    i64 node;
    bool is_watched;
} UnwoundFrame;

typedef struct {
    u64 run_ns, wait_ns;               // the kernel's totals when they were last read
    u64 window_run_ns, window_wait_ns; // and when this window of samples began
    u64 explained_ns;
    i64 credit_ns; // CPU time that the kernel has charged and no sample has
    // The clock less both totals, which stands still while it runs: now, and when it was last seen to run.
    i64 unaccounted_ns, running_unaccounted_ns;
    int samples, contended_windows;
} Times;

typedef struct {
    i64 key, node, tid;
    int status;
    u64 address, home, context, identity, pthread, name, listing;
    bool is_due, is_idle, is_owner, is_queued, is_described, is_asked_for, can_change_unseen;
    u64 sampled_at, queued_at; // ticks
    Buffer idle_spans;         // while their bytes have `idle_hash`, it is where it was
    u64 idle_size, idle_hash, context_hash, stores_hash, watched_hash;
    Fingerprint tags;
    Times times;
} Thread;

typedef struct {
    u64 address, owner, waiters;
    u64 threads[2], queue[2]; // the heads of these lists when they were last walked
} Home;                       // the struct that holds a GVL: a ractor, or the VM

typedef struct {
    i64 key, pid, family, defer_ns, sampled_ns, prompt_until_ns;
    void *delegate;
    bool reads_by_callback, is_gone, is_stale;
    bool has_other_collectors; // a Ractor with its own has been seen, whose collections are not counted
    Offsets at;
    u64 ractors[2], listing, fiber_context, fiber_resumer, cpu_ns;
    i64 unaccounted_ns; // the time that we have slept, less its CPU time
    int failures;
    Buffer homes, threads, due, queued; // of Home; the others of Thread *
    Map threads_by_address, codes;
    size_t rota, rota_left, comparisons_left;
    i64 uncompared_ns;
    Buffer unwound;  // the last stack
    size_t reusable; // how many of its frames still hold, in `reusable_epoch`
    u64 reusable_epoch;
    u64 epoch, major_epoch, memo_epoch, gc_progress, settled_majors, collections_before_major;
    u64 major_epoch_before_compaction; // while the GC compacts, if we saw the epoch before; or else 0
} Process;

typedef struct {
    u64 tag, key, epoch, values[4];
} Memo;
enum {
    MEMO_WINDOW,
    MEMO_ENV,
    MEMO_METHOD,
    MEMO_SOLE,
    MEMO_CALL,
    MEMO_CALL_KIND,
    MEMO_TID,
    MEMO_DOUBTS,
    MEMO_SPAN,
    MEMO_OWNER
};
enum { MEMO_SLOTS = 8192, TASK_FILES = 61, MAX_REASONS = 32 };

// Who is kept waiting by a hold: a thread, and if it has a GVL, all that share that.
typedef struct {
    u64 process, addresses[2]; // of the thread, and of the GVL's home or else 0
} Held;

typedef struct {
    cpu_set_t allowed;
    int cpu, avoided, policy;
    bool may_raise, is_raised, is_displacing;
    i64 since_ns, next_tick_ns, asleep_ns;
    i64 clocked_ns, unclocked_ns; // our CPU clock when it was last read, and the holds since then
    i64 switch_ns; // what a switch of threads has lately taken, which in a virtual machine varies threefold
    i64 paid_off_ns[CPU_SETSIZE]; // when each CPU's budget will have earned all that we have taken of it
    Map held_paid_off_ns;         // the same for each thread and GVL, since those move from CPU to CPU
    Held held;
} Affinity;

typedef struct {
    i64 thread, process, tid, status, reasons, capture;
    u64 address, home;
    bool has_tags;
    size_t stores_at, tags_at, frames_at, displaced_at, end; // within Core.notice_bytes
    GcState gc;
} Notice;

typedef struct {
    bool keeps_off, has_own_thread, reads_tags, watches, wants_frames, captures;
    i64 period_ns, start_ns, longest_tick_ns;
} Settings;

// The thread that is being read.
typedef struct {
    Process *process;
    Thread *thread;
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

typedef struct Core Core;
struct Core {
    Settings settings;
    // Returns how many bytes it could read, or -1 if the process has gone.
    i64 (*read)(Core *core, Process *process, const Span *spans, size_t count, uint8_t *into, size_t size);
    i64 (*ask)(Core *core, Process *process, Question question, u64 a, u64 b, u64 c);
    Buffer processes; // of Process *
    Affinity affinity;
    Counters counters;
    Reading reading;
    Ring ring;
    Buffer displaced;
    Copy copies[2], *copy, *spare;
    Buffer envs, spans, scratch, found, heads;
    uint8_t joined[FEW_SPANS / 2 * JOINED_BYTES];
    Buffer codes, owners, iseq_bytes, nodes, deferred;
    size_t codes_taken, owners_taken, nodes_taken;
    Map shared_codes, shared_owners, branches;
    Buffer rows, notices, notice_bytes;
    struct {
        const char *reason;
        i64 count;
    } failures[MAX_REASONS];
    const char *reason; // of the latest failure
    Memo memos[MEMO_SLOTS];
    struct {
        i64 tag;
        int descriptor;
    } task_files[TASK_FILES];
    int births_file;
    i64 newest_pid, last_thread_key, slot, due_ns, naming_due_ns, give_up_ns;
    Lateness lateness;
    i64 own_cpu_ns; // when periods were last missed
    u64 ticks, random;
    bool is_urgent, has_failed;
    atomic_bool is_interrupted;
};

static inline bool fail(Core *core, const char *reason) {
    core->reason = reason;
    return false;
}

// Passes on whether an allocation succeeded. If not, the run ends with a MemoryError.
static inline bool allocated(Core *core, bool has_succeeded) {
    core->has_failed |= !has_succeeded;
    return has_succeeded || fail(core, "no memory");
}

// A fixed cache, in which a new entry replaces an old one. `recall` gives NULL for a miss.
const u64 *recall(Core *core, const Process *process, int kind, u64 key, u64 epoch);
u64 *remember(Core *core, const Process *process, int kind, u64 key, u64 epoch);

// kernel.c

i64 now_ns(void);
i64 own_cpu_ns(void);
i64 thread_cpu_ns(void);
i64 read_live(i64 pid, const Span *spans, size_t count, const struct iovec *places, size_t place_count);
size_t read_prefix(Core *core, Process *process, const Span *spans, size_t count, void *into);
bool read_spans(Core *core, Process *process, const Span *spans, size_t count, void *into);
bool read_bytes(Core *core, Process *process, u64 address, u64 size, void *into);
i64 ask(Core *core, Process *process, Question question, u64 a, u64 b, u64 c);
int running_on(Core *core, const Process *process, i64 tid);
bool read_times(Core *core, const Process *process, Thread *thread);
u64 first_argument(Core *core, const Process *process, i64 tid);
u64 process_cpu_ns(const Process *process);
i64 newest_pid(Core *core);
void close_files(Core *core);

// affinity.c

void affinity_open(Core *core);
void affinity_close(Core *core);
bool enter_cpu(Core *core, bool may_raise);
void leave_cpu(Core *core);
void limit_hold(Core *core, u64 coming_bytes);
void limit_buffer_growth(Core *core, const Buffer *buffer, size_t coming_bytes);
void limit_map_growth(Core *core, const Map *map);
void sleep_until(Core *core, i64 wake_ns);

// copy.c

bool copy_thread(Core *core, Process *process, Thread *thread, Copy *copy);
u64 thread_word(const Process *process, const Copy *copy, u64 offset);
u64 context_word(const Process *process, const Copy *copy, const Fiber *fiber, u64 offset);

// gc.c

#define NO_MAJORS UINT64_MAX

bool read_gc(Core *core, Process *process, GcState *state);
u64 own_gc_flags(Core *core, Process *process, const Thread *thread);
u64 gc_progress(const Offsets *at, const GcState *state);
u64 reusable_from(const Offsets *at, const GcState *state);
bool is_major_marking(const Offsets *at, const GcState *state);
u64 swept_majors(const Offsets *at, const GcState *state);
void note_gc(Core *core, Process *process, const GcState *state);
bool may_have_reused(const Process *process, const GcState *before, const GcState *after);

// code.c

bool method_entry(Core *core, Process *process, u64 word, u64 *method);
bool find_code(Core *core, Process *process, u64 iseq, u64 word, i64 *id);
bool recheck_deferred(Core *core, Process *process);
bool name_owner(Core *core, const Owner *owner);
void free_codes(Core *core);

static inline Code *code_of(Core *core, i64 id) {
    return ITEMS(core->codes, Code) + (id - FIRST_CODE);
}

static inline Owner *owner_of(Core *core, i64 id) {
    return ITEMS(core->owners, Owner) + (id - 1);
}

// iseq.c

bool copy_iseq(Core *core, Process *process, const uint8_t *body, Code *code);

// unwind.c

bool unwind(Core *core, Process *process, bool is_exact, i64 *node);
bool call_sites_agree(Core *core, Process *process);
i64 without_unfilled_frame(Core *core, Process *process, i64 node);

// threads.c

bool poll_threads(Core *core, Process *process);
void poll_queues(Core *core, Process *process);
void wake_changed(Core *core, Process *process);
void wake(Core *core, Process *process, Thread *thread);
Thread *thread_at(const Process *process, u64 address);
void free_threads(Process *process);

// sample.c

void sample_thread(Core *core, Process *process, Thread *thread, bool is_owner);
void forget_sample(Core *core, Thread *thread);
bool recopy(Core *core, bool must_pause);

// capture.c

bool displace(Core *core, Ring ring);
bool displace_again(Core *core, bool may_wait);

// tick.c

Core *core_open(Settings settings);
void core_close(Core *core);
Process *add_process(Core *core, i64 key, i64 pid, i64 family, const Offsets *offsets);
Process *process_of(const Core *core, i64 key);
void remove_process(Core *core, Process *process);
void add_row(Core *core, i64 kind, i64 a, i64 b, i64 c);
bool is_within_limits(Core *core);
void take_tick(Core *core);
bool run_ticks(Core *core, i64 until_ns, i64 end_slot, i64 births_from_ns, i64 births_every_ns);
void forget_unwound(Core *core);
void forget_stacks(Core *core);

#endif
