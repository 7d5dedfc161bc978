/* Hashes that tell calls apart and are the same on every machine. They are part of version 1. */

#include "preload.h"

static const uint64_t EMPTY = 0xcbf29ce484222325;

/* FNV-1a. */
static uint64_t add_byte(uint64_t hash, unsigned char byte) {
    return (hash ^ byte) * 0x100000001b3;
}

static uint64_t add_word(uint64_t hash, const char *word) {
    for (; *word; word++) hash = add_byte(hash, *word);
    return add_byte(hash, 0);
}

static uint64_t start(const char *outer_call) {
    char folder[PATH_LIMIT];
    if (call(SYS_GETCWD, (long)folder, sizeof folder, 0) < 0) folder[0] = 0;
    return add_word(add_word(EMPTY, outer_call ? outer_call : ""), folder);
}

/* How many words, from `word` on, make an option that must not count. Thread counts follow the
 * machine, and search folders are often temporary; what is found in them counts as source text. */
static int incidental(const char *word) {
    static const char options[][20] = {
        "-t", "--threads", "-I", "--include-path", "-isystem", "--system-include", "-L", "--library-path",
    };
    for (size_t i = 0; i < sizeof options / sizeof *options; i++) {
        const char *value = after(word, options[i]);
        if (!value) continue;
        if (!*value) return 2;
        int is_folder = options[i][1] == 'I' || options[i][1] == 'L';
        if (is_folder || *value == '=' || (*value >= '0' && *value <= '9')) return 1;
    }
    return 0;
}

uint64_t driver_identity(const char *outer_call, char **argv) {
    uint64_t hash = start(outer_call);
    int skip = 0;
    for (char **word = argv + 1; *word; word++) {
        if (!skip) skip = incidental(*word);
        if (skip)
            skip--;
        else
            hash = add_word(hash, *word);
    }
    return hash;
}

static int is_preprocessed(const char *path) {
    for (; *path; path++)
        if (same(path, ".ii") || same(path, ".i")) return 1;
    return 0;
}

/* Adds a preprocessed file without its line markers, `# 12 "path"`, which name the search folders. */
static uint64_t add_source(uint64_t hash, const char *path) {
    long file = call(SYS_OPEN, (long)path, 0, 0);
    if (file < 0) return hash;
    enum { LINE_START, AFTER_HASH, MARKER, CODE } state = LINE_START;
    unsigned char buffer[16384];
    long count;
    while ((count = call(SYS_READ, file, (long)buffer, sizeof buffer)) > 0) {
        for (long i = 0; i < count; i++) {
            if (state == LINE_START)
                state = buffer[i] == '#' ? AFTER_HASH : CODE;
            else if (state == AFTER_HASH)
                state = buffer[i] == ' ' ? MARKER : CODE;
            if (state == CODE) hash = add_byte(hash, buffer[i]);
            if (buffer[i] == '\n') state = LINE_START;
        }
    }
    call(SYS_CLOSE, file, 0, 0);
    return hash;
}

/* A front end's process id ends up in the names that keep one object's private symbols from
 * another's. So the text counts too: one command may compile a file that is rewritten in between. */
uint64_t front_end_identity(const char *outer_call, char **argv) {
    uint64_t hash = start(outer_call);
    for (char **word = argv + 1; *word; word++) {
        hash = add_word(hash, *word);
        if (is_preprocessed(*word)) hash = add_source(hash, *word);
    }
    return hash;
}
