/* Moves or stops the wall clock of every dynamic program in a step, for `hermetic check`.
 *
 * File times and deadlines move with the clock, so that make, tar and Python see one consistent
 * time. Only the window in which the check runs is moved: the source's fixed mtimes stay.
 * It also notes arguments that tie a build to one machine. It names no version of the C library. */

#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>

#ifndef SYS_statx /* Headers older than Linux 4.11, such as those of the release build. */
#define SYS_statx 332
#endif

/* clock.rs has the same two names. */
#define SETTING_FILE "/.hermetic/check/setting"
#define SEEN_FILE "/tmp/.hermetic-check"

#define EXPORTED __attribute__((visibility("default")))
#define ALIAS(name, of) EXPORTED extern __typeof__(of) name __attribute__((alias(#of)));
#define IMPORTED __attribute__((weak, visibility("default")))

IMPORTED long syscall(long, ...);
IMPORTED int *__errno_location(void);
IMPORTED void *dlopen(const char *, int);
IMPORTED void *dlsym(void *, const char *);
IMPORTED void *dlvsym(void *, const char *, const char *);
IMPORTED char *strstr(const char *, const char *);
IMPORTED size_t strlen(const char *);

enum { WINDOW = 30 * 86400, HERE = -100, NO_FOLLOW = 0x100 };

/* A `timespec` or a `timeval`. */
struct moment {
    int64_t seconds, fraction;
};

struct status {
    uint64_t before[9];
    struct moment times[3];
};

struct extended_status {
    uint64_t before[8];
    struct moment times[4];
};

static struct {
    int64_t start, shift, stopped;
} setting;
static int is_read;

/* Other libraries' constructors may ask for the time before this one's has run. */
static void read_setting(void) {
    if (__atomic_load_n(&is_read, __ATOMIC_ACQUIRE)) return;
    int error = *__errno_location();
    long file = syscall(SYS_openat, HERE, SETTING_FILE, 0);
    syscall(SYS_read, file, &setting, sizeof setting);
    syscall(SYS_close, file);
    *__errno_location() = error;
    __atomic_store_n(&is_read, 1, __ATOMIC_RELEASE);
}

static int within(int64_t seconds, int64_t start) {
    return seconds >= start && seconds < start + WINDOW;
}

/* The real window and the shown one trade places, so any time that is set reads back the same. */
static int64_t traded(int64_t seconds) {
    read_setting();
    if (within(seconds, setting.start)) return seconds + setting.shift;
    return within(seconds, setting.start + setting.shift) ? seconds - setting.shift : seconds;
}

static int show(long result, struct moment *times, int count) {
    for (; result == 0 && times && count; times++, count--) {
        times->seconds = traded(times->seconds);
        if (setting.stopped && within(times->seconds, setting.start)) *times = (struct moment){setting.start, 0};
    }
    return result;
}

/* The clock. */

EXPORTED int clock_gettime(int clock, struct moment *now) {
    enum { REALTIME = 0, REALTIME_COARSE = 5, TAI = 11 };
    int is_wall = clock == REALTIME || clock == REALTIME_COARSE || clock == TAI;
    return show(syscall(SYS_clock_gettime, clock, now), now, is_wall);
}

EXPORTED int gettimeofday(struct moment *now, void *zone) {
    return show(syscall(SYS_gettimeofday, now, zone), now, 1);
}

EXPORTED int timespec_get(struct moment *now, int base) {
    return base == 1 && clock_gettime(0, now) == 0;
}

EXPORTED int64_t time(int64_t *copy) {
    struct moment now;
    clock_gettime(0, &now);
    if (copy) *copy = now.seconds;
    return now.seconds;
}

/* Reading file times. Before 2.33, glibc's headers turned `stat` into `__xstat`. */

EXPORTED int fstatat(int folder, const char *path, struct status *status, int flags) {
    return show(syscall(SYS_newfstatat, folder, path, status, flags), status->times, 3);
}

EXPORTED int fstat(int file, struct status *status) {
    return show(syscall(SYS_fstat, file, status), status->times, 3);
}

EXPORTED int statx(int folder, const char *path, int flags, unsigned mask, struct extended_status *status) {
    return show(syscall(SYS_statx, folder, path, flags, mask, status), status->times, 4);
}

#define VERSION __attribute__((unused)) int version
EXPORTED int stat(const char *path, struct status *status) { return fstatat(HERE, path, status, 0); }
EXPORTED int lstat(const char *path, struct status *status) { return fstatat(HERE, path, status, NO_FOLLOW); }
EXPORTED int __xstat(VERSION, const char *path, struct status *status) { return stat(path, status); }
EXPORTED int __lxstat(VERSION, const char *path, struct status *status) { return lstat(path, status); }
EXPORTED int __fxstat(VERSION, int file, struct status *status) { return fstat(file, status); }
EXPORTED int __fxstatat(VERSION, int folder, const char *path, struct status *status, int flags) {
    return fstatat(folder, path, status, flags);
}
ALIAS(stat64, stat)
ALIAS(lstat64, lstat)
ALIAS(fstat64, fstat)
ALIAS(fstatat64, fstatat)
ALIAS(__xstat64, __xstat)
ALIAS(__lxstat64, __lxstat)
ALIAS(__fxstat64, __fxstat)
ALIAS(__fxstatat64, __fxstatat)

