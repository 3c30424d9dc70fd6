// The core as a Python type. rbsample/sampling/interface.py documents its methods.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "core.h"

#define MAX_FINGERPRINT_BYTES ((size_t)4 << 20)
#define MAX_C_STACK_BYTES (1 << 20)
#define MIN_PAGE_SIZE 4096

typedef struct {
    PyObject ob_base;
    Core *core;
    PyObject *delegates; // by the key of each process, which borrows its own
    bool is_ticking;
} CoreObject;

// Runs a statement with Python's GIL released.
#define TICKING(self, statement) \
    do { \
        (self)->is_ticking = true; \
        (self)->core->ring.tid = 0; \
        PyThreadState *saved = PyEval_SaveThread(); \
        statement; \
        PyEval_RestoreThread(saved); \
        (self)->is_ticking = false; \
    } while (0)

// After a callback has raised, the tick unwinds without calling another, and the exception is passed on.
static i64 read_by_callback(Core *core, Process *process, const Span *spans, size_t count, uint8_t *into,
                            size_t size) {
    if (core->has_failed) {
        return 0;
    }
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *data =
        PyObject_CallMethod(process->delegate, "read", "y#", spans, (Py_ssize_t)(count * sizeof(Span)));
    char *bytes = NULL;
    Py_ssize_t length = -1;
    if (!data || (data != Py_None && PyBytes_AsStringAndSize(data, &bytes, &length) < 0)) {
        core->has_failed = true;
        length = 0;
    }
    length = MIN(length, (Py_ssize_t)size);
    if (bytes && length > 0) {
        memcpy(into, bytes, (size_t)length);
    }
    Py_XDECREF(data);
    PyGILState_Release(gil);
    return length;
}

static i64 ask_delegate(Core *core, Process *process, Question question, u64 a, u64 b, u64 c) {
    static const char *const methods[] = {"host_tid", "fiber_offsets", "call_kind", "capture", "is_alive"};
    static const char *const formats[] = {"K", "KK", "K", "KKL", ""};
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *answer = PyObject_CallMethod(process->delegate, methods[question], formats[question], a, b, c);
    i64 number = answer ? PyLong_AsLongLong(answer) : 0;
    if (PyErr_Occurred()) {
        core->has_failed = true;
        number = 0;
    }
    Py_XDECREF(answer);
    PyGILState_Release(gil);
    return number;
}

static Core *idle_core(const CoreObject *self) {
    if (!self->core || self->is_ticking) {
        PyErr_SetString(PyExc_RuntimeError, "the core is closed, or within a tick");
        return NULL;
    }
    return self->core;
}

static Core *capturing_core(const CoreObject *self) {
    if (!self->core || !self->is_ticking || !self->core->reading.thread) {
        PyErr_SetString(PyExc_RuntimeError, "only a capture hook may call this");
        return NULL;
    }
    return self->core;
}

static PyObject *result_of(const Core *core, PyObject *result) {
    if (core->has_failed) {
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    }
    return Py_NewRef(result);
}

// Takes over `value`, which may be NULL after an error.
static bool set_item(PyObject *dict, const char *key, PyObject *value) {
    bool is_set = dict && value && PyDict_SetItemString(dict, key, value) == 0;
    Py_XDECREF(value);
    return is_set;
}

static bool attribute(PyObject *object, const char *name, u64 *number) {
    PyObject *value = PyObject_GetAttrString(object, name);
    *number = value ? PyLong_AsUnsignedLongLongMask(value) : 0;
    Py_XDECREF(value);
    return !PyErr_Occurred();
}

static PyObject *bytes_of(const Buffer *buffer, size_t start, size_t end) {
    return PyBytes_FromStringAndSize(end > start ? (const char *)buffer->data + start : "",
                                     (Py_ssize_t)(end - start));
}

// The sizes of the spans must add up to that of the data, since a later read relies on it.
// A fingerprint as Python passes it.
typedef struct {
    const char *spans, *data;
    Py_ssize_t spans_size, size;
} Given;
#define FIELDS_OF(given) &(given).spans, &(given).spans_size, &(given).data, &(given).size

