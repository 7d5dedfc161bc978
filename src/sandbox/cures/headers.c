/* Nearly every stop of a traced gcc would be for its search for headers. Here it needs none for a path that stays in the
 * toolchain, which the kernel can tell, nor for one that is absent, which it notes itself; and one for a real name. */

#include <asm/unistd.h>

#include "compiles.h"

enum { ABSENT = 2 };

IMPORTED int open(const char *, int, ...);
IMPORTED char *realpath(const char *, char *);
IMPORTED char *canonicalize_file_name(const char *);
IMPORTED int *__errno_location(void);

/* Only a file and `-ABSENT` are answers. Another error comes if the path leads into a mount, and before Linux 5.6. */
static long open_in_toolchain(const char *path, uint64_t flags) {
    enum { SAME_MOUNT = 1 };
    const uint64_t how[] = {flags, 0, SAME_MOUNT};
    return *path == '/' ? call6(SYS_OPEN_AT_2, OWN_CALL, (long)path, (long)how, sizeof how, 0, 0) : -1;
}

static int has_events_file;
/* With a slash at its end. gcc stays there. */
static char folder[PATH_LIMIT];

/* Returns whether it is absent, and the tracer will learn so. */
static int note_if_absent(const char *path) {
    static struct message event;
    char whole[PATH_LIMIT];
    if (!has_events_file || !*path || !join(whole, sizeof whole, (const char *[]){*path == '/' ? "" : folder, path, NULL})) return 0;
    if (call(__NR_faccessat, OWN_CALL, (long)whole, 0) != -ABSENT) return 0;
    event.size = 0;
    put_number(&event, READ);
    put_string(&event, whole);
    put_status(&event, -ABSENT, NULL);
    return !event.is_cut && write_all(EVENTS_FILE, event.bytes, event.size);
}

static int quick_open(const char *path, int flags, int mode) {
    enum { NO_TERMINAL = 0400 };
    if (flags & ~NO_TERMINAL) return open(path, flags, mode);
    long file = open_in_toolchain(path, flags);
    if (file == -ABSENT || (file < 0 && note_if_absent(path))) return *__errno_location() = ABSENT, -1;
    return file >= 0 ? file : open(path, flags, mode);
}

static char *quick_realpath(const char *path, char *buffer) {
    if (!buffer) return canonicalize_file_name(path);
    char link[64];
    long file = open_in_toolchain(path, PLACE_ONLY), length = 0;
    if (file < 0 && file != -ABSENT) file = note_if_absent(path) ? -ABSENT : call(SYS_OPEN, (long)path, PLACE_ONLY, 0);
    if (file == -ABSENT) return *__errno_location() = ABSENT, NULL;
    if (file >= 0) {
        length = call6(__NR_readlinkat, OWN_CALL, (long)with_number(link, "/proc/self/fd/", file, ""), (long)buffer, PATH_LIMIT, 0, 0);
        call(SYS_CLOSE, file, 0, 0);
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
    call6(__NR_readlinkat, OWN_CALL, (long)with_number(link, "/proc/self/fd/", EVENTS_FILE, ""), (long)folder, PATH_LIMIT - 1, 0, 0);
    has_events_file = after(folder, "/memfd:" EVENTS_NAME " ") != NULL;
    long size = call(SYS_GETCWD, (long)folder, PATH_LIMIT - 1, 0);
    has_events_file &= size > 0 && *folder == '/';
    if (has_events_file) folder[size - 1] = '/', folder[size] = 0;
    replace_imports(QUICK, MAIN_PROGRAM);
}
