// The code cache: an id for each pair of an iseq and a method entry, for as long as the GC leaves them be.
// Twin: rbsample/ruby/stack/code_cache.py.
#include "core.h"

#define MAX_CODES 400000
#define MAX_ISEQ_BYTES ((size_t)128 << 20) // that Python has not yet taken
#define USUAL_ISEQ_BYTES (16 << 10)        // at most; the read of a larger one has its own limit
#define PROMPT_NAMING_NS 30000000000       // of owners, after one could not be named in time
#define METHOD_SPANS 3
#define RECHECKS_PER_READ (FEW_SPANS / METHOD_SPANS)
#define NO_EPOCH UINT64_MAX

// An entry of Process.codes: the id, the age of its objects, and the epoch in which it was checked.
#define ID_BITS 23
#define ID_MASK (((u64)1 << ID_BITS) - 1)
#define AGE_MASK 3
#define EPOCH_SHIFT (ID_BITS + 2)

// A minor collection leaves old objects alone.
typedef enum { YOUNG, YOUNG_METHOD, OLD } Age; // YOUNG_METHOD: all is old but the method entry

// What a read of an identity finds besides.
typedef struct {
    Age age;
    bool has_old_owner;
    const uint8_t *body;
    uint8_t bytes[2 * MAX_STRUCT + 3 * SLOT_SIZE];
} Structs;

// The method entry that the word of an environment names, or 0 if it holds a lexical scope instead.
bool method_entry(Core *core, Process *process, u64 word, u64 *method) {
    const Offsets *at = &process->at;
    const u64 *known = recall(core, process, MEMO_METHOD, word, process->memo_epoch);
    *method = known ? *known : word;
    for (int hops = 0; !known && *method; hops++) {
        uint8_t slot[SLOT_SIZE];
        if (!read_bytes(core, process, *method, SLOT_SIZE, slot)) {
            return false;
        }
        u64 type = word_at(slot, SLOT_SIZE, 0) & at->imemo_mask;
        if (type == at->imemo_method) {
            break;
        }
        if (type != at->imemo_svar && type != at->imemo_cref) {
            return fail(core, "an environment without a method entry");
        }
        *method = type == at->imemo_svar && !hops ? word_at(slot, SLOT_SIZE, at->svar_method) : 0;
    }
    *remember(core, process, MEMO_METHOD, word, process->memo_epoch) = *method;
    return true;
}

static u64 shown_owner(const Offsets *at, const uint8_t *method, const uint8_t *definition, size_t size) {
    u64 original = word_at(definition, size, at->definition_owner);
    bool is_alias =
        word_at(method, SLOT_SIZE, at->method_called_id) != word_at(definition, size, at->definition_id);
    return original && is_alias ? original : word_at(method, SLOT_SIZE, at->method_owner);
}

