/* Strings. The C library's own functions may belong to a sanitizer that has not started yet. */

#include "cures.h"

const char *after(const char *text, const char *prefix) {
    for (; *prefix; text++, prefix++)
        if (*text != *prefix) return NULL;
    return text;
}

const char *find(char *const *words, const char *prefix) {
    const char *rest = NULL;
    for (; words && *words && !rest; words++) rest = after(*words, prefix);
    return rest;
}

const char *find_text(const char *text, const char *part) {
    for (; *text; text++)
        if (after(text, part)) return text;
    return NULL;
}

int same(const char *one, const char *other) {
    const char *rest = after(one, other);
    return rest && !*rest;
}

int ends_with(const char *text, const char *ending) {
    for (; *text; text++)
        if (same(text, ending)) return 1;
    return 0;
}

const char *file_name(const char *path) {
    const char *name = path;
    for (; *path; path++)
        if (*path == '/') name = path + 1;
    return name;
}

/* A wrapper script often takes the name, and moves the program to `nvcc.real` or the like. */
int is_named(const char *program, const char *tool) {
    const char *rest = after(program, tool);
    return rest && (!*rest || *rest == '.' || *rest == '-' || *rest == '_');
}

int join(char *buffer, size_t size, const char *const *parts) {
    size_t length = 0;
    for (; *parts; parts++) {
        for (const char *letter = *parts; *letter; letter++) {
            if (length + 1 == size) return 0;
            buffer[length++] = *letter;
        }
    }
    buffer[length] = 0;
    return 1;
}