/* Setting file times. `scale` turns the fraction into nanoseconds. */

static int set_times(int folder, const char *path, const struct moment *times, int scale, int flags) {
    struct moment real[2];
    for (int i = 0; times && i < 2; i++)
        real[i] = (struct moment){traded(times[i].seconds), times[i].fraction * scale};
    return syscall(SYS_utimensat, folder, path, times ? real : NULL, flags);
}

EXPORTED int utimensat(int folder, const char *path, const struct moment *times, int flags) {
    return set_times(folder, path, times, 1, flags);
}
EXPORTED int futimesat(int folder, const char *path, const struct moment *times) {
    return set_times(folder, path, times, 1000, 0);
}
EXPORTED int futimens(int file, const struct moment *times) { return set_times(file, NULL, times, 1, 0); }
EXPORTED int futimes(int file, const struct moment *times) { return set_times(file, NULL, times, 1000, 0); }
EXPORTED int utimes(const char *path, const struct moment *times) { return set_times(HERE, path, times, 1000, 0); }
EXPORTED int lutimes(const char *path, const struct moment *times) {
    return set_times(HERE, path, times, 1000, NO_FOLLOW);
}
EXPORTED int utime(const char *path, const int64_t *seconds) {
    return utimes(path, seconds ? (struct moment[]){{seconds[0], 0}, {seconds[1], 0}} : NULL);
}

/* Deadlines. One computed from the moved clock would lie a year ahead of the kernel's. */

static const struct moment *deadline(const struct moment *shown, struct moment *real) {
    if (!shown) return NULL;
    read_setting();
    *real = *shown;
    if (within(real->seconds, setting.start + setting.shift)) real->seconds -= setting.shift;
    return real;
}

static void *next(const char *name) {
    void *const NEXT = (void *)-1;
    enum { LAZY = 1 };
    /* A plain lookup can find the condition variables from before 2.3.2. */
    void *found = dlvsym ? dlvsym(NEXT, name, "GLIBC_2.3.2") : NULL;
    if (!found) found = dlsym(NEXT, name);
    /* Before 2.34 these were in a library that a plug-in may have loaded for itself alone. */
    return found ? found : dlsym(dlopen("libpthread.so.0", LAZY), name);
}

#define WAIT(name, parameters, ...)                          \
    EXPORTED int name parameters {                           \
        static int(*real) parameters;                        \
        if (!real) real = next(#name);                       \
        until = deadline(until, &(struct moment){0, 0});     \
        return real(__VA_ARGS__);                            \
    }
#define UNTIL const struct moment *until
WAIT(pthread_cond_timedwait, (void *condition, void *lock, UNTIL), condition, lock, until)
WAIT(pthread_cond_clockwait, (void *condition, void *lock, int clock, UNTIL), condition, lock, clock, until)
WAIT(pthread_mutex_timedlock, (void *lock, UNTIL), lock, until)
WAIT(pthread_rwlock_timedrdlock, (void *lock, UNTIL), lock, until)
WAIT(pthread_rwlock_timedwrlock, (void *lock, UNTIL), lock, until)
WAIT(pthread_timedjoin_np, (void *thread, void **result, UNTIL), thread, result, until)
WAIT(sem_timedwait, (void *semaphore, UNTIL), semaphore, until)
WAIT(sem_clockwait, (void *semaphore, int clock, UNTIL), semaphore, clock, until)
WAIT(clock_nanosleep, (int clock, int flags, UNTIL, struct moment *left), clock, flags, until, left)

/* Arguments. This only sifts them; hazards.rs decides which ones matter. */

static void note(const char *word) {
    enum { APPEND_OR_CREATE = 02101 };
    int error = *__errno_location();
    long file = syscall(SYS_openat, HERE, SEEN_FILE, APPEND_OR_CREATE, 0666);
    struct {
        const char *start;
        size_t length;
    } line[] = {{word, strlen(word)}, {"\n", 1}};
    syscall(SYS_writev, file, line, 2);
    syscall(SYS_close, file);
    *__errno_location() = error;
}

/* glibc passes these arguments to constructors. musl does not, and it lacks `dlvsym`. */
__attribute__((constructor)) static void enter(int argc, char **argv) {
    read_setting();
    if (!dlvsym || argc < 1) return;
    if (strstr(argv[0], "nvidia-smi") || strstr(argv[0], "__nvcc_device_query")) note(argv[0]);
    for (int i = 1; i < argc; i++) {
        const char *word = argv[i];
        if (strlen(word) > 80 || strstr(word, " ") || strstr(word, "\n")) continue;
        if (strstr(word, "=native") || strstr(word, "-xHost")) note(word);
        if (strstr(argv[i - 1], "-arch") && strstr(word, "native") == word) note("-arch=native");
    }
}