static bool set_fingerprint(Fingerprint *fingerprint, Given given) {
    size_t spans_size = (size_t)given.spans_size;
    size_t size = (size_t)given.size;
    size_t left = size;
    bool is_sound = spans_size % sizeof(Span) == 0 && size <= MAX_FINGERPRINT_BYTES;
    for (size_t at = 0; is_sound && at < spans_size; at += sizeof(Span)) {
        u64 length = word_at((const uint8_t *)given.spans, spans_size, at + WORD);
        is_sound = length <= left;
        left -= length;
    }
    fingerprint->spans.size = fingerprint->data.size = 0;
    if (is_sound && !left && buffer_append(&fingerprint->data, given.data, size) &&
        buffer_append(&fingerprint->spans, given.spans, spans_size)) {
        return true;
    }
    fingerprint->spans.size = fingerprint->data.size = 0;
    return false;
}

static int core_init(CoreObject *self, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    long long period = 0;
    long long start = 0;
    long long longest_tick = 0;
    int flags[6];
    if (!PyArg_ParseTuple(arguments, "(LLppppppL)", &period, &start, &flags[0], &flags[1], &flags[2],
                          &flags[3], &flags[4], &flags[5], &longest_tick)) {
        return -1;
    }
    if (self->delegates || period <= 0) {
        PyErr_SetString(PyExc_ValueError, "a core is made once, with a period");
        return -1;
    }
    self->delegates = PyDict_New();
    self->core = core_open(
        (Settings){flags[0], flags[1], flags[2], flags[3], flags[4], flags[5], period, start, longest_tick});
    if (!self->core || !self->delegates) {
        PyErr_NoMemory();
        return -1;
    }
    self->core->read = read_by_callback;
    self->core->ask = ask_delegate;
    return 0;
}

static PyObject *core_close_method(CoreObject *self, PyObject *Py_UNUSED(arguments)) {
    if (self->core) {
        if (!idle_core(self)) {
            return NULL;
        }
        core_close(self->core);
        self->core = NULL;
        PyDict_Clear(self->delegates);
    }
    Py_RETURN_NONE;
}