// Reads the structs that `known` has addresses for. Once those are all known, that takes one call.
static bool read_identity(Core *core, Process *process, const Identity *known, Identity *found,
                          Structs *read) {
    const Offsets *at = &process->at;
    Span spans[] = {{known->iseq, known->iseq ? SLOT_SIZE : 0},
                    {known->body, known->body ? at->body_size : 0},
                    {known->method, known->method ? SLOT_SIZE : 0},
                    {known->definition, known->definition ? at->definition_size : 0},
                    {known->owner, is_pointer(known->owner) ? 2 * WORD : 0}};
    if (!read_spans(core, process, spans, 5, read->bytes)) {
        return false;
    }
    const uint8_t *iseq = read->bytes;
    const uint8_t *body = iseq + spans[0].size;
    const uint8_t *method = body + spans[1].size;
    const uint8_t *definition = method + spans[2].size;
    const uint8_t *owner = definition + spans[3].size;
    u64 iseq_flags = word_at(iseq, spans[0].size, 0);
    u64 method_flags = word_at(method, spans[2].size, 0);
    if ((known->iseq && (iseq_flags & at->imemo_mask) != at->imemo_iseq) ||
        (known->method && (method_flags & at->imemo_mask) != at->imemo_method)) {
        return fail(core, "a frame whose code is no code");
    }
    u64 calls = (u64)(uint32_t)word_at(body, spans[1].size, at->body_call_count) +
                2 * (u64)(uint32_t)word_at(body, spans[1].size, at->body_keyword_call_count);
    u64 type = known->body ? (uint32_t)word_at(body, spans[1].size, at->body_type) : ABSENT;
    *found = (Identity){
        .iseq = known->iseq,
        .body = word_at(iseq, spans[0].size, at->iseq_body),
        .is_method = type == at->body_type_method,
        .parent = type == at->body_type_eval ? 0 : word_at(body, spans[1].size, at->body_parent_iseq),
        .start = word_at(body, spans[1].size, at->body_code),
        .words = (uint32_t)word_at(body, spans[1].size, at->body_code_words),
        .calls = word_at(body, spans[1].size, at->body_calls),
        .calls_size = calls * at->call_size,
        .owner = known->method ? shown_owner(at, method, definition, spans[3].size) : known->owner,
        .owner_class = word_at(owner, spans[4].size, WORD),
        .method = known->method,
        .definition = word_at(method, spans[2].size, at->method_definition),
        .called_id = word_at(method, spans[2].size, at->method_called_id),
        .type = word_at(definition, spans[3].size, 0) & at->definition_type_mask,
        .function = word_at(definition, spans[3].size, at->definition_code),
        .id = word_at(definition, spans[3].size, at->definition_id),
        .serial = word_at(definition, spans[3].size, at->definition_serial),
        .is_shared = (word_at(definition, spans[3].size, 0) & at->definition_sharing_mask) != 0,
    };
    u64 old = at->flag_old;
    read->body = body;
    read->has_old_owner = !spans[4].size || (word_at(owner, spans[4].size, 0) & old) == old;
    bool is_old = read->has_old_owner && (!known->iseq || (iseq_flags & old) == old);
    read->age = !is_old ? YOUNG : known->method && (method_flags & old) != old ? YOUNG_METHOD : OLD;
    return true;
}

// Within it, an object of this age stays put.
static u64 epoch_of(const Process *process, bool is_old) {
    return is_old ? 2 * process->major_epoch : 2 * process->epoch + 1;
}

static bool reads_as(Core *core, Process *process, const Buffer *spans, const Buffer *expected) {
    core->found.size = 0;
    uint8_t *found = buffer_extend(&core->found, expected->size);
    return !expected->size || (allocated(core, found) &&
                               read_spans(core, process, ITEMS(*spans, Span), COUNT(*spans, Span), found) &&
                               memcmp(found, expected->data, expected->size) == 0);
}

// Much code shares the bytes that name a file, so each span is read once an epoch.
static bool iseq_names_hold(Core *core, Process *process, const Fingerprint *fingerprint, Age age) {
    u64 epoch = epoch_of(process, age != YOUNG);
    const uint8_t *expected = fingerprint->data.data;
    core->spans.size = core->scratch.size = 0;
    for (size_t index = 0; index < COUNT(fingerprint->spans, Span); index++) {
        const Span *span = &ITEMS(fingerprint->spans, Span)[index];
        const u64 *known = recall(core, process, MEMO_SPAN, span->address, epoch);
        if (!(known && *known == hash_bytes(span->size, expected, span->size)) &&
            !allocated(core, buffer_append(&core->spans, span, sizeof *span) &&
                                 buffer_append(&core->scratch, expected, span->size))) {
            return false;
        }
        expected += span->size;
    }
    if (!reads_as(core, process, &core->spans, &core->scratch)) {
        return false;
    }
    const Span *due = ITEMS(core->spans, Span);
    for (size_t index = 0, at = 0; index < COUNT(core->spans, Span); at += due[index++].size) {
        *remember(core, process, MEMO_SPAN, due[index].address, epoch) =
            hash_bytes(due[index].size, core->scratch.data + at, due[index].size);
    }
    return true;
}

