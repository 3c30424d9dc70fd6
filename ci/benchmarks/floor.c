// The least that any sampler could cost: it sleeps on its target's CPU, and copies some of its memory.
//
//   floor PID CPU RATE SECONDS ADDRESS SIZE ADDRESS SIZE     prints its microseconds of CPU for each copy
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <time.h>

#define NS_PER_SECOND 1000000000L

static long nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

int main(int count, char **words) {
    static char copy[1 << 20];
    long numbers[8];
    for (int index = 0; index < 8; index++) {
        numbers[index] = index + 1 < count ? strtol(words[index + 1], NULL, 10) : 0;
    }
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(numbers[1], &only);
    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1});
    sched_setaffinity(0, sizeof only, &only);
    struct iovec local = {copy, sizeof copy};
    struct iovec remote[] = {{(void *)numbers[4], numbers[5]}, {(void *)numbers[6], numbers[7]}};
    long period = NS_PER_SECOND / numbers[2];
    long ticks = numbers[2] * numbers[3];
    long start = nanoseconds(CLOCK_MONOTONIC);
    long used = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    for (long tick = 0; tick < ticks; tick++) {
        long due = start + tick * period + random() % period;
        struct timespec wake = {due / NS_PER_SECOND, due % NS_PER_SECOND};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
        if (process_vm_readv(numbers[0], &local, 1, remote, 2, 0) < 0) {
            perror("process_vm_readv");
            return 1;
        }
    }
    printf("%f\n", (nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - used) / 1e3 / ticks);
    return 0;
}
