/* Nearly every stop of a traced gcc would be for its search for headers: to try each folder, and to look at each step of a
 * path for its real name. So it notes those uses itself, as the tracer would, and is not stopped for them. */

#include <asm/unistd.h>

#include "compiles.h"

enum { ABSENT = 2, NOT_NOTED = -1 };

IMPORTED int open(const char *, int, ...);
IMPORTED char *realpath(const char *, char *);
IMPORTED char *canonicalize_file_name(const char *);
IMPORTED int *__errno_location(void);

/* With a slash at its end. gcc stays there. */
static char folder[PATH_LIMIT];
/* The last path that was noted, from the root. */
static char whole[PATH_LIMIT];

/* Gives a descriptor of the path's place, `-ABSENT`, or `NOT_NOTED`. */
static long note(enum use use, const char *path) {
    static struct message event;
    struct status status;
    if (!*path || !join(whole, sizeof whole, (const char *[]){*path == '/' ? "" : folder, path, NULL})) return NOT_NOTED;
    long place = call(__NR_openat, OWN_CALL, (long)whole, PLACE_ONLY);
    long result = place < 0 ? place : call(SYS_FSTAT, place, (long)&status, 0);
    if (result == -ABSENT || (!result && !has_just_changed(&status))) {
        event.size = 0;
        put_number(&event, use);
        put_string(&event, whole);
        put_status(&event, result, &status);
        if (!event.is_cut && write_all(EVENTS_FILE, event.bytes, event.size)) return place;
    }
    call(SYS_CLOSE, place, 0, 0);
    return NOT_NOTED;
}

static int quick_open(const char *path, int flags, int mode) {
    enum { NO_TERMINAL = 0400 };
    long file = flags & ~NO_TERMINAL ? NOT_NOTED : note(READ, path);
    if (file == -ABSENT) return *__errno_location() = ABSENT, -1;
    if (file >= 0) call(SYS_CLOSE, file, 0, 0), file = call(__NR_openat, OWN_CALL, (long)whole, flags);
    return file >= 0 ? file : open(path, flags, mode);
}

static char *quick_realpath(const char *path, char *buffer) {
    if (!buffer) return canonicalize_file_name(path);
    char link[64];
    long place = note(LOOK, path), length = 0;
    if (place == -ABSENT) return *__errno_location() = ABSENT, NULL;
    if (place >= 0) {
        length = call6(__NR_readlinkat, OWN_CALL, (long)with_number(link, "/proc/self/fd/", place, ""), (long)buffer, PATH_LIMIT, 0, 0);
        call(SYS_CLOSE, place, 0, 0);
    }
    if (length <= 0 || length == PATH_LIMIT || *buffer != '/') return realpath(path, buffer);
    buffer[length] = 0;
    return buffer;
}

void hasten_headers(const char *program, char **environment) {
    static const struct replacement QUICK[] = {{"open", quick_open}, {"open64", quick_open}, {"realpath", quick_realpath}, {NULL, NULL}};
    /* A preloaded library may have paths of its own. */
    if (!after(program, "cc1") || !is_traced() || find(environment, "LD_PRELOAD=")) return;
    char link[64];
    call6(__NR_readlinkat, OWN_CALL, (long)with_number(link, "/proc/self/fd/", EVENTS_FILE, ""), (long)whole, PATH_LIMIT - 1, 0, 0);
    long size = call(SYS_GETCWD, (long)folder, PATH_LIMIT - 1, 0);
    if (!after(whole, "/memfd:" EVENTS_NAME " ") || size <= 0 || *folder != '/') return;
    folder[size - 1] = '/', folder[size] = 0;
    replace_imports(QUICK, MAIN_PROGRAM);
}