// Many methods share an owner, so its name is read once an epoch.
static bool owner_holds(Core *core, Process *process, i64 id, bool is_old) {
    u64 epoch = epoch_of(process, is_old);
    if (!id) {
        return true;
    }
    const Owner *owner = owner_of(core, id);
    if (!owner->is_named) {
        return !owner->is_void && code_of(core, owner->code)->process == process->key &&
               owner->epoch == epoch;
    }
    if (!recall(core, process, MEMO_OWNER, (u64)id, epoch) &&
        !reads_as(core, process, &owner->name.spans, &owner->name.data)) {
        return false;
    }
    remember(core, process, MEMO_OWNER, (u64)id, epoch);
    return true;
}

// A method entry, its definition, and the slot of `iseq` unless that is 0.
static size_t method_spans(const Offsets *at, const Identity *it, u64 iseq, Span spans[METHOD_SPANS]) {
    spans[0] = (Span){it->method, SLOT_SIZE};
    spans[1] = (Span){it->definition, at->definition_size};
    spans[2] = (Span){iseq, iseq ? SLOT_SIZE : 0};
    return SLOT_SIZE + spans[1].size + spans[2].size;
}

// `method` has what was read of `method_spans`.
static bool is_same_method(const Offsets *at, const Identity *it, u64 iseq, const uint8_t *method, Age *age) {
    const uint8_t *definition = method + SLOT_SIZE;
    const uint8_t *slot = definition + at->definition_size;
    u64 size = at->definition_size;
    u64 flags = word_at(method, SLOT_SIZE, 0);
    u64 iseq_flags = iseq ? word_at(slot, SLOT_SIZE, 0) : at->flag_old;
    *age = (iseq_flags & at->flag_old) != at->flag_old ? YOUNG
           : (flags & at->flag_old) != at->flag_old    ? YOUNG_METHOD
                                                       : OLD;
    return (flags & at->imemo_mask) == at->imemo_method &&
           shown_owner(at, method, definition, size) == it->owner &&
           word_at(method, SLOT_SIZE, at->method_definition) == it->definition &&
           word_at(method, SLOT_SIZE, at->method_called_id) == it->called_id &&
           (word_at(definition, size, 0) & at->definition_type_mask) == it->type &&
           word_at(definition, size, at->definition_code) == it->function &&
           word_at(definition, size, at->definition_id) == it->id &&
           word_at(definition, size, at->definition_serial) == it->serial &&
           ((word_at(definition, size, 0) & at->definition_sharing_mask) != 0) == it->is_shared &&
           (!iseq || ((iseq_flags & at->imemo_mask) == at->imemo_iseq &&
                      word_at(slot, SLOT_SIZE, at->iseq_body) == it->body));
}

static bool has_same_method(Core *core, Process *process, const Code *code, Age *age) {
    Span spans[METHOD_SPANS];
    uint8_t bytes[MAX_STRUCT + 2 * SLOT_SIZE];
    method_spans(&process->at, &code->identity, 0, spans);
    return read_spans(core, process, spans, METHOD_SPANS, bytes) &&
           is_same_method(&process->at, &code->identity, 0, bytes, age);
}

// A definition has a serial number that no later one gets, and keeps its iseq and that one's blocks alive.
static bool lives_with_definition(const Offsets *at, const Identity *it) {
    return it->serial && (!it->iseq || (it->type == at->definition_type_iseq &&
                                        (it->function == it->iseq || it->function == it->parent)));
}

// Of code that held just before a compaction that is still going on. Its names may have moved, and the pages
// that are being emptied can't be read. But only an object that has moved can have taken its address.
static bool is_not_displaced(Core *core, Process *process, const Identity *it) {
    Identity found;
    Structs read;
    return !read_identity(core, process, &(Identity){.iseq = it->iseq, .method = it->method}, &found,
                          &read) ||
           (found.body == it->body && found.definition == it->definition && found.owner == it->owner &&
            found.called_id == it->called_id);
}

