/* The wall clock, and the file times and deadlines that programs work out from it. */

#include "host.h"

enum { REALTIME = 0, MONOTONIC = 1, REALTIME_COARSE = 5, TAI = 11, EITHER_CLOCK = -1, TIMED_OUT = 110 };

/* Lengths of time are in nanoseconds. */
#define SECOND INT64_C(1000000000)
#define MILLISECOND INT64_C(1000000)

/* `scale` turns the fraction into nanoseconds. What would not fit stays far in the future. */
static int64_t joined(const struct moment *time, int scale) {
    return time->seconds > INT64_C(1) << 33 ? SECOND << 33 : time->seconds * SECOND + time->fraction * scale;
}

static struct moment split(int64_t time) { return (struct moment){time / SECOND, time % SECOND}; }

static int64_t kernel_time(int clock) {
    struct moment now = {0, 0};
    call(SYS_clock_gettime, clock, &now);
    return joined(&now, 1);
}

/* The other machine's clock. File times move with it, so that make, tar and Python see one consistent time.
 * Only the window in which the check runs is moved, and the source's times stay even if they lie in it. */

enum { WINDOW = 30 * 86400 };

static int within(const struct moment *time, int64_t shift) {
    int64_t start = setting()->check.start;
    int is_epoch = time->seconds == setting()->check.epoch + shift && time->fraction == 0;
    return start && !is_epoch && time->seconds >= start + shift && time->seconds < start + shift + WINDOW;
}

/* The real window and the shown one trade places, so any time that is set reads back the same. */
static void trade(struct moment *time) {
    int64_t shift = setting()->check.shift;
    time->seconds += within(time, 0) ? shift : within(time, shift) ? -shift : 0;
}

void show_time(struct moment *time) {
    trade(time);
    if (setting()->check.stopped && within(time, 0)) *time = (struct moment){setting()->check.start, 0};
}

/* The fixed clock. It stands at the epoch, and runs only for a reader that is waiting for it to run. Even then
 * it counts the pauses that were asked for and the reads that were made, and never the time that they took. */

enum { PAUSES_IGNORED = 2, READS_IGNORED = 200000, READ_LENGTH = 2000, READS_IN_A_RUN = 1000, SLOTS = 16384 };

struct reader {
    int64_t reads, pauses, last_paused, waited;
};

/* A script reads the clock by running `date` again and again, and pauses by running `sleep`. */
struct scripts {
    /* By the script's process id. */
    int64_t slept[SLOTS];
    /* By that id and the command. */
    struct {
        uint64_t key;
        struct reader reader;
    } commands[SLOTS];
};

PER_THREAD struct reader own;
PER_THREAD int64_t own_pauses;
/* The last time that this thread was shown, and the kernel's at that moment. */
PER_THREAD int64_t shown, shown_at;

static int is_fixed(void) { return setting()->fixed.clock && !setting()->is_driver; }

/* `paused` is the length of all pauses so far. Returns how far the reader's clock has run. */
static int64_t advance(struct reader *reader, int64_t paused, int64_t reads) {
    int has_paused = reader->reads && paused != reader->last_paused;
    if (has_paused && ++reader->pauses > PAUSES_IGNORED) reader->waited += paused - reader->last_paused;
    reader->last_paused = paused;
    reader->reads += reads;
    return reader->waited + (reader->reads > READS_IGNORED ? (reader->reads - READS_IGNORED) * READ_LENGTH : 0);
}

static struct scripts *scripts(void) {
    static void *kept;
    return shared(&kept, SHARED "clock", sizeof(struct scripts));
}

/* The process that ran this program, past the subshells between them. */
static unsigned script(void) {
    enum { PARENT = 2, FLAGS = 7, FORKED_ONLY = 0x40 };
    for (unsigned id = call(SYS_getppid);;) {
        char path[64], line[256];
        size_t at = read_text(numbered(path, "/proc/", id, "/stat"), line, sizeof line);
        while (at && line[at] != ')') at--;
        unsigned fields[FLAGS + 2] = {0};
        for (int field = 0; line[at] && field <= FLAGS; at++) {
            if (line[at] == ' ') field++;
            else fields[field] = fields[field] * 10 + (line[at] - '0');
        }
        if (!(fields[FLAGS] & FORKED_ONLY) || !fields[PARENT]) return id;
        id = fields[PARENT];
    }
}

