/* gcc names LTO's sections after eight bytes of /dev/urandom, and stamps gcov's files with the time of day.
 * Here both come from a hash of the compile. `-frandom-seed` would do the same, but debug information records it. */

#include "cures.h"

struct time_of_day {
    int64_t seconds, microseconds;
};

IMPORTED int open(const char *, int, ...);
IMPORTED long read(int, void *, size_t);
IMPORTED int gettimeofday(struct time_of_day *, void *);

/* It grows with all that the compiler reads. From gcc 8 on, that comes before it asks for a seed. */
static uint64_t identity;
static int random_file = -1, has_stamp, reads_counts;

/* The product spreads FNV's last bytes over all the bits. gcc takes 0 and -1 to mean "none". */
static uint64_t seed(void) {
    uint64_t mixed = identity * 0x9e3779b97f4a7c15;
    return ((mixed ^ mixed >> 32) | 1) & ~(uint64_t)2;
}

/* gcc asks first for the stamp, which is the time in milliseconds. */
static int steady_gettimeofday(struct time_of_day *now, void *zone) {
    if (has_stamp) return gettimeofday(now, zone);
    has_stamp = 1;
    uint32_t stamp = seed();
    *now = (struct time_of_day){stamp / 1000, stamp % 1000 * 1000};
    return 0;
}

/* A new stamp tells a program to discard the counts of an earlier compile. Ours may repeat, so the counts
 * are removed, as gcc removes them under `-frandom-seed`. */
static void remove_counts(const char *notes) {
    char path[PATH_LIMIT], *end = path;
    if (!join(path, sizeof path, (const char *[]){notes, NULL})) return;
    while (*end) end++;
    end[-2] = 'd';
    end[-1] = 'a';
    call(SYS_UNLINK, (long)path, 0, 0);
}

static int watched_open(const char *path, int flags, int mode) {
    enum { CREATE = 0100 };
    int file = open(path, flags, mode);
    if (same(path, "/dev/urandom")) random_file = file;
    if (flags & CREATE && ends_with(path, ".gcno") && !reads_counts) remove_counts(path);
    return file;
}

static long watched_read(int file, void *buffer, size_t size) {
    long count = read(file, buffer, size);
    if (file != random_file) {
        identity = add_bytes(identity, buffer, count);
        return count;
    }
    random_file = -1;
    uint64_t value = seed();
    for (long i = 0; i < count && i < 8; i++) ((unsigned char *)buffer)[i] = value >> 8 * i;
    return count;
}

static const struct replacement SOURCES_OF_CHANCE[] = {
    {"gettimeofday", steady_gettimeofday}, {"open", watched_open}, {"open64", watched_open},
    {"read", watched_read},                {NULL, NULL},
};

/* Code for an accelerator is written as LTO is. */
static int uses_chance(char **argv) {
    static const char options[][20] = {
        "-flto", "-ftest-coverage", "-fprofile-arcs", "-fprofile-generate", "-fopenmp", "-fopenacc",
    };
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        if (find(argv, options[i])) return 1;
    return 0;
}

void cure_gcc(const char *program, char **argv, char **environment) {
    int is_compiler = after(program, "cc1") || is_named(program, "f951");
    /* `gcc -r` writes LTO code anew. Its arguments are temporary, but it reads its inputs' section names. */
    int joins_objects = is_named(program, "lto1") && find(argv, "-flinker-output=rel");
    if (is_compiler) restore_variables(environment);
    if (!(joins_objects || (is_compiler && uses_chance(argv))) || find(argv, "-frandom-seed")) return;
    identity = joins_objects ? folder_identity() : compile_identity(argv);
    reads_counts = find(argv, "-fprofile-use") || find(argv, "-fbranch-probabilities");
    replace_imports(SOURCES_OF_CHANCE, MAIN_PROGRAM);
}