// `age` and `checked` are what this process last found, or YOUNG if only another one has seen the code.
static bool is_unchanged(Core *core, Process *process, i64 id, u64 checked, Age *age) {
    const Code *code = code_of(core, id);
    const Identity *it = &code->identity;
    u64 major_epoch = process->major_epoch_before_compaction;
    core->counters.cache_rechecks++;
    if (major_epoch && checked >= (*age == OLD ? major_epoch : process->epoch - 1)) {
        return is_not_displaced(core, process, it);
    }
    if (*age == YOUNG_METHOD && checked >= process->major_epoch) {
        return has_same_method(core, process, code, age);
    }
    if (*age != YOUNG && lives_with_definition(&process->at, it) && owner_of(core, code->owner)->is_named) {
        return allocated(core, buffer_append(&core->deferred, &id, sizeof id)); // for `recheck_deferred`
    }
    Identity found;
    Structs read;
    if (!read_identity(core, process, it, &found, &read) || memcmp(&found, it, sizeof found) != 0) {
        return false;
    }
    *age = read.age;
    return owner_holds(core, process, code->owner, read.has_old_owner) &&
           iseq_names_hold(core, process, &code->iseq_names, *age);
}

static bool trust(Core *core, Process *process, i64 id, Age age) {
    const Identity *identity = &code_of(core, id)->identity;
    if (identity->is_method) {
        const u64 *sole = recall(core, process, MEMO_SOLE, identity->iseq, process->major_epoch);
        u64 method = !sole || *sole == identity->method ? identity->method : 0;
        *remember(core, process, MEMO_SOLE, identity->iseq, process->major_epoch) = method;
    }
    u64 entry = (u64)id | (u64)age << ID_BITS | process->epoch << EPOCH_SHIFT;
    limit_map_growth(core, &process->codes);
    return allocated(core, map_set(&process->codes, identity->iseq, identity->method, entry));
}

static u64 shared_key(const Process *process, u64 method) {
    return method ^ (u64)process->family << 48;
}

// 0 unless the cache has it and it still holds. A process and its forks share what any of them has met.
static i64 cached_code(Core *core, Process *process, u64 iseq, u64 method) {
    u64 entry = map_get(&process->codes, iseq, method);
    i64 id = (i64)(entry ? entry & ID_MASK : map_get(&core->shared_codes, iseq, shared_key(process, method)));
    Age age = (Age)(entry >> ID_BITS & AGE_MASK);
    u64 checked = entry >> EPOCH_SHIFT;
    if (!id || code_of(core, id)->is_void) {
        return 0;
    }
    if (entry && checked >= (age == OLD ? process->major_epoch : process->epoch)) {
        return id;
    }
    bool holds = is_unchanged(core, process, id, checked, &age);
    return holds && trust(core, process, id, age) ? id : 0;
}

// Of a block, which compaction may have moved. 0 for a method.
static u64 block_of(const Identity *it) {
    return it->iseq == it->function ? 0 : it->iseq;
}

static bool have_same_methods(Core *core, Process *process, const i64 *ids, size_t count) {
    const Offsets *at = &process->at;
    Span spans[RECHECKS_PER_READ * METHOD_SPANS];
    size_t starts[RECHECKS_PER_READ + 1] = {0};
    for (size_t index = 0; index < count; index++) {
        const Identity *it = &code_of(core, ids[index])->identity;
        starts[index + 1] = starts[index] + method_spans(at, it, block_of(it), spans + index * METHOD_SPANS);
    }
    core->found.size = 0;
    uint8_t *found = buffer_extend(&core->found, starts[count]);
    bool holds = allocated(core, found) && read_spans(core, process, spans, count * METHOD_SPANS, found);
    for (size_t index = 0; holds && index < count; index++) {
        const Identity *it = &code_of(core, ids[index])->identity;
        Age age = YOUNG;
        holds = is_same_method(at, it, block_of(it), found + starts[index], &age) && age != YOUNG &&
                trust(core, process, ids[index], age);
    }
    return holds;
}

