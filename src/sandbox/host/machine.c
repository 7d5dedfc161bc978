/* A fixed kernel and a single core, for `stabilize`; and the system calls that programs make by number. */

#include "host.h"

IMPORTED long __sysconf(int);

#define RELEASE "5.4.0"
#define VERSION "#1 SMP"

enum { CORES_PRESENT = 83, CORES_ONLINE = 84 };

struct names {
    char system[65], node[65], release[65], version[65], machine[65], domain[65];
};

EXPORTED int uname(struct names *names) {
    long result = call(SYS_uname, names);
    if (result == 0 && setting()->fixed.kernel) {
        memcpy(names->release, (const char[65]){RELEASE}, sizeof names->release);
        memcpy(names->version, (const char[65]){VERSION}, sizeof names->version);
    }
    return with_errno(result);
}

EXPORTED long sysconf(int name) {
    if (setting()->fixed.cores && (name == CORES_PRESENT || name == CORES_ONLINE)) return 1;
    /* Allocators ask this as they start, when `dlsym` may not allocate. */
    if (__sysconf) return __sysconf(name);
    REAL(sysconf);
    return real(name);
}

EXPORTED int get_nprocs(void) { return sysconf(CORES_ONLINE); }
EXPORTED int get_nprocs_conf(void) { return sysconf(CORES_PRESENT); }

/* Programs use it as an index, into as many slots as there are cores. */
EXPORTED int sched_getcpu(void) {
    unsigned core = 0;
    return !setting()->fixed.cores && with_errno(call(SYS_getcpu, &core)) < 0 ? -1 : (int)core;
}

/* The core that is left is one that the process may really use, so that it can bind itself to it. */
static void keep_one_core(unsigned char *set, long size) {
    for (long i = 0, found = 0; setting()->fixed.cores && i < size; i++) {
        set[i] = found ? 0 : set[i] & -set[i];
        found |= set[i];
    }
}

static long allowed_cores(int id, size_t room, unsigned char *set) {
    long size = call(SYS_sched_getaffinity, id, room, set);
    keep_one_core(set, size);
    return with_errno(size);
}

EXPORTED int sched_getaffinity(int id, size_t room, unsigned char *set) {
    long size = allowed_cores(id, room, set);
    for (size_t i = size; size > 0 && i < room; i++) set[i] = 0;
    return size < 0 ? -1 : 0;
}

EXPORTED int pthread_getaffinity_np(void *thread, size_t room, unsigned char *set) {
    REAL(pthread_getaffinity_np);
    int error = real(thread, room, set);
    if (!error) keep_one_core(set, room);
    return error;
}

/* The kernel's files that tell the same. */

/* Returns `path`, which it has replaced at once for all processes. */
static const char *written(const char *path, const char *text) {
    enum { WRITE_CREATE_EMPTY = 01101 };
    char draft[64];
    numbered(draft, SHARED "draft-", call(SYS_gettid), "");
    long file = call(SYS_openat, HERE, draft, WRITE_CREATE_EMPTY | CLOSE_ON_EXEC, 0444);
    call(SYS_write, file, text, strlen(text));
    call(SYS_close, file);
    call(SYS_rename, draft, path);
    return path;
}

/* The first processor's lines, with its counts of cores and threads set to 1. */
static __attribute__((noinline)) const char *one_processor(void) {
    char text[8192], *end = text;
    read_text("/proc/cpuinfo", text, sizeof text);
    for (const char *line = text; *line;) {
        int is_last = *line == '\n';
        int is_count = !strncmp(line, "siblings\t: ", 11) || !strncmp(line, "cpu cores\t: ", 12);
        for (int in_count = 0; *line && *line != '\n'; line++) {
            if (in_count) continue;
            in_count = is_count && *line >= '0' && *line <= '9';
            *end++ = in_count ? '1' : *line;
        }
        if (*line) *end++ = *line++;
        if (is_last) break;
    }
    *end = 0;
    return written(SHARED "cpuinfo", text);
}

static const char *redirected(const char *path) {
    if (path && setting()->fixed.kernel) {
        if (!strcmp(path, "/proc/version")) return written(SHARED "kernel", "Linux version " RELEASE " " VERSION "\n");
        if (!strcmp(path, "/proc/sys/kernel/osrelease")) return written(SHARED "release", RELEASE "\n");
        if (!strcmp(path, "/proc/sys/kernel/version")) return written(SHARED "version", VERSION "\n");
    }
    if (path && setting()->fixed.cores) {
        if (!strcmp(path, "/proc/cpuinfo")) return one_processor();
        if (!strcmp(path, "/sys/devices/system/cpu/online") || !strcmp(path, "/sys/devices/system/cpu/present"))
            return written(SHARED "cores", "0\n");
    }
    return path;
}

/* The mode is in its register whether or not the caller declared it as one of further arguments. */
EXPORTED int openat(int folder, const char *path, int flags, unsigned mode) {
    return with_errno(call(SYS_openat, folder, redirected(path), flags, mode));
}
EXPORTED int open(const char *path, int flags, unsigned mode) { return openat(HERE, path, flags, mode); }
EXPORTED int __open_2(const char *path, int flags) { return openat(HERE, path, flags, 0); }
EXPORTED int __openat_2(int folder, const char *path, int flags) { return openat(folder, path, flags, 0); }

EXPORTED void *fopen(const char *path, const char *mode) {
    REAL(fopen);
    return real(redirected(path), mode);
}

ALIAS(open64, open)
ALIAS(openat64, openat)
ALIAS(__open64_2, __open_2)
ALIAS(__openat64_2, __openat_2)
ALIAS(fopen64, fopen)

/* Programs that were built for an old C library reach the newer calls this way, and must get the same answers. */
EXPORTED long syscall(long number, long a, long b, long c, long d, long e, long f) {
    switch (number) {
    case SYS_clock_gettime: return clock_gettime(a, (void *)b);
    case SYS_futex: return futex(a, b, c, (void *)d, e, f);
    case SYS_getdents64: return getdents64(a, (void *)b, (unsigned)c);
    case SYS_newfstatat: return fstatat(a, (void *)b, (void *)c, d);
    case SYS_fstat: return fstat(a, (void *)b);
    case SYS_stat: return stat((void *)a, (void *)b);
    case SYS_lstat: return lstat((void *)a, (void *)b);
    case SYS_statx: return statx(a, (void *)b, c, d, (void *)e);
    case SYS_uname: return uname((void *)a);
    case SYS_sched_getaffinity: return allowed_cores(a, (unsigned)b, (void *)c);
    default: return with_errno(call6(number, a, b, c, d, e, f));
    }
}
