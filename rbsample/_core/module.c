// The core as a Python type. rbsample/sampling/compiled/source.py is its only user.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "core.h"

#define KEPT_BYTES (1 << 20) // of a buffer that has been taken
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

// The answer is a number, or a number and some bytes.
static u64 ask_delegate(Core *core, Process *process, const Question *question) {
    PyGILState_STATE gil = PyGILState_Ensure();
    const char *format = (const char *[]){"", "K", "KK", "KKK"}[question->count];
    const u64 *numbers = question->numbers;
    PyObject *answer = question->bytes
                           ? PyObject_CallMethod(process->delegate, question->method, "KKy#", numbers[0],
                                                 numbers[1], question->bytes, (Py_ssize_t)question->size)
                           : PyObject_CallMethod(process->delegate, question->method, format, numbers[0],
                                                 numbers[1], numbers[2]);
    unsigned long long number = 0;
    const char *bytes = NULL;
    Py_ssize_t size = 0;
    if (answer && PyLong_Check(answer)) {
        number = PyLong_AsUnsignedLongLongMask(answer);
    } else if (answer && PyArg_ParseTuple(answer, "Ky#", &number, &bytes, &size)) {
        buffer_append(&core->reply, bytes, (size_t)size);
    }
    core->has_failed |= PyErr_Occurred() != NULL;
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

// A tuple of the byte strings that `add_part` has laid end to end.
static PyObject *parts_of(const Buffer *buffer, size_t start, size_t end) {
    Py_ssize_t count = 0;
    for (size_t at = start; at < end; at += WORD + word_at(buffer->data, end, at)) {
        count++;
    }
    PyObject *parts = PyTuple_New(count);
    for (Py_ssize_t index = 0; parts && index < count; index++) {
        size_t next = start + WORD + word_at(buffer->data, end, start);
        PyObject *part = bytes_of(buffer, start + WORD, MIN(next, end));
        if (!part || PyTuple_SetItem(parts, index, part) < 0) {
            Py_CLEAR(parts);
        }
        start = next;
    }
    return parts;
}

static void clear(Buffer *buffer) {
    if (buffer->size > KEPT_BYTES) {
        buffer_free(buffer);
    }
    buffer->size = 0;
}

static int core_init(CoreObject *self, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    long long times[3];
    int flags[4];
    const char *clues = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(arguments, "LLLppppy#", &times[0], &times[1], &times[2], &flags[0], &flags[1],
                          &flags[2], &flags[3], &clues, &size)) {
        return -1;
    }
    if (self->delegates || times[0] <= 0) {
        PyErr_SetString(PyExc_ValueError, "a core is made once, with a period");
        return -1;
    }
    self->delegates = PyDict_New();
    self->core = core_open((Settings){flags[0], flags[1], flags[2], flags[3], times[0], times[1], times[2]});
    if (!self->core || !self->delegates) {
        PyErr_NoMemory();
        return -1;
    }
    for (const char *clue = clues; clue < clues + size; clue += strlen(clue) + 1) {
        add_part(&self->core->clues, clue, strlen(clue));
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
        hold_close(self->core);
        core_close(self->core);
        self->core = NULL;
        PyDict_Clear(self->delegates);
    }
    Py_RETURN_NONE;
}

