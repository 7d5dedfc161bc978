/* Keeps hermetic's libraries out of what ldd prints, since builds copy the libraries that it lists.
 * ldd is a shell script that has the loader print them, and the loader then runs no code of ours.
 * So the shell starts a copy of the loader, in memory, that does not find the list. */

#include "cures.h"

IMPORTED int execve(const char *, char *const *, char *const *);
IMPORTED int fexecve(int, char *const *, char *const *);
IMPORTED void *malloc(size_t);

/* Returns the copy's descriptor, or a negative number. */
static long copy_without_list(const char *loader) {
    enum { CLOSE_ON_EXEC = 1, READ_CLOSE_ON_EXEC = 02000000 };
    struct status status;
    if (call(SYS_STAT, (long)loader, (long)&status, 0) < 0) return -1;
    long size = status.size, file = call(SYS_OPEN, (long)loader, READ_CLOSE_ON_EXEC, 0);
    char *bytes = malloc(size + 1);
    if (!bytes || call(SYS_READ, file, (long)bytes, size) != size) return -1;
    bytes[size] = 0;
    for (long i = 0; i < size; i++)
        if (same(bytes + i, "/etc/ld.so.preload")) bytes[i + 1] = '-';
    long copy = call(SYS_MEMFD_CREATE, (long)"ld.so", CLOSE_ON_EXEC, 0);
    return call(SYS_WRITE, copy, (long)bytes, size) == size ? copy : -1;
}

static int execve_without_list(const char *path, char *const *argv, char *const *environment) {
    if (find(environment, "LD_TRACE_LOADED_OBJECTS=") && after(file_name(path), "ld-")) {
        long copy = copy_without_list(path);
        if (copy >= 0) fexecve(copy, argv, environment);
    }
    return execve(path, argv, environment);
}

void hide_from_ldd(const char *program, char **argv) {
    static const struct replacement list[] = {{"execve", execve_without_list}, {NULL, NULL}};
    if (ends_with(program, "sh") && argv[1] && ends_with(argv[1], "ldd")) replace_imports(list, MAIN_PROGRAM);
}
