/* Keeps hermetic's libraries out of what ldd prints, since builds copy the libraries that it lists.
 * ldd is a shell script that has the loader print them, and the loader then runs no code of ours. */

#include "cures.h"

IMPORTED int execve(const char *, char *const *, char *const *);
IMPORTED int waitpid(int, int *, int);
IMPORTED void *signal(int, void *);

static void copy_other_lines(int from) {
    char line[2 * PATH_LIMIT], letter;
    size_t length = 0;
    for (int more = 1; more;) {
        more = call(SYS_READ, from, (long)&letter, 1) == 1;
        if (more) line[length++] = letter;
        if (more && letter != '\n' && length < sizeof line - 1) continue;
        line[length] = 0;
        if (!after(line, "\t/.hermetic/")) call(SYS_WRITE, 1, (long)line, length);
        length = 0;
    }
}

static int filtered_execve(const char *path, char *const *argv, char *const *environment) {
    enum { CHILD_ENDED = 17 };
    int ends[2], status = 0;
    if (!find(environment, "LD_TRACE_LOADED_OBJECTS=") || call(SYS_PIPE, (long)ends, 0, 0) < 0)
        return execve(path, argv, environment);
    /* The shell's handler would take the child's status. */
    signal(CHILD_ENDED, NULL);
    long child = call(SYS_FORK, 0, 0, 0);
    if (child == 0) call(SYS_DUP2, ends[1], 1, 0);
    call(SYS_CLOSE, ends[1], 0, 0);
    if (child <= 0) {
        call(SYS_CLOSE, ends[0], 0, 0);
        return execve(path, argv, environment);
    }
    copy_other_lines(ends[0]);
    waitpid(child, &status, 0);
    for (;;) call(SYS_EXIT_GROUP, status & 127 ? 128 + (status & 127) : status >> 8, 0, 0);
}

void hide_from_ldd(const char *program, char **argv) {
    static const struct replacement list[] = {{"execve", filtered_execve}, {NULL, NULL}};
    if (ends_with(program, "sh") && argv[1] && ends_with(argv[1], "ldd")) replace_imports(list, MAIN_PROGRAM);
}
