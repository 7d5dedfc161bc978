/* Hashes that tell calls apart and are the same on every machine. They shape the bytes of outputs. */

#include "cures.h"

static const uint64_t EMPTY = 0xcbf29ce484222325;

/* FNV-1a. */
static uint64_t add_byte(uint64_t hash, unsigned char byte) {
    return (hash ^ byte) * 0x100000001b3;
}

uint64_t add_bytes(uint64_t hash, const unsigned char *bytes, long count) {
    for (long i = 0; i < count; i++) hash = add_byte(hash, bytes[i]);
    return hash;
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

/* Adds a source file without its line markers, `# 12 "path"`, which name the search folders. */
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
        if (ends_with(*word, ".ii") || ends_with(*word, ".i")) hash = add_source(hash, *word);
    }
    return hash;
}

/* Reading a pipe would take its text from the compiler. */
static int is_regular_file(const char *path) {
    enum { TYPE = 0170000, REGULAR = 0100000 };
    struct status status;
    return call(SYS_STAT, (long)path, (long)&status, 0) == 0 && (status.mode & TYPE) == REGULAR;
}

/* Whether a word may hold a random name, or a number of jobs. `-o` names the driver's temporary file. */
static int varies(const char *previous, const char *word) {
    return same(previous, "-o") || *word == '@' || find_text(word, "/tmp/") || after(word, "-flto");
}

/* Whether the next word names a file that the call writes, and that an earlier call may have left. */
static int names_output(const char *option) {
    static const char options[][16] = {
        "-o", "-MD", "-MMD", "-MF", "-MQ", "-MT", "-aux-info", "-auxbase", "-auxbase-strip", "-dumpbase",
    };
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        if (same(option, options[i])) return 1;
    return 0;
}

uint64_t compile_identity(char **argv) {
    uint64_t hash = start(NULL);
    for (char **word = argv + 1; *word; word++) {
        if (!varies(word[-1], *word)) hash = add_word(hash, *word);
        if (**word != '-' && !names_output(word[-1]) && is_regular_file(*word)) hash = add_source(hash, *word);
    }
    return hash;
}

uint64_t folder_identity(void) {
    return start(NULL);
}
