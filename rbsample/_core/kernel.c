// What the kernel tells of a target: its memory, and how its threads are scheduled.
#include "core.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_SECOND 1000000000
#define LINE_SIZE 1024
#define CPUCLOCK_SCHED 2
#define FIELDS_TO_CPU 37 // in a task's stat, from the end of its name

typedef enum { STAT, SCHEDSTAT, SYSCALL, FILE_KINDS } TaskFile;

static i64 clock_ns(clockid_t clock) {
    struct timespec time;
    return clock_gettime(clock, &time) == 0 ? (i64)time.tv_sec * NS_PER_SECOND + time.tv_nsec : 0;
}

i64 now_ns(void) {
    return clock_ns(CLOCK_MONOTONIC);
}

// Asking can end our time slice, so it is not for every tick.
i64 own_cpu_ns(void) {
    return clock_ns(CLOCK_PROCESS_CPUTIME_ID);
}

// At real-time priority there is no time slice to end.
i64 thread_cpu_ns(void) {
    return clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

// How many bytes could be read, or -1 if the process has gone.
i64 read_live(i64 pid, const Span *spans, size_t count, const struct iovec *places, size_t place_count) {
    ssize_t copied = process_vm_readv((pid_t)pid, places, place_count, (const struct iovec *)spans, count, 0);
    if (copied >= 0) {
        return copied;
    }
    return errno == ESRCH || errno == EPERM || errno == ENOSYS ? -1 : 0;
}

static bool read_line(int descriptor, char *line) {
    ssize_t size = descriptor < 0 ? -1 : pread(descriptor, line, LINE_SIZE - 1, 0);
    line[MAX(size, 0)] = '\0';
    return size > 0;
}

// Opening one of these costs more than reading it, so a few stay open.
static bool read_task_file(Core *core, const Process *process, i64 tid, TaskFile kind, char *line) {
    static const char *const names[] = {"stat", "schedstat", "syscall"};
    if (!process->pid || tid <= 0) {
        return false;
    }
    i64 tag = tid * FILE_KINDS + kind;
    i64 *open_tag = &core->task_files[tag % TASK_FILES].tag;
    int *descriptor = &core->task_files[tag % TASK_FILES].descriptor;
    if (*open_tag == tag && read_line(*descriptor, line)) {
        return true;
    }
    if (*open_tag) {
        close(*descriptor);
    }
    (void)snprintf(line, LINE_SIZE, "/proc/%ld/task/%ld/%s", (long)process->pid, (long)tid, names[kind]);
    *descriptor = open(line, O_RDONLY | O_CLOEXEC);
    *open_tag = *descriptor < 0 ? 0 : tag;
    return read_line(*descriptor, line);
}

// The CPU that the thread is on or is queued for, or else NOWHERE.
int running_on(Core *core, const Process *process, i64 tid) {
    char line[LINE_SIZE];
    const char *field = read_task_file(core, process, tid, STAT, line) ? strrchr(line, ')') : NULL;
    if (!field || strncmp(field, ") R", 3) != 0) {
        return NOWHERE;
    }
    for (int passed = 0; field && passed < FIELDS_TO_CPU; passed++) {
        field = strchr(field + 1, ' ');
    }
    long cpu = field ? strtol(field, NULL, 10) : NOWHERE;
    return cpu >= 0 && cpu <= INT16_MAX ? (int)cpu : NOWHERE;
}

// False on a kernel that keeps no such statistics.
bool read_times(Core *core, const Process *process, Thread *thread) {
    char line[LINE_SIZE];
    char *rest = NULL;
    u64 run_ns = read_task_file(core, process, thread->tid, SCHEDSTAT, line) ? strtoull(line, &rest, 10) : 0;
    if (!run_ns) {
        return false;
    }
    Times *times = &thread->times;
    if (times->run_ns && run_ns > times->run_ns) {
        times->credit_ns += (i64)(run_ns - times->run_ns);
    }
    times->run_ns = run_ns;
    times->wait_ns = strtoull(rest, &rest, 10);
    times->turns = strtoull(rest, NULL, 10);
    times->unaccounted_ns = now_ns() - (i64)(run_ns + times->wait_ns);
    return true;
}

// Of the system call that the thread is blocked in, or 0.
u64 first_argument(Core *core, const Process *process, i64 tid) {
    char line[LINE_SIZE];
    const char *field = read_task_file(core, process, tid, SYSCALL, line) ? strchr(line, ' ') : NULL;
    return field ? strtoull(field, NULL, 16) : 0;
}

// The sum of its threads' times, to the nanosecond; 0 if that is not known.
u64 process_cpu_ns(const Process *process) {
    return process->pid ? (u64)clock_ns((clockid_t)(~(unsigned)process->pid << 3 | CPUCLOCK_SCHED)) : 0;
}

i64 newest_pid(Core *core) {
    char line[LINE_SIZE];
    if (core->births_file < 0) {
        core->births_file = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    }
    const char *field = read_line(core->births_file, line) ? strrchr(line, ' ') : NULL;
    return field ? strtol(field, NULL, 10) : 0;
}

void close_files(Core *core) {
    for (int index = 0; index < TASK_FILES; index++) {
        if (core->task_files[index].tag) {
            close(core->task_files[index].descriptor);
        }
    }
    if (core->births_file >= 0) {
        close(core->births_file);
    }
}
