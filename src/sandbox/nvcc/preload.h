/* What the parts of the library share. It is for x86-64 Linux, and links against no C library. */

#include <stddef.h>
#include <stdint.h>

enum {
    SYS_READ = 0,
    SYS_WRITE = 1,
    SYS_OPEN = 2,
    SYS_CLOSE = 3,
    SYS_MPROTECT = 10,
    SYS_GETPID = 39,
    SYS_FCNTL = 72,
    SYS_GETCWD = 79,
    SYS_READLINK = 89,
    SYS_EXIT_GROUP = 231,
};

enum { PATH_LIMIT = 4096 };

/* Returns the result, or the negated error number. */
static inline long call(long number, long first, long second, long third) {
    long result;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "a"(number), "D"(first), "S"(second), "d"(third)
                     : "rcx", "r11", "memory");
    return result;
}

/* What follows `prefix` in `text`, or NULL if `text` does not start with it. */
static inline const char *after(const char *text, const char *prefix) {
    for (; *prefix; text++, prefix++)
        if (*text != *prefix) return NULL;
    return text;
}

static inline int same(const char *one, const char *other) {
    const char *rest = after(one, other);
    return rest && !*rest;
}

struct replacement {
    const char *name;
    void *function;
};

/* Ends the process with a message. */
_Noreturn void refuse(const char *cause);

/* Sends the main program's calls of the named functions elsewhere. The list ends with a NULL name. */
void replace_imports(const struct replacement *list);

/* Hashes of what an nvcc call, and a front end that it starts, were asked to do. */
uint64_t driver_identity(const char *outer_call, char **argv);
uint64_t front_end_identity(const char *outer_call, char **argv);