/* How far the clock had run for this command when the process first read it. */
static int64_t head_start(struct scripts *all) {
    static int64_t length;
    static int is_known;
    if (__atomic_exchange_n(&is_known, 1, __ATOMIC_RELAXED)) return length;
    unsigned id = script();
    uint64_t key = hashed(setting()->command, (const char *)&id, sizeof id);
    __auto_type slot = &all->commands[key % SLOTS];
    if (slot->key != key) *slot = (__typeof__(*slot)){.key = key};
    return length = advance(&slot->reader, all->slept[id % SLOTS], READS_IN_A_RUN);
}

/* It is a millisecond past the epoch, so that `set_times` can tell "now" from a source file's time. */
static int64_t fixed_time(void) {
    struct scripts *all = scripts();
    shown_at = kernel_time(REALTIME);
    return shown = setting()->fixed.epoch * SECOND + MILLISECOND + (all ? head_start(all) : 0) +
                   advance(&own, own_pauses + (all ? all->slept[setting()->id % SLOTS] : 0), 1);
}

static void count_pause(int64_t length) {
    if (length <= 0 || !is_fixed()) return;
    own_pauses += length;
    struct scripts *all = setting()->is_sleep ? scripts() : NULL;
    if (all) __atomic_fetch_add(&all->slept[script() % SLOTS], length, __ATOMIC_RELAXED);
}

/* Reading the clock. */

static int is_wall(int clock) { return clock == REALTIME || clock == REALTIME_COARSE || clock == TAI; }

EXPORTED int clock_gettime(int clock, struct moment *now) {
    long result = call(SYS_clock_gettime, clock, now);
    if (result == 0 && is_wall(clock)) {
        if (is_fixed()) *now = split(fixed_time());
        else show_time(now);
    }
    return with_errno(result);
}

EXPORTED int gettimeofday(struct moment *now, void *zone) {
    if (now && clock_gettime(REALTIME, now) != 0) return -1;
    if (now) now->fraction /= 1000;
    return zone ? with_errno(call(SYS_gettimeofday, NULL, zone)) : 0;
}

EXPORTED int timespec_get(struct moment *now, int base) { return base == 1 && clock_gettime(REALTIME, now) == 0; }

EXPORTED int64_t time(int64_t *copy) {
    struct moment now;
    clock_gettime(REALTIME, &now);
    if (copy) *copy = now.seconds;
    return now.seconds;
}

/* Setting file times. `scale` turns the fraction into nanoseconds. */

