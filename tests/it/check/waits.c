/* Waits in each usual way, and fails if one ends early. Then it prints the time. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static struct timespec soon(clockid_t clock) {
    double end = now(clock) + 0.05;
    return (struct timespec){end, (end - (time_t)end) * 1e9};
}

static int wait_on_condition(clockid_t clock) {
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t condition;
    pthread_condattr_t kind;
    pthread_condattr_init(&kind);
    pthread_condattr_setclock(&kind, clock);
    pthread_cond_init(&condition, &kind);
    pthread_mutex_lock(&lock);
    struct timespec end = soon(clock);
    return pthread_cond_timedwait(&condition, &lock, &end);
}

int main(void) {
    double start = now(CLOCK_MONOTONIC);
    sem_t semaphore;
    sem_init(&semaphore, 0, 0);
    struct timespec end = soon(CLOCK_REALTIME);
    assert(sem_timedwait(&semaphore, &end) == -1 && errno == ETIMEDOUT);
    assert(wait_on_condition(CLOCK_REALTIME) == ETIMEDOUT && wait_on_condition(CLOCK_MONOTONIC) == ETIMEDOUT);
    end = soon(CLOCK_REALTIME);
    assert(clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &end, NULL) == 0);
    assert(now(CLOCK_MONOTONIC) - start > 0.19);

    for (double until = now(CLOCK_REALTIME) + 0.1; now(CLOCK_REALTIME) < until;) usleep(10000);
    for (double until = now(CLOCK_REALTIME) + 0.1; now(CLOCK_REALTIME) < until;) poll(NULL, 0, 10);
    for (double until = now(CLOCK_REALTIME) + 0.01; now(CLOCK_REALTIME) < until;) {}
    return printf("%ld\n", (long)time(NULL)) < 0;
}