static void core_dealloc(CoreObject *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    if (self->core) {
        self->core->affinity.avoided = NOWHERE; // this may be another thread, whose affinity is not ours
        core_close(self->core);
    }
    Py_XDECREF(self->delegates);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *core_add_process(CoreObject *self, PyObject *arguments) {
    PyObject *key = NULL;
    long long pid = 0;
    long long family = 0;
    PyObject *given = NULL;
    PyObject *delegate = NULL;
    int reads_by_callback = 0;
    Core *core = idle_core(self);
    if (!core || !PyArg_ParseTuple(arguments, "O!LLOOp", &PyLong_Type, &key, &pid, &family, &given, &delegate,
                                   &reads_by_callback)) {
        return NULL;
    }
    static const char *const names[] = {
#define NAME(name) #name,
        OFFSETS(NAME)
#undef NAME
    };
    u64 numbers[sizeof names / sizeof names[0]];
    for (size_t index = 0; index < sizeof names / sizeof names[0]; index++) {
        if (!attribute(given, names[index], &numbers[index])) {
            return NULL;
        }
    }
    Offsets offsets;
    memcpy(&offsets, numbers, sizeof offsets);
    i64 number = (i64)PyLong_AsUnsignedLongLongMask(key);
    Process *process = process_of(core, number) ? NULL : add_process(core, number, pid, family, &offsets);
    if (!process) {
        return PyErr_Format(PyExc_ValueError, "a key that is in use, or a struct of a size that no Ruby has");
    }
    if (PyDict_SetItem(self->delegates, key, delegate) < 0) {
        remove_process(core, process);
        return NULL;
    }
    process->delegate = delegate;
    process->reads_by_callback = reads_by_callback;
    Py_RETURN_NONE;
}

static PyObject *core_remove_process(CoreObject *self, PyObject *key) {
    Core *core = idle_core(self);
    Process *process = core ? process_of(core, (i64)PyLong_AsUnsignedLongLongMask(key)) : NULL;
    if (process) {
        remove_process(core, process);
        PyDict_DelItem(self->delegates, key);
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *core_defer_naming(CoreObject *self, PyObject *arguments) {
    long long key = 0;
    int microseconds = 0;
    Core *core = idle_core(self);
    if (!core || !PyArg_ParseTuple(arguments, "Li", &key, &microseconds)) {
        return NULL;
    }
    Process *process = process_of(core, key);
    if (process) {
        process->defer_ns = (i64)microseconds * 1000;
    }
    Py_RETURN_NONE;
}

static PyObject *core_run(CoreObject *self, PyObject *arguments) {
    long long until = 0;
    long long end_slot = 0;
    long long births_from = 0;
    long long births_every = 0;
    Core *core = idle_core(self);
    if (!core || !PyArg_ParseTuple(arguments, "LLLL", &until, &end_slot, &births_from, &births_every)) {
        return NULL;
    }
    bool has_births = false;
    TICKING(self, has_births = run_ticks(core, until, end_slot, births_from, births_every));
    return result_of(core, has_births ? Py_True : Py_False);
}

static PyObject *core_tick(CoreObject *self, PyObject *Py_UNUSED(arguments)) {
    Core *core = idle_core(self);
    if (!core) {
        return NULL;
    }
    TICKING(self, (take_tick(core), leave_cpu(core)));
    return result_of(core, Py_None);
}

static PyObject *core_interrupt(CoreObject *self, PyObject *Py_UNUSED(arguments)) {
    if (self->core) {
        atomic_store(&self->core->is_interrupted, true);
    }
    Py_RETURN_NONE;
}

static PyObject *take_owners(Core *core) {
    PyObject *owners = PyList_New((Py_ssize_t)(COUNT(core->owners, Owner) - core->owners_taken));
    for (Py_ssize_t index = 0; owners && core->owners_taken < COUNT(core->owners, Owner); index++) {
        i64 id = (i64)++core->owners_taken;
        const Code *code = code_of(core, owner_of(core, id)->code);
        PyObject *item = Py_BuildValue("(LLK)", id, code->process, code->identity.owner);
        if (!item || PyList_SetItem(owners, index, item) < 0) {
            Py_CLEAR(owners);
        }
    }
    return owners;
}

static PyObject *take_codes(Core *core) {
    const Buffer *bytes = &core->iseq_bytes;
    PyObject *codes = PyList_New((Py_ssize_t)(COUNT(core->codes, Code) - core->codes_taken));
    for (Py_ssize_t index = 0; codes && core->codes_taken < COUNT(core->codes, Code); index++) {
        i64 id = FIRST_CODE + (i64)core->codes_taken++;
        const Code *code = code_of(core, id);
        const Identity *it = &code->identity;
        const size_t *at = code->iseq_parts;
        PyObject *item = Py_BuildValue("(LLLKKKK(NNNNN))", id, code->process, code->owner, it->iseq, it->type,
                                       it->function, it->id, bytes_of(bytes, at[0], at[1]),
                                       bytes_of(bytes, at[1], at[2]), bytes_of(bytes, at[2], at[3]),
                                       bytes_of(bytes, at[3], at[4]), bytes_of(bytes, at[4], at[5]));
        if (!item || PyList_SetItem(codes, index, item) < 0) {
            Py_CLEAR(codes);
        }
    }
    return codes;
}

static PyObject *take_notices(const Core *core) {
    const Buffer *bytes = &core->notice_bytes;
    PyObject *notices = PyList_New((Py_ssize_t)COUNT(core->notices, Notice));
    for (size_t index = 0; notices && index < COUNT(core->notices, Notice); index++) {
        const Notice *it = &ITEMS(core->notices, Notice)[index];
        PyObject *item =
            Py_BuildValue("(LLKKLLLLNNNy#N)", it->thread, it->process, it->address, it->home, it->tid,
                          it->status, it->reasons, it->capture, bytes_of(bytes, it->stores_at, it->tags_at),
                          it->has_tags ? bytes_of(bytes, it->tags_at, it->frames_at) : Py_NewRef(Py_None),
                          bytes_of(bytes, it->frames_at, it->displaced_at), &it->gc,
                          (Py_ssize_t)sizeof it->gc, bytes_of(bytes, it->displaced_at, it->end));
        if (!item || PyList_SetItem(notices, (Py_ssize_t)index, item) < 0) {
            Py_CLEAR(notices);
        }
    }
    return notices;
}

static PyObject *take_failures(Core *core) {
    PyObject *failures = PyDict_New();
    for (int index = 0; index < MAX_REASONS && core->failures[index].reason; index++) {
        if (!set_item(failures, core->failures[index].reason,
                      PyLong_FromLongLong(core->failures[index].count))) {
            Py_CLEAR(failures);
        }
    }
    memset(core->failures, 0, sizeof core->failures);
    return failures;
}

static PyObject *core_take(CoreObject *self, PyObject *Py_UNUSED(arguments)) {
    Core *core = idle_core(self);
    if (!core) {
        return NULL;
    }
    PyObject *taken =
        Py_BuildValue("(NNNNNN)", bytes_of(&core->rows, 0, core->rows.size),
                      bytes_of(&core->nodes, core->nodes_taken * sizeof(Node), core->nodes.size),
                      take_owners(core), take_codes(core), take_notices(core), take_failures(core));
    core->rows.size = core->notices.size = 0;
    core->nodes_taken = COUNT(core->nodes, Node);
    buffer_free(&core->notice_bytes);
    buffer_free(&core->iseq_bytes);
    core->codes_taken = COUNT(core->codes, Code); // even if there was no memory for them
    core->is_urgent = false;
    core->naming_due_ns = INT64_MAX;
    return taken;
}

static PyObject *core_name_owner(CoreObject *self, PyObject *arguments) {
    long long id = 0;
    Given name = {0};
    int is_permanent = 0;
    Core *core = idle_core(self);
    if (!core || !PyArg_ParseTuple(arguments, "L|(y#y#)p", &id, FIELDS_OF(name), &is_permanent)) {
        return NULL;
    }
    if (id < 1 || id > (i64)core->owners_taken) {
        return PyErr_Format(PyExc_ValueError, "no owner has the id %lld", id);
    }
    Owner *owner = owner_of(core, id);
    self->is_ticking = true; // it may read through a callback
    owner->is_named = name.data && set_fingerprint(&owner->name, name) && name_owner(core, owner);
    owner->is_void = !owner->is_named;
    owner->is_permanent = is_permanent;
    self->is_ticking = false;
    return result_of(core, owner->is_named ? Py_True : Py_False);
}

// For a change that the stacks already unwound must learn of. NULL if an exception has been raised.
static Code *changing_code(Core *core, long long id) {
    if (id < FIRST_CODE || id >= FIRST_CODE + (i64)core->codes_taken) {
        PyErr_Format(PyExc_ValueError, "no code has the id %lld", id);
        return NULL;
    }
    forget_unwound(core);
    return code_of(core, id);
}

static PyObject *core_watch(CoreObject *self, PyObject *arguments) {
    long long id = 0;
    unsigned long long first_local = 0;
    Core *core = idle_core(self);
    Code *code =
        core && PyArg_ParseTuple(arguments, "LK", &id, &first_local) ? changing_code(core, id) : NULL;
    if (!code) {
        return NULL;
    }
    code->is_watched = true;
    code->first_local = first_local;
    Py_RETURN_NONE;
}

static PyObject *core_discard(CoreObject *self, PyObject *arguments) {
    long long id = 0;
    Core *core = idle_core(self);
    Code *code = core && PyArg_ParseTuple(arguments, "L", &id) ? changing_code(core, id) : NULL;
    if (!code) {
        return NULL;
    }
    code->is_void = true;
    Py_RETURN_NONE;
}

static PyObject *core_set_tags(CoreObject *self, PyObject *arguments) {
    long long key = 0;
    unsigned long long address = 0;
    Given tags = {0};
    Core *core = idle_core(self);
    if (!core || !PyArg_ParseTuple(arguments, "LKy#z#", &key, &address, FIELDS_OF(tags))) {
        return NULL;
    }
    Process *process = process_of(core, key);
    Thread *thread = process ? thread_at(process, address) : NULL;
    if (thread && (!set_fingerprint(&thread->tags, tags) || !tags.data)) {
        thread->stores_hash = 0;
        wake(core, process, thread);
    }
    return result_of(core, Py_None);
}

static PyObject *core_wake(CoreObject *self, PyObject *arguments) {
    long long key = 0;
    unsigned long long address = 0;
    int is_asked_for = 0;
    Core *core = idle_core(self);
    if (!core || !PyArg_ParseTuple(arguments, "LKp", &key, &address, &is_asked_for)) {
        return NULL;
    }
    Process *process = process_of(core, key);
    Thread *thread = process ? thread_at(process, address) : NULL;
    if (thread) {
        thread->is_asked_for |= is_asked_for;
        wake(core, process, thread);
    }
    return result_of(core, Py_None);
}

static PyObject *core_forget(CoreObject *self, PyObject *Py_UNUSED(arguments)) {
    Core *core = idle_core(self);
    if (!core) {
        return NULL;
    }
    forget_stacks(core);
    return result_of(core, Py_None);
}

static PyObject *core_counters(CoreObject *self, PyObject *Py_UNUSED(arguments)) {
    const Core *core = idle_core(self);
    PyObject *counters = core ? PyDict_New() : NULL;
#define SET(name) &&set_item(counters, #name, PyLong_FromLongLong(core->counters.name))
    if (!(counters COUNTERS(SET))) {
        Py_CLEAR(counters);
    }
#undef SET
    return counters;
}

static PyObject *core_move_to_thread(CoreObject *self, PyObject *Py_UNUSED(arguments)) {
    Core *core = capturing_core(self);
    return core ? PyBool_FromLong(enter_cpu(core, false)) : NULL;
}

static PyObject *core_recopy(CoreObject *self, PyObject *Py_UNUSED(arguments)) {
    Core *core = capturing_core(self);
    return core ? result_of(core, recopy(core, false) ? Py_True : Py_False) : NULL;
}

static PyObject *core_displace(CoreObject *self, PyObject *arguments) {
    PyObject *address = NULL;
    int page = 0;
    int sp_at = 0;
    int size = 0;
    unsigned long long limit = 0;
    Core *core = capturing_core(self);
    if (!core || !PyArg_ParseTuple(arguments, "OiiiK", &address, &page, &sp_at, &size, &limit)) {
        return NULL;
    }
    const uint8_t *pages = PyLong_AsVoidPtr(address);
    if (!pages || page < MIN_PAGE_SIZE || size < 0 || size > MAX_C_STACK_BYTES) {
        return PyErr_Format(PyExc_ValueError, "no ring, or a stack that is too large");
    }
    if (!displace(core, (Ring){pages, (u64)page, (u64)sp_at, (u64)size, .limit = limit})) {
        return result_of(core, Py_None);
    }
    return bytes_of(&core->displaced, 0, core->displaced.size);
}

// Python's tables hold every function as one type.
#define METHOD(name, function, flags) {name, (PyCFunction)(void (*)(void))(function), flags, NULL}

static PyMethodDef core_methods[] = {
    METHOD("add_process", core_add_process, METH_VARARGS),
    METHOD("remove_process", core_remove_process, METH_O),
    METHOD("defer_naming", core_defer_naming, METH_VARARGS),
    METHOD("run", core_run, METH_VARARGS),
    METHOD("tick", core_tick, METH_NOARGS),
    METHOD("interrupt", core_interrupt, METH_NOARGS),
    METHOD("take", core_take, METH_NOARGS),
    METHOD("name_owner", core_name_owner, METH_VARARGS),
    METHOD("watch", core_watch, METH_VARARGS),
    METHOD("discard", core_discard, METH_VARARGS),
    METHOD("set_tags", core_set_tags, METH_VARARGS),
    METHOD("wake", core_wake, METH_VARARGS),
    METHOD("forget", core_forget, METH_NOARGS),
    METHOD("counters", core_counters, METH_NOARGS),
    METHOD("move_to_thread", core_move_to_thread, METH_NOARGS),
    METHOD("recopy", core_recopy, METH_NOARGS),
    METHOD("displace", core_displace, METH_VARARGS),
    METHOD("close", core_close_method, METH_NOARGS),
    {0},
};

static PyType_Slot core_slots[] = {
    {Py_tp_init, (void *)core_init},
    {Py_tp_dealloc, (void *)core_dealloc},
    {Py_tp_methods, core_methods},
    {0},
};

static PyType_Spec core_spec = {"rbsample._core._compiled.Core", sizeof(CoreObject), 0, Py_TPFLAGS_DEFAULT,
                                core_slots};

// Naming a class or a request takes several reads, each of which costs three times as much through ctypes.
static PyObject *read_memory(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int pid = 0;
    const char *spans = NULL;
    Py_ssize_t spans_size = 0;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(arguments, "iy#n", &pid, &spans, &spans_size, &size)) {
        return NULL;
    }
    PyObject *data = PyBytes_FromStringAndSize(NULL, size);
    if (!data) {
        return NULL;
    }
    char *bytes = PyBytes_AsString(data);
    i64 copied = read_live(pid, (const void *)spans, (size_t)spans_size / sizeof(Span),
                           &(struct iovec){bytes, (size_t)size}, 1);
    if (copied == size) {
        return data;
    }
    PyObject *prefix = copied < 0 ? Py_NewRef(Py_None) : PyBytes_FromStringAndSize(bytes, copied);
    Py_DECREF(data);
    return prefix;
}

static PyMethodDef functions[] = {METHOD("read", read_memory, METH_VARARGS), {0}};

static PyModuleDef module_definition = {PyModuleDef_HEAD_INIT, .m_name = "rbsample._core._compiled",
                                        .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__compiled(void) {
    PyObject *module = PyModule_Create(&module_definition);
    PyObject *type = module ? PyType_FromSpec(&core_spec) : NULL;
    if (!type || PyModule_AddObjectRef(module, "Core", type) < 0) {
        Py_CLEAR(module);
    }
    Py_XDECREF(type);
    return module;
}
