/* What the parts of the library share. It is for x86-64 Linux, and links against no C library. */

#include <stddef.h>
#include <stdint.h>

/* mod.rs has the same two names. */
#define MOUNT "/.hermetic/cures"
#define SETTINGS_FILE "/.hermetic/settings"

enum {
    SYS_READ = 0,
    SYS_WRITE = 1,
    SYS_OPEN = 2,
    SYS_CLOSE = 3,
    SYS_STAT = 4,
    SYS_MPROTECT = 10,
    SYS_GETPID = 39,
    SYS_FCNTL = 72,
    SYS_GETCWD = 79,
    SYS_UNLINK = 87,
    SYS_READLINK = 89,
    SYS_EXIT_GROUP = 231,
    SYS_MEMFD_CREATE = 319,
};

enum { PATH_LIMIT = 4096 };

/* The kernel's `struct stat`, which glibc passes on as it is. */
struct status {
    uint64_t device, inode, links;
    uint32_t mode, user, group, padding;
    int64_t special_device, size, block_size, blocks;
    struct {
        int64_t seconds, nanoseconds;
    } accessed, modified, changed;
    uint64_t unused[3];
};

/* Such a function comes from the process's own libraries, or from whatever is preloaded over them. */
#define IMPORTED __attribute__((weak, visibility("default")))
IMPORTED int setenv(const char *, const char *, int);

/* Returns the result, or the negated error number. */
static inline long call(long number, long first, long second, long third) {
    long result;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(number), "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory");
    return result;
}

/* text.c */

/* What follows `prefix` in `text`, or NULL if `text` does not start with it. */
const char *after(const char *text, const char *prefix);
/* What follows `prefix` in the first of `words` that starts with it, or NULL. */
const char *find(char *const *words, const char *prefix);
/* Where `part` first occurs in `text`, or NULL. */
const char *find_text(const char *text, const char *part);
int same(const char *one, const char *other);
int ends_with(const char *text, const char *ending);
const char *file_name(const char *path);
/* Whether `program` is `tool`, perhaps with a version or another ending. */
int is_named(const char *program, const char *tool);
/* Writes `parts`, which end with NULL, into `buffer`. Returns 0 if they do not fit. */
int join(char *buffer, size_t size, const char *const *parts);

/* imports.c */

struct replacement {
    const char *name;
    void *function;
};

enum callers { MAIN_PROGRAM, LIBRARIES_TOO };

/* Sends calls of the named functions elsewhere. The list ends with a NULL name. Returns 0 if it could not. */
int replace_imports(const struct replacement *list, enum callers callers);

/* settings.c */

/* What follows `prefix`, such as "epoch=", in the step's settings, or NULL. */
const char *setting(const char *prefix);
/* If the environment was cleared, lets `getenv` find the step's date and hash seeds all the same. */
void restore_variables(char **environment);

/* identity.c: hashes of what a call was asked to do. */

uint64_t add_bytes(uint64_t hash, const unsigned char *bytes, long count);
/* An nvcc call, and a front end that it starts. */
uint64_t driver_identity(const char *outer_call, char **argv);
uint64_t front_end_identity(const char *outer_call, char **argv);
/* One of gcc's compilers. */
uint64_t compile_identity(char **argv);
/* The working folder alone. */
uint64_t folder_identity(void);

/* Each of these does nothing unless `program`, the name of the process's file, is one that it knows. */

void cure_nvcc(const char *program, char **argv, char **environment);
void cure_gcc(const char *program, char **argv, char **environment);
void cure_python(const char *program, char **argv, char **environment);
void cure_rpm(const char *program, char **environment);
void cure_date(const char *program, char **environment);
void hasten_headers(const char *program, char **environment);
void hide_from_ldd(const char *program, char **argv);
/* `path` is that of the file. The first may end the process in the program's place, and the second start it again. */
void cache_compile(const char *path, char **argv, char **environment);
void join_jobserver(const char *path, char **argv, char **environment);
