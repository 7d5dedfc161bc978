/* A preloaded library that changes what a step's programs learn about their host.
 *
 * It has two layers. For `check`, the lower one acts like another machine. For `stabilize`, the upper one
 * shows fixed facts, whatever lies below it. The library names no version of the C library. */

#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>

#ifndef SYS_statx /* Headers older than Linux 4.11, such as those of the release build. */
#define SYS_statx 332
#endif

/* check.rs and mod.rs have the same names. */
#define CHECK_FOLDER "/.hermetic/check"
#define STABILIZE_FOLDER "/.hermetic/stabilize"
#define SEEN_FILE "/tmp/.hermetic-check"

/* Starts the names of the files that the step's processes share. */
#define SHARED "/dev/shm/.hermetic-"

#define EXPORTED __attribute__((visibility("default")))
#define ALIAS(name, of) EXPORTED extern __typeof__(of) name __attribute__((alias(#of)));
#define IMPORTED __attribute__((weak, visibility("default")))
#define PER_THREAD static __thread __attribute__((tls_model("initial-exec")))

/* Declares `real`, the function that `name` would be without this library. */
#define REAL(name)                 \
    static __typeof__(name) *real; \
    if (!real) real = next(#name)

IMPORTED int *__errno_location(void);
IMPORTED void *dlvsym(void *, const char *, const char *);
IMPORTED int strcmp(const char *, const char *);
IMPORTED int strncmp(const char *, const char *, size_t);
IMPORTED char *strstr(const char *, const char *);
IMPORTED size_t strlen(const char *);
IMPORTED void *memcpy(void *, const void *, size_t);
#define errno (*__errno_location())

enum { HERE = -100, NO_FOLLOW = 0x100, CLOSE_ON_EXEC = 02000000, PATH_ONLY = 010000000, PATH_LIMIT = 4096 };
/* A `d_type`, which is also the top of a mode. */
enum { UNKNOWN = 0, FOLDER = 4, REGULAR = 8, LINK = 10 };

/* A `timespec` or a `timeval`. */
struct moment {
    int64_t seconds, fraction;
};

struct status {
    uint64_t device, inode, links;
    uint32_t mode, unused[5];
    uint64_t size, block_size, blocks;
    struct moment accessed, modified, changed;
    uint64_t reserved[3];
};

/* A system call, which gives an error as a negative number and leaves `errno` alone. */
static inline long call6(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}
#define CALL(n, a, b, c, d, e, f, ...) call6(n, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define call(...) CALL(__VA_ARGS__, 0, 0, 0, 0, 0, 0)

/* The result of `call`, as the C library would give it. */
static inline long with_errno(long result) {
    if (result >= 0 || result < -4095) return result;
    errno = -result;
    return -1;
}

/* setting.c */

struct setting {
    /* check.rs and mod.rs each write one of these as a file. */
    struct {
        int64_t epoch, start, shift, stopped;
        int64_t reverse_folders, source_is_reversed, other_sizes, other_inodes, count_inodes, checkout_times;
    } check;
    struct {
        int64_t epoch, clock, kernel, cores, folder_order;
    } fixed;
    /* Of this program; known only where the clock is fixed or the checkout's times are shown. */
    uint64_t command;
    int id, is_driver, is_sleep;
};

const struct setting *setting(void);
void *next(const char *name);
/* The hash of a text, from the hash of what comes before it or from `NO_TEXT`. */
uint64_t hashed(uint64_t before, const char *text, size_t length);
#define NO_TEXT 0xcbf29ce484222325
/* Reads the start of a file, and ends it with a NUL. */
size_t read_text(const char *path, char *text, size_t room);
/* Writes `before`, `number` and `after` to `text`, and returns that. */
char *numbered(char text[64], const char *before, unsigned number, const char *after);
/* Maps a file of zeros that all processes share, once. NULL if that fails. */
void *shared(void **kept, const char *path, size_t size);
/* The hash of an open file's path. */
uint64_t path_of(int file);
/* For a path in `/src` or `/in` that the step did not make: its place among the checkout's times. Else -1. */
int64_t source_rank(uint64_t path);

/* clock.c */

/* Turns a time of the kernel's into that of the other machine. */
void show_time(struct moment *time);
int clock_gettime(int clock, struct moment *now);
long futex(long word, int operation, long value, const struct moment *until, long other, long bits);

/* files.c */

uint64_t shown_inode(uint64_t inode, int type);
void show_status(struct status *status);
int fstatat(int folder, const char *path, struct status *status, int flags);
int fstat(int file, struct status *status);
int stat(const char *path, struct status *status);
int lstat(const char *path, struct status *status);
struct extended_status;
int statx(int folder, const char *path, int flags, unsigned mask, struct extended_status *status);

/* folders.c */

long getdents64(int folder, void *buffer, size_t room);
