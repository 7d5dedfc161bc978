/* Where the library starts. In a program that no cure knows, it reads one link in /proc and does nothing more. */

#include "cures.h"

/* glibc passes these arguments to constructors. Other C libraries do not load this one. */
__attribute__((constructor)) static void enter(int argc, char **argv, char **environment) {
    char path[PATH_LIMIT];
    long length = call(SYS_READLINK, (long)"/proc/self/exe", (long)path, sizeof path - 1);
    if (length <= 0 || argc < 1) return;
    path[length] = 0;
    const char *program = file_name(path);

    cache_compile(path, argv, environment);
    join_jobserver(path, argv, environment);
    cure_nvcc(program, argv, environment);
    /* It comes first, since a cure's replacement must win. */
    hasten_headers(program, environment);
    cure_gcc(program, argv, environment);
    cure_python(program, argv, environment);
    cure_rpm(program, environment);
    cure_date(program, environment);
    hide_from_ldd(program, argv);
    /* A variable is all that these need. */
    if (after(program, "clang") || after(program, "perl")) restore_variables(environment);
}