static int set_times(int folder, const char *path, const struct moment *times, int scale, int flags) {
    enum { NOW = (1 << 30) - 1 };
    struct moment real[2];
    for (int i = 0; times && i < 2; i++) {
        real[i] = (struct moment){times[i].seconds, times[i].fraction * scale};
        /* A file that was dated with the fixed clock would look old to make. */
        int64_t apart = joined(&real[i], 1) - shown;
        if (shown && apart > -MILLISECOND / 2 && apart < MILLISECOND / 2) real[i].fraction = NOW;
        else trade(&real[i]);
    }
    return with_errno(call(SYS_utimensat, folder, path, times ? real : NULL, flags));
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

/* Deadlines. One that was worked out from a changed clock lies years away from the kernel's. */

struct deadline {
    struct moment real;
    int64_t length;
};

static const struct moment *translate(int clock, const struct moment *until, struct deadline *deadline) {
    deadline->length = 0;
    if (!until || until->fraction < 0 || until->fraction >= SECOND) return until;
    deadline->real = *until;
    if (!is_fixed()) {
        if (within(until, setting()->check.shift)) deadline->real.seconds -= setting()->check.shift;
        return &deadline->real;
    }
    int64_t end = joined(until, 1), running = kernel_time(MONOTONIC), epoch = setting()->fixed.epoch * SECOND;
    /* A condition variable does not tell its clock. That is the later one of those that the deadline is past. */
    int seems_wall = end >= epoch - SECOND && (running < epoch || end < running - SECOND);
    if (clock == EITHER_CLOCK ? seems_wall : is_wall(clock)) {
        deadline->length = end - (shown ? shown : fixed_time());
        if (until->seconds < INT64_C(1) << 32) deadline->real = split(shown_at + deadline->length);
    } else {
        /* Rounded up, it is what the program added to the time a moment ago. */
        deadline->length = (end - running + MILLISECOND - 1) / MILLISECOND * MILLISECOND;
    }
    return &deadline->real;
}

#define UNTIL const struct moment *until
#define WAIT(name, clock, parameters, ...)                                                          \
    EXPORTED int name parameters {                                                                  \
        REAL(name);                                                                                 \
        struct deadline deadline;                                                                   \
        until = translate(clock, until, &deadline);                                                 \
        int result = real(__VA_ARGS__);                                                             \
        if ((result == -1 ? errno : result) == TIMED_OUT) count_pause(deadline.length);             \
        return result;                                                                              \
    }
WAIT(pthread_cond_timedwait, EITHER_CLOCK, (void *condition, void *lock, UNTIL), condition, lock, until)
WAIT(pthread_cond_clockwait, clock, (void *condition, void *lock, int clock, UNTIL), condition, lock, clock, until)
WAIT(pthread_mutex_timedlock, REALTIME, (void *lock, UNTIL), lock, until)
WAIT(pthread_mutex_clocklock, clock, (void *lock, int clock, UNTIL), lock, clock, until)
WAIT(pthread_rwlock_timedrdlock, REALTIME, (void *lock, UNTIL), lock, until)
WAIT(pthread_rwlock_timedwrlock, REALTIME, (void *lock, UNTIL), lock, until)
WAIT(pthread_timedjoin_np, REALTIME, (void *thread, void **value, UNTIL), thread, value, until)
WAIT(sem_timedwait, REALTIME, (void *semaphore, UNTIL), semaphore, until)
WAIT(sem_clockwait, clock, (void *semaphore, int clock, UNTIL), semaphore, clock, until)

long futex(long word, int operation, long value, UNTIL, long other, long bits) {
    enum { WAIT_UNTIL = 9, PRIVATE = 128, ON_WALL_CLOCK = 256 };
    struct deadline deadline = {.length = 0};
    if ((operation & ~(PRIVATE | ON_WALL_CLOCK)) == WAIT_UNTIL)
        until = translate(operation & ON_WALL_CLOCK ? REALTIME : MONOTONIC, until, &deadline);
    long result = call(SYS_futex, word, operation, value, until, other, bits);
    if (result == -TIMED_OUT) count_pause(deadline.length);
    return with_errno(result);
}

/* Pauses. Each of these gives 0 if its whole time has passed. */

EXPORTED int clock_nanosleep(int clock, int is_absolute, UNTIL, struct moment *left) {
    REAL(clock_nanosleep);
    struct deadline deadline = {.length = until ? joined(until, 1) : 0};
    int result = real(clock, is_absolute, is_absolute ? translate(clock, until, &deadline) : until, left);
    if (result == 0) count_pause(deadline.length);
    return result;
}

#define PAUSE(name, asked, parameters, ...)     \
    EXPORTED int name parameters {              \
        REAL(name);                             \
        int64_t length = asked;                 \
        int result = real(__VA_ARGS__);         \
        if (result == 0) count_pause(length);   \
        return result;                          \
    }
#define LIMIT const struct moment *limit
#define IN(scale) (limit ? joined(limit, scale) : 0)
PAUSE(sleep, seconds * SECOND, (unsigned seconds), seconds)
PAUSE(usleep, micros * INT64_C(1000), (unsigned micros), micros)
PAUSE(nanosleep, IN(1), (LIMIT, struct moment *left), limit, left)
PAUSE(select, IN(1000), (int count, void *in, void *out, void *odd, LIMIT), count, in, out, odd, limit)
PAUSE(pselect, IN(1), (int count, void *in, void *out, void *odd, LIMIT, void *mask), count, in, out, odd, limit, mask)
PAUSE(poll, millis * MILLISECOND, (void *files, size_t count, int millis), files, count, millis)
PAUSE(ppoll, IN(1), (void *files, size_t count, LIMIT, void *mask), files, count, limit, mask)
PAUSE(epoll_wait, millis * MILLISECOND, (int set, void *events, int room, int millis), set, events, room, millis)
PAUSE(epoll_pwait, millis * MILLISECOND, (int set, void *events, int room, int millis, void *mask), set, events,
      room, millis, mask)