static bool have_same_owners(Core *core, Process *process, const i64 *ids, size_t count) {
    u64 epoch = epoch_of(process, true);
    i64 due[RECHECKS_PER_READ];
    size_t due_count = 0;
    bool holds = true;
    core->spans.size = core->scratch.size = 0;
    for (size_t index = 0; holds && index < count; index++) {
        const Code *code = code_of(core, ids[index]);
        i64 id = code->owner;
        const Fingerprint *name = &owner_of(core, id)->name;
        // A definition that is not shared has one owner, and keeps it.
        if ((code->identity.is_shared || !owner_of(core, id)->is_permanent) &&
            !recall(core, process, MEMO_OWNER, (u64)id, epoch)) {
            remember(core, process, MEMO_OWNER, (u64)id, epoch);
            due[due_count++] = id;
            holds = allocated(core, buffer_append(&core->spans, name->spans.data, name->spans.size) &&
                                        buffer_append(&core->scratch, name->data.data, name->data.size));
        }
    }
    holds = holds && reads_as(core, process, &core->spans, &core->scratch);
    for (size_t index = 0; !holds && index < due_count; index++) {
        remember(core, process, MEMO_OWNER, (u64)due[index], NO_EPOCH);
    }
    return holds;
}

// After a major collection, old code is first taken on trust and then checked together, in fewer calls than
// the twin's. False if some may have changed. That is checked in full when it is next met.
bool recheck_deferred(Core *core, Process *process) {
    size_t total = COUNT(core->deferred, i64);
    bool do_all_hold = true;
    for (size_t first = 0; first < total; first += RECHECKS_PER_READ) {
        const i64 *ids = ITEMS(core->deferred, i64) + first;
        size_t count = MIN(total - first, RECHECKS_PER_READ);
        if (have_same_methods(core, process, ids, count) && have_same_owners(core, process, ids, count)) {
            continue;
        }
        do_all_hold = false;
        for (size_t index = 0; index < count; index++) {
            const Identity *it = &code_of(core, ids[index])->identity;
            allocated(core, map_set(&process->codes, it->iseq, it->method,
                                    (u64)ids[index] | (u64)YOUNG << ID_BITS));
        }
    }
    core->deferred.size = 0;
    return do_all_hold;
}

// Of the code that was last added. A young owner may be freed at once. An old one can't be before a major
// collection, so its name can wait.
static bool find_owner(Core *core, Process *process, const Identity *it, bool is_old, i64 *id) {
    *id = (i64)map_get(&core->shared_owners, it->owner, (u64)process->family);
    if (*id && owner_holds(core, process, *id, is_old)) {
        return true;
    }
    Owner owner = {.can_wait = is_old && process->settled_majors != NO_MAJORS,
                   .code = FIRST_CODE + (i64)COUNT(core->codes, Code) - 1,
                   .reusable_from = reusable_from(&process->at, &core->copy->gc),
                   .epoch = epoch_of(process, is_old),
                   .collections = gc_progress(&process->at, &core->copy->gc) / 3,
                   .majors = process->settled_majors};
    if (!owner.can_wait || now_ns() < process->prompt_until_ns ||
        is_major_marking(&process->at, &core->copy->gc)) {
        core->naming_due_ns = 0;
    }
    *id = (i64)COUNT(core->owners, Owner) + 1;
    limit_buffer_growth(core, &core->owners, sizeof owner);
    limit_map_growth(core, &core->shared_owners);
    return allocated(core, buffer_append(&core->owners, &owner, sizeof owner) &&
                               map_set(&core->shared_owners, it->owner, (u64)process->family, (u64)*id));
}

