/* What hermetic asks of the library, and the helpers that its parts share. */

#include "host.h"

IMPORTED void *dlopen(const char *, int);
IMPORTED void *dlsym(void *, const char *);

enum { READ = 1, WRITE = 2, MAP_SHARED = 1, FROM_END = 2 };

/* These compare file times with the clock, so theirs is never fixed. */
static const char *const DRIVERS[] = {"make", "gmake", "ninja", "ninja-build", "samu", "meson", "scons", "waf"};

static long read_file(const char *path, void *bytes, size_t room) {
    long file = call(SYS_openat, HERE, path, CLOSE_ON_EXEC), length = 0, more;
    if (file < 0) return 0;
    while ((more = call(SYS_read, file, (char *)bytes + length, room - length)) > 0) length += more;
    call(SYS_close, file);
    return length;
}

size_t read_text(const char *path, char *text, size_t room) {
    size_t length = read_file(path, text, room - 1);
    text[length] = 0;
    return length;
}

static const char *last_name(const char *path) {
    const char *name = path;
    for (; *path; path++)
        if (*path == '/') name = path + 1;
    return name;
}

static void read_command(struct setting *found) {
    char words[2048];
    size_t length = read_text("/proc/self/cmdline", words, sizeof words), first = strlen(words) + 1;
    const char *name = last_name(words);
    if (strncmp(name, "python", 6) == 0 && first < length) name = last_name(words + first);
    for (size_t i = 0; i < sizeof DRIVERS / sizeof *DRIVERS; i++) found->is_driver |= !strcmp(name, DRIVERS[i]);
    found->is_sleep = !strcmp(name, "sleep");
    found->command = hashed(NO_TEXT, words, length);
    found->id = call(SYS_getpid);
}

/* Other libraries' constructors may call this one before its own has run. */
const struct setting *setting(void) {
    static struct setting found;
    static int is_read;
    if (__atomic_load_n(&is_read, __ATOMIC_ACQUIRE)) return &found;
    read_file(CHECK_FOLDER "/setting", &found.check, sizeof found.check);
    read_file(STABILIZE_FOLDER "/setting", &found.fixed, sizeof found.fixed);
    if (found.fixed.clock || found.check.checkout_times) read_command(&found);
    __atomic_store_n(&is_read, 1, __ATOMIC_RELEASE);
    return &found;
}

void *next(const char *name) {
    void *const NEXT = (void *)-1;
    enum { LAZY = 1 };
    int error = errno;
    /* A plain lookup can find an older function of these two names. */
    const char *version = !strcmp(name, "pthread_cond_timedwait") ? "GLIBC_2.3.2" : NULL;
    if (!strcmp(name, "nftw")) version = "GLIBC_2.3.3";
    void *found = dlvsym && version ? dlvsym(NEXT, name, version) : NULL;
    if (!found) found = dlsym(NEXT, name);
    /* Before 2.34 the timed waits were in a library that a plug-in may have loaded for itself alone. */
    if (!found) found = dlsym(dlopen("libpthread.so.0", LAZY), name);
    errno = error;
    return found;
}

/* FNV-1a, as in check.rs. */
uint64_t hashed(uint64_t before, const char *text, size_t length) {
    for (; length; length--) before = (before ^ (unsigned char)*text++) * 0x100000001b3;
    return before;
}

char *numbered(char text[64], const char *before, unsigned number, const char *after) {
    char *end = text;
    while (*before) *end++ = *before++;
    unsigned unit = 1;
    while (number / unit >= 10) unit *= 10;
    for (; unit; unit /= 10) *end++ = '0' + number / unit % 10;
    while ((*end++ = *after++)) {}
    return text;
}

void *shared(void **kept, const char *path, size_t size) {
    enum { READ_WRITE_CREATE = 0102 };
    if (*kept) return *kept;
    long file = call(SYS_openat, HERE, path, READ_WRITE_CREATE | CLOSE_ON_EXEC, 0666);
    if (file < 0) return NULL;
    int is_long = call(SYS_lseek, file, 0, FROM_END) == (long)size || call(SYS_ftruncate, file, size) == 0;
    long start = is_long ? call(SYS_mmap, 0, size, READ | WRITE, MAP_SHARED, file) : -1;
    call(SYS_close, file);
    return start < 0 ? NULL : (*kept = (void *)start);
}

uint64_t path_of(int file) {
    char link[64], path[PATH_LIMIT];
    long length = call(SYS_readlink, numbered(link, "/proc/self/fd/", file, ""), path, sizeof path);
    return hashed(NO_TEXT, path, length < 0 ? 0 : length);
}

int64_t source_rank(uint64_t path) {
    static const struct source {
        uint64_t path, rank;
    } *sorted;
    static size_t count;
    if (!__atomic_load_n(&sorted, __ATOMIC_ACQUIRE)) {
        long file = call(SYS_openat, HERE, CHECK_FOLDER "/sources", CLOSE_ON_EXEC);
        long size = call(SYS_lseek, file, 0, FROM_END), start = call(SYS_mmap, 0, size, READ, MAP_SHARED, file);
        call(SYS_close, file);
        if (start < 0) return -1;
        count = size / sizeof *sorted;
        __atomic_store_n(&sorted, (const struct source *)start, __ATOMIC_RELEASE);
    }
    for (size_t low = 0, high = count; low < high;) {
        size_t middle = (low + high) / 2;
        if (sorted[middle].path == path) return sorted[middle].rank;
        if (sorted[middle].path < path) low = middle + 1;
        else high = middle;
    }
    return -1;
}

/* Arguments that tie a build to one machine. This only sifts them; audit/check decides which ones matter. */

static void note(const char *word) {
    enum { APPEND_OR_CREATE = 02101 };
    long file = call(SYS_openat, HERE, SEEN_FILE, APPEND_OR_CREATE, 0666);
    struct {
        const char *start;
        size_t length;
    } line[] = {{word, strlen(word)}, {"\n", 1}};
    call(SYS_writev, file, line, 2);
    call(SYS_close, file);
}

/* glibc passes these arguments to constructors. musl does not, and it lacks `dlvsym`. */
__attribute__((constructor)) static void enter(int argc, char **argv) {
    if (!setting()->check.start || !dlvsym || argc < 1) return;
    if (strstr(argv[0], "nvidia-smi") || strstr(argv[0], "__nvcc_device_query")) note(argv[0]);
    for (int i = 1; i < argc; i++) {
        const char *word = argv[i];
        if (strlen(word) > 80 || strstr(word, " ") || strstr(word, "\n")) continue;
        if (strstr(word, "=native") || strstr(word, "-xHost")) note(word);
        if (strstr(argv[i - 1], "-arch") && strstr(word, "native") == word) note("-arch=native");
    }
}