static void core_dealloc(CoreObject *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    if (self->core) {
        core_close(self->core);
    }
    Py_XDECREF(self->delegates);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *core_add_process(CoreObject *self, PyObject *arguments) {
    PyObject *key = NULL;
    long long pid = 0;
    const char *counters = NULL;
    Py_ssize_t size = 0;
    PyObject *given = NULL;
    PyObject *delegate = NULL;
    int reads_by_callback = 0;
    int pidfd = 0;
    Core *core = idle_core(self);
    if (!core || !PyArg_ParseTuple(arguments, "O!LOy#Op|i", &PyLong_Type, &key, &pid, &given, &counters,
                                   &size, &delegate, &reads_by_callback, &pidfd)) {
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
    Process *process = process_of(core, number) ? NULL : add_process(core, number, pid, &offsets);
    if (!process) {
        return PyErr_Format(PyExc_ValueError, "a key that is in use, or a struct of a size that no Ruby has");
    }
    if (PyDict_SetItem(self->delegates, key, delegate) < 0) {
        remove_process(core, process);
        return NULL;
    }
    process->counter_count = (size_t)size <= sizeof process->counters ? (size_t)size / WORD : 0;
    memcpy(process->counters, counters, process->counter_count * WORD);
    process->delegate = delegate;
    process->pidfd = pidfd;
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

// From now on, slots have another length and count from another start. Every tick must have been taken.
static PyObject *core_pace(CoreObject *self, PyObject *arguments) {
    long long period = 0;
    long long start = 0;
    Core *core = idle_core(self);
    if (!core || !PyArg_ParseTuple(arguments, "LL", &period, &start)) {
        return NULL;
    }
    core->settings.period_ns = MAX(period, 1);
    core->settings.start_ns = start;
    core->slot = 0;
    core->due_ns = -1;
    Py_RETURN_NONE;
}

static PyObject *core_tick(CoreObject *self, PyObject *Py_UNUSED(arguments)) {
    Core *core = idle_core(self);
    if (!core) {
        return NULL;
    }
    TICKING(self, {
        HOLD(core);
        take_tick(core);
    });
    return result_of(core, Py_None);
}

static PyObject *core_interrupt(CoreObject *self, PyObject *Py_UNUSED(arguments)) {
    if (self->core) {
        atomic_store(&self->core->is_interrupted, true);
    }
    Py_RETURN_NONE;
}

static PyObject *take_records(const Core *core) {
    PyObject *records = PyList_New((Py_ssize_t)COUNT(core->records, Record));
    for (size_t index = 0; records && index < COUNT(core->records, Record); index++) {
        const Record *it = &ITEMS(core->records, Record)[index];
#define NUMBER_FORMAT(name) "L"
#define PARTS_FORMAT(name) "N"
#define NUMBER(name) , it->name
#define PARTS(name) , parts_of(&core->record_bytes, it->name.start, it->name.end)
        PyObject *item = Py_BuildValue(RECORD_NUMBERS(NUMBER_FORMAT) RECORD_PARTS(PARTS_FORMAT)
                                           RECORD_NUMBERS(NUMBER) RECORD_PARTS(PARTS));
        if (!item || PyList_SetItem(records, (Py_ssize_t)index, item) < 0) {
            Py_CLEAR(records);
        }
    }
    return records;
}

static PyObject *take_ended(const Core *core) {
    PyObject *ended = PyList_New(0);
    for (size_t index = 0; ended && index < COUNT(core->processes, Process *); index++) {
        const Process *process = ITEMS(core->processes, Process *)[index];
        PyObject *key = process->is_gone ? PyLong_FromLongLong(process->key) : NULL;
        if (process->is_gone && (!key || PyList_Append(ended, key) < 0)) {
            Py_CLEAR(ended);
        }
        Py_XDECREF(key);
    }
    return ended;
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

// The delegate may call this too, to name code within a tick.
static PyObject *core_take_code(CoreObject *self, PyObject *Py_UNUSED(arguments)) {
    Core *core = self->core ? self->core : idle_core(self);
    if (!core) {
        return NULL;
    }
    PyObject *taken =
        Py_BuildValue("NNN", parts_of(&core->new_texts, 0, core->new_texts.size),
                      parts_of(&core->new_codes, 0, core->new_codes.size),
                      bytes_of(&core->nodes, core->nodes_taken * sizeof(Node), core->nodes.size));
    core->nodes_taken = COUNT(core->nodes, Node);
    clear(&core->new_texts);
    clear(&core->new_codes);
    return taken;
}

static PyObject *core_take(CoreObject *self, PyObject *Py_UNUSED(arguments)) {
    Core *core = idle_core(self);
    if (!core) {
        return NULL;
    }
    PyObject *taken = Py_BuildValue("NNNN", bytes_of(&core->ticks, 0, core->ticks.size), take_records(core),
                                    take_ended(core), take_failures(core));
    clear(&core->ticks);
    clear(&core->records);
    clear(&core->record_bytes);
    return taken;
}

static PyObject *core_wake(CoreObject *self, PyObject *arguments) {
    long long key = 0;
    unsigned long long address = 0;
    Core *core = idle_core(self);
    if (!core || !PyArg_ParseTuple(arguments, "LK", &key, &address)) {
        return NULL;
    }
    Process *process = process_of(core, key);
    Thread *thread = process ? thread_at(process, address) : NULL;
    if (thread) {
        wake(process, thread);
    }
    Py_RETURN_NONE;
}

static PyObject *core_forget(CoreObject *self, PyObject *Py_UNUSED(arguments)) {
    Core *core = idle_core(self);
    if (!core) {
        return NULL;
    }
    core->has_failed |= !forget_stacks(core);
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
    return core ? PyBool_FromLong(take_cpu(core, false)) : NULL;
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
    METHOD("run", core_run, METH_VARARGS),
    METHOD("pace", core_pace, METH_VARARGS),
    METHOD("tick", core_tick, METH_NOARGS),
    METHOD("interrupt", core_interrupt, METH_NOARGS),
    METHOD("take", core_take, METH_NOARGS),
    METHOD("take_code", core_take_code, METH_NOARGS),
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

// A read costs three times as much through ctypes. One that waits for a fork must not stop our other threads.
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
    PyThreadState *saved = PyEval_SaveThread();
    i64 copied = read_live(pid, (const void *)spans, (size_t)spans_size / sizeof(Span),
                           &(struct iovec){bytes, (size_t)size}, 1);
    PyEval_RestoreThread(saved);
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
    seed_hashes();
    PyObject *module = PyModule_Create(&module_definition);
    PyObject *type = module ? PyType_FromSpec(&core_spec) : NULL;
    if (!type || PyModule_AddObjectRef(module, "Core", type) < 0) {
        Py_CLEAR(module);
    }
    Py_XDECREF(type);
    return module;
}