static bool add_code(Core *core, Process *process, u64 iseq, u64 method, i64 *id) {
    Identity addresses;
    Code code = {.process = process->key};
    const Identity *identity = &code.identity;
    Structs read;
    core->counters.cache_misses++;
    if (!read_identity(core, process, &(Identity){.iseq = iseq, .method = method}, &addresses, &read) ||
        !read_identity(core, process, &addresses, &code.identity, &read)) {
        return false;
    }
    if (process->at.definition_owner != ABSENT && identity->owner != addresses.owner) { // of an alias
        addresses.owner = identity->owner;
        if (!read_identity(core, process, &addresses, &code.identity, &read)) {
            return false;
        }
    }
    if ((iseq && !identity->body) || (method && !identity->definition) || identity->body != addresses.body ||
        identity->definition != addresses.definition || identity->owner != addresses.owner) {
        return fail(core, "a frame whose code is no code");
    }
    bool is_ruby = method && identity->type == process->at.definition_type_iseq;
    if (!iseq && (!method || is_ruby)) {
        return fail(core, "a C frame without a C method");
    }
    if (identity->is_method && (!method || (is_ruby && identity->function != iseq))) {
        return fail(core, "a frame with another method's entry");
    }
    if (COUNT(core->codes, Code) >= MAX_CODES || core->iseq_bytes.size > MAX_ISEQ_BYTES) {
        return fail(core, "more code than the cache can hold");
    }
    *id = FIRST_CODE + (i64)COUNT(core->codes, Code);
    limit_buffer_growth(core, &core->codes, sizeof code);
    limit_buffer_growth(core, &core->iseq_bytes, USUAL_ISEQ_BYTES);
    if (!allocated(core, buffer_append(&core->codes, &code, sizeof code)) ||
        (method && !find_owner(core, process, identity, read.has_old_owner, &code_of(core, *id)->owner))) {
        return false;
    }
    bool is_copied = !iseq || copy_iseq(core, process, read.body, code_of(core, *id));
    core->naming_due_ns = MIN(core->naming_due_ns, is_copied ? now_ns() + process->defer_ns : 0);
    limit_map_growth(core, &core->shared_codes);
    return allocated(core, map_set(&core->shared_codes, iseq, shared_key(process, method), (u64)*id)) &&
           trust(core, process, *id, read.age);
}

// `word` is what the frame's environment has in place of a method.
bool find_code(Core *core, Process *process, u64 iseq, u64 word, i64 *id) {
    u64 method = 0;
    *id = cached_code(core, process, iseq, word);
    if (*id) {
        return true;
    }
    if (!method_entry(core, process, word, &method)) {
        return false;
    }
    *id = method == word ? 0 : cached_code(core, process, iseq, method);
    return *id || add_code(core, process, iseq, method, id);
}

static bool has_outlived_collections(Core *core, Process *process, const Owner *owner, const GcState *state) {
    // Whatever took its address after a collection is young until the next one.
    u64 collections = gc_progress(&process->at, state) / 3;
    bool has_seen_one_major = owner->can_wait && swept_majors(&process->at, state) == owner->majors + 1;
    const Code *code = code_of(core, owner->code);
    Identity found;
    Structs read;
    Age age = YOUNG;
    return collections <= (has_seen_one_major ? process->collections_before_major + 1 : owner->collections) &&
           read_identity(core, process, &(Identity){.owner = code->identity.owner}, &found, &read) &&
           read.has_old_owner && found.owner_class == code->identity.owner_class &&
           has_same_method(core, process, code, &age);
}

// Python has just read its name. False if, by then, another object may have had its address.
bool name_owner(Core *core, const Owner *owner) {
    Process *process = process_of(core, code_of(core, owner->code)->process);
    GcState state;
    if (!process || !read_gc(core, process, &state)) {
        return false;
    }
    note_gc(core, process, &state);
    // An epoch also ends if the counters were caught between two increments.
    bool has_seen_no_major =
        owner->epoch == epoch_of(process, true) || swept_majors(&process->at, &state) == owner->majors;
    if ((owner->can_wait && has_seen_no_major) || gc_progress(&process->at, &state) < owner->reusable_from ||
        has_outlived_collections(core, process, owner, &state)) {
        return true;
    }
    process->prompt_until_ns = now_ns() + PROMPT_NAMING_NS;
    return false;
}

void free_codes(Core *core) {
    for (size_t index = 0; index < COUNT(core->codes, Code); index++) {
        fingerprint_free(&ITEMS(core->codes, Code)[index].iseq_names);
    }
    for (size_t index = 0; index < COUNT(core->owners, Owner); index++) {
        fingerprint_free(&ITEMS(core->owners, Owner)[index].name);
    }
    buffer_free(&core->codes);
    buffer_free(&core->owners);
    buffer_free(&core->iseq_bytes);
    map_free(&core->shared_codes);
    map_free(&core->shared_owners);
    core->codes_taken = core->owners_taken = 0;
}
