/* Gives nvcc and its front ends process ids and file times that are the same on every run. */

#include "cures.h"

/* Tells a tool which call it belongs to. */
#define CALL_VARIABLE "HERMETIC_NVCC_CALL"
#define LOCK_FILE "/tmp/.hermetic-nvcc"

/* Real process ids stay below 2^22, so ours never name a process, nor a real one's temporary files.
 * A driver waits for its front ends, so the two must never wait for the same id. */
enum { DRIVER_IDS = 2 << 29, FRONT_END_IDS = 3 << 29, ID_BITS = 29 };

IMPORTED int kill(int, int);
IMPORTED int stat(const char *, struct status *);
IMPORTED int fstat(int, struct status *);
IMPORTED int __xstat(int, const char *, struct status *);
IMPORTED int __fxstat(int, int, struct status *);

static int real_id, steady_id;
static int64_t epoch;

static void say(const char *text) {
    for (; *text; text++) call(SYS_WRITE, 2, (long)text, 1);
}

_Noreturn static void refuse(const char *cause) {
    say("hermetic: cannot make nvcc deterministic: ");
    say(cause);
    say("\nhint: `deterministic-nvcc = false` in the step runs nvcc as it is\n");
    for (;;) call(SYS_EXIT_GROUP, 1, 0, 0);
}

static void replace(const struct replacement *list) {
    if (!replace_imports(list, MAIN_PROGRAM)) refuse("cannot change the program's imports");
}

/* A forked child is another process, and keeps its own id. */
static int steady_getpid(void) {
    int id = call(SYS_GETPID, 0, 0, 0);
    return id == real_id ? steady_id : id;
}

static int steady_kill(int id, int signal) {
    return kill(id == steady_id ? real_id : id, signal);
}

static int without_times(int result, struct status *status) {
    if (result == 0) {
        status->modified.seconds = epoch;
        status->modified.nanoseconds = 0;
        status->accessed = status->changed = status->modified;
    }
    return result;
}

static int steady_stat(const char *path, struct status *status) {
    return without_times(stat(path, status), status);
}

static int steady_fstat(int file, struct status *status) {
    return without_times(fstat(file, status), status);
}

static int steady_xstat(int version, const char *path, struct status *status) {
    return without_times(__xstat(version, path, status), status);
}

static int steady_fxstat(int version, int file, struct status *status) {
    return without_times(__fxstat(version, file, status), status);
}

static const struct replacement IDS[] = {{"getpid", steady_getpid}, {"kill", steady_kill}, {NULL, NULL}};

static const struct replacement TIMES[] = {
    {"stat", steady_stat},       {"stat64", steady_stat},       {"fstat", steady_fstat},
    {"fstat64", steady_fstat},   {"__xstat", steady_xstat},     {"__xstat64", steady_xstat},
    {"__fxstat", steady_fxstat}, {"__fxstat64", steady_fxstat}, {NULL, NULL},
};

/* Temporary files are named after the id, so no two live processes may have the same one, whether
 * their calls are identical or their hashes collide. Each id is one byte of the lock file. The
 * kernel frees it when the process ends, and children do not inherit it. */
static void take_id(int range, uint64_t identity) {
    enum { READ_WRITE_CREATE = 0102, DUPLICATE_CLOEXEC = 1030, LOCK_AND_WAIT = 7, INTERRUPTED = -4 };
    real_id = call(SYS_GETPID, 0, 0, 0);
    /* The product spreads FNV's last bytes into the bits that are kept. */
    steady_id = range | (identity * 0x9e3779b97f4a7c15) >> (64 - ID_BITS);

    long opened = call(SYS_OPEN, (long)LOCK_FILE, READ_WRITE_CREATE, 0666);
    /* A low number could be mistaken for a closed standard stream, or for make's job server. */
    long file = call(SYS_FCNTL, opened, DUPLICATE_CLOEXEC, 63);
    call(SYS_CLOSE, opened, 0, 0);
    struct {
        int16_t exclusive, whence;
        int64_t start, length;
        int32_t owner;
    } byte = {1, 0, steady_id, 1, 0};
    long result;
    do result = call(SYS_FCNTL, file, LOCK_AND_WAIT, (long)&byte);
    while (result == INTERRUPTED);
    if (result < 0) refuse("cannot lock " LOCK_FILE);
    replace(IDS);
}

static void announce(uint64_t identity) {
    char digits[17];
    for (int i = 0; i < 16; i++) digits[i] = "0123456789abcdef"[identity >> (60 - 4 * i) & 15];
    digits[16] = 0;
    if (setenv(CALL_VARIABLE, digits, 1) != 0) refuse("cannot set " CALL_VARIABLE);
}

static void fix_times(void) {
    for (const char *digit = setting("epoch="); digit && *digit; digit++) epoch = epoch * 10 + *digit - '0';
    replace(TIMES);
}

void cure_nvcc(const char *program, char **argv, char **environment) {
    int is_driver = is_named(program, "nvcc");
    int is_front_end = is_named(program, "cudafe++") || is_named(program, "cudafe") || is_named(program, "cicc");
    /* These assemble device code, whose debug information holds the sources' times. */
    int is_back_end = is_named(program, "ptxas") || is_named(program, "nvlink");
    if (!(is_driver || is_front_end || is_back_end) || !setting("deterministic-nvcc=")) return;

    const char *outer_call = find(environment, CALL_VARIABLE "=");
    if (is_driver) {
        /* An outer call counts, or a compiler cache named nvcc would wait for the nvcc that it starts. */
        uint64_t identity = driver_identity(outer_call, argv);
        take_id(DRIVER_IDS, identity);
        announce(identity);
        return;
    }
    if (is_front_end) take_id(FRONT_END_IDS, front_end_identity(outer_call, argv));
    fix_times();
}
