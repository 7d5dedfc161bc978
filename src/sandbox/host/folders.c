/* The order in which folders list. The C library's own walkers read folders by a way that cannot be
 * replaced, so each of them is handled here too. */

#include "host.h"

IMPORTED int dirfd(void *);
IMPORTED void *opendir(const char *);
IMPORTED void *realloc(void *, size_t);
IMPORTED void free(void *);

struct entry {
    uint64_t inode;
    int64_t position;
    uint16_t length;
    uint8_t type;
    char name[];
};

static int is_sorted(void) { return setting()->fixed.folder_order; }
static int is_reversed(void) { return !is_sorted() && setting()->check.reverse_folders; }
static int is_changed(void) {
    return is_sorted() || is_reversed() || setting()->check.other_inodes || setting()->check.count_inodes;
}

static void swap(struct entry **a, struct entry **b) {
    struct entry *first = *a;
    *a = *b;
    *b = first;
}

static void reverse(struct entry **entries, size_t count) {
    for (size_t i = 0; i < count / 2; i++) swap(&entries[i], &entries[count - 1 - i]);
}

/* A heap sort, since `qsort` allocates and `getdents64` may be called where that is not safe. */
static void sort(struct entry **entries, size_t count) {
    for (size_t start = count / 2; count > 1;) {
        if (start) start--;
        else swap(&entries[0], &entries[--count]);
        for (size_t at = start, child; (child = 2 * at + 1) < count; at = child) {
            if (child + 1 < count && strcmp(entries[child]->name, entries[child + 1]->name) < 0) child++;
            if (strcmp(entries[at]->name, entries[child]->name) >= 0) break;
            swap(&entries[at], &entries[child]);
        }
    }
}

/* Puts what the kernel listed in `folder` as it is to be shown. */
static void arrange(int folder, struct entry **entries, size_t count) {
    for (size_t i = 0; i < count; i++) entries[i]->inode = shown_inode(entries[i]->inode, entries[i]->type);
    if (is_sorted()) sort(entries, count);
    if (!is_reversed()) return;
    /* Some programs take the first two for `.` and `..`. */
    for (; count && (!strcmp(entries[0]->name, ".") || !strcmp(entries[0]->name, "..")); count--) entries++;
    /* Where the runtime has reversed the source's files, they must not be turned back. */
    size_t others = count;
    if (setting()->check.source_is_reversed) {
        uint64_t above = hashed(path_of(folder), "/", 1);
        others = 0;
        for (size_t i = 0; i < count; i++)
            if (source_rank(hashed(above, entries[i]->name, strlen(entries[i]->name))) < 0)
                swap(&entries[others++], &entries[i]);
        sort(entries + others, count - others);
        reverse(entries + others, count - others);
    }
    reverse(entries, others);
}

/* All of one open folder, in a mapping of its own. */
struct listing {
    /* NULL for `getdents64`. */
    void *stream;
    size_t size, count, next;
    struct entry **entries;
    char records[];
};

/* By file descriptor, so that there is no lock for `fork` to copy. */
enum { FILES = 1 << 16 };
static struct listing *listings[FILES];

static int is_handled(int folder) { return is_changed() && folder >= 0 && folder < FILES; }

static void forget(int folder) {
    if (!is_handled(folder) || !listings[folder]) return;
    call(SYS_munmap, listings[folder], listings[folder]->size);
    listings[folder] = NULL;
}

/* Gives an error as `call` does. */
static long load(int folder, void *stream) {
    enum { READ_WRITE = 3, PRIVATE_ANONYMOUS = 0x22, MAY_MOVE = 1, GONE = -2, FIRST_SIZE = 1 << 16 };
    forget(folder);
    size_t size = FIRST_SIZE, used = 0;
    long start = call(SYS_mmap, 0, size, READ_WRITE, PRIVATE_ANONYMOUS, -1), more = 0;
    if (start < 0) return start;
    /* The records fill half of it at most, which leaves room for a pointer to each. */
    while ((more = call(SYS_getdents64, folder, ((struct listing *)start)->records + used, size / 2 - used)) > 0) {
        used += more;
        if (used <= size / 4) continue;
        if ((more = call(SYS_mremap, start, size, 2 * size, MAY_MOVE)) < 0) break;
        start = more;
        size *= 2;
    }
    if (more < 0 && more != GONE) return call(SYS_munmap, start, size), more;
    struct listing *listing = listings[folder] = (struct listing *)start;
    *listing = (struct listing){stream, size, 0, 0, (struct entry **)(listing->records + used)};
    for (size_t at = 0; at < used; at += listing->entries[listing->count++]->length)
        listing->entries[listing->count] = (struct entry *)(listing->records + at);
    arrange(folder, listing->entries, listing->count);
    for (size_t i = 0; stream && i < listing->count; i++) listing->entries[i]->position = i + 1;
    return 0;
}

static struct listing *listing_of(void *stream) {
    int folder = dirfd(stream);
    if (listings[folder] && listings[folder]->stream == stream) return listings[folder];
    return with_errno(load(folder, stream)) < 0 ? NULL : listings[folder];
}

EXPORTED struct entry *readdir(void *stream) {
    REAL(readdir);
    if (!is_handled(dirfd(stream))) return real(stream);
    struct listing *listing = listing_of(stream);
    return listing && listing->next < listing->count ? listing->entries[listing->next++] : NULL;
}

EXPORTED int readdir_r(void *stream, struct entry *copy, struct entry **result) {
    REAL(readdir_r);
    if (!is_handled(dirfd(stream))) return real(stream, copy, result);
    if (!listing_of(stream)) return errno;
    struct entry *entry = readdir(stream);
    *result = entry ? memcpy(copy, entry, offsetof(struct entry, name) + strlen(entry->name) + 1) : NULL;
    return 0;
}

EXPORTED long telldir(void *stream) {
    REAL(telldir);
    if (!is_handled(dirfd(stream))) return real(stream);
    struct listing *listing = listing_of(stream);
    return listing ? (long)listing->next : -1;
}

EXPORTED void seekdir(void *stream, long position) {
    REAL(seekdir);
    if (!is_handled(dirfd(stream))) real(stream, position);
    else if (listing_of(stream)) listing_of(stream)->next = position;
}

EXPORTED void rewinddir(void *stream) {
    REAL(rewinddir);
    forget(dirfd(stream));
    real(stream);
}

EXPORTED int closedir(void *stream) {
    REAL(closedir);
    if (stream) forget(dirfd(stream));
    return real(stream);
}

/* A child of `vfork` lists its open files in /proc, and must leave its parent's memory alone. */
static int is_in_proc(int folder) {
    long system[16];
    return call(SYS_fstatfs, folder, system) == 0 && system[0] == 0x9fa0;
}

EXPORTED long getdents64(int folder, void *buffer, size_t room) {
    enum { FROM_HERE = 1, INVALID = -22 };
    if (!is_handled(folder) || is_in_proc(folder)) return with_errno(call(SYS_getdents64, folder, buffer, room));
    /* Loading leaves the kernel's position at the end, so at the start the folder is new or rewound. */
    int is_new = !listings[folder] || call(SYS_lseek, folder, 0, FROM_HERE) <= 0;
    if (is_new && with_errno(load(folder, NULL)) < 0) return -1;
    struct listing *listing = listings[folder];
    size_t used = 0;
    for (; listing->next < listing->count; listing->next++) {
        struct entry *entry = listing->entries[listing->next];
        if (used + entry->length > room) return used ? (long)used : with_errno(INVALID);
        memcpy((char *)buffer + used, entry, entry->length);
        used += entry->length;
    }
    return used;
}

static int scanned(int count, int above, const char *path, struct entry ***entries, void *compare) {
    if (count <= 0 || !is_changed()) return count;
    if (compare) {
        for (struct entry **at = *entries; at < *entries + count; at++)
            (*at)->inode = shown_inode((*at)->inode, (*at)->type);
        return count;
    }
    long folder = call(SYS_openat, above, path, PATH_ONLY | CLOSE_ON_EXEC);
    arrange(folder, *entries, count);
    call(SYS_close, folder);
    return count;
}

EXPORTED int scandir(const char *path, struct entry ***entries, void *filter, void *compare) {
    REAL(scandir);
    return scanned(real(path, entries, filter, compare), HERE, path, entries, compare);
}

EXPORTED int scandirat(int above, const char *path, struct entry ***entries, void *filter, void *compare) {
    REAL(scandirat);
    return scanned(real(above, path, entries, filter, compare), above, path, entries, compare);
}

ALIAS(readdir64, readdir)
ALIAS(readdir64_r, readdir_r)
ALIAS(scandir64, scandir)
ALIAS(scandirat64, scandirat)

/* glob. glibc has two, and the later one crashes a make that was built for the earlier. */

struct matches {
    size_t unused[4];
    void *close, *read, *open, *lstat, *stat;
};

static int match(const char *version, const char *pattern, int flags, void *failed, struct matches *matches) {
    enum { UNSORTED = 4, OWN_FUNCTIONS = 512 };
    int (*real)(const char *, int, void *, struct matches *) = dlvsym ? dlvsym((void *)-1, "glob", version) : NULL;
    if (!real) real = next("glob");
    if (!is_changed() || (flags & (UNSORTED | OWN_FUNCTIONS)) != UNSORTED) return real(pattern, flags, failed, matches);
    matches->close = closedir, matches->read = readdir, matches->open = opendir;
    matches->lstat = lstat, matches->stat = stat;
    return real(pattern, flags | OWN_FUNCTIONS, failed, matches);
}

#define GLOB(own_name, name, separator, version)                                                       \
    __asm__(".symver " #own_name "," name separator version);                                          \
    EXPORTED int own_name(const char *pattern, int flags, void *failed, struct matches *matches) {     \
        return match(version, pattern, flags, failed, matches);                                        \
    }
GLOB(versioned_old_glob, "glob", "@", "GLIBC_2.2.5")
GLOB(versioned_old_glob64, "glob64", "@", "GLIBC_2.2.5")
GLOB(versioned_glob, "glob", "@@", "GLIBC_2.27")
GLOB(versioned_glob64, "glob64", "@@", "GLIBC_2.27")

/* fts, as glibc lays it out. */

struct node {
    uint64_t before[12];
    uint16_t level, kind, unused[2];
    struct status *status;
    char name[];
};

struct tree {
    uint64_t before[7];
    int (*compare)(struct node **, struct node **);
    int options;
};

static int by_name(struct node **a, struct node **b) {
    return is_sorted() ? strcmp((*a)->name, (*b)->name) : strcmp((*b)->name, (*a)->name);
}

EXPORTED struct tree *fts_open(char **roots, int options, void *compare) {
    REAL(fts_open);
    struct tree *tree = real(roots, options, compare);
    /* Only now, so that the roots keep their order. */
    if (tree && dlvsym && !compare && (is_sorted() || is_reversed())) tree->compare = by_name;
    return tree;
}

EXPORTED struct node *fts_read(struct tree *tree) {
    enum { NO_STATUS = 8, FIRST_VISITS = 1 << 1 | 1 << 3 | 1 << 8 | 1 << 12 | 1 << 13 };
    REAL(fts_read);
    struct node *node = real(tree);
    if (node && dlvsym && !(tree->options & NO_STATUS) && FIRST_VISITS >> node->kind & 1) show_status(node->status);
    return node;
}

ALIAS(fts64_open, fts_open)
ALIAS(fts64_read, fts_read)

/* nftw, which has no way to take an order. */

enum { PHYSICAL = 1, ONE_MOUNT = 2, CHANGE_FOLDER = 4, DEPTH_FIRST = 8, ACTIONS = 16, PLAIN_FTW = 1 << 30 };
enum { A_FILE, BEFORE_FOLDER, UNREADABLE, NO_STATUS, A_LINK, AFTER_FOLDER, BROKEN_LINK };
enum { SKIP_FOLDER = 2, SKIP_SIBLINGS = 3 };

struct place {
    int name, level;
};

typedef int visitor(const char *, const struct status *, int, struct place *);

struct walk {
    visitor *visit;
    int flags;
    uint64_t device;
    /* Where links are followed: the folders that have been visited. */
    struct {
        uint64_t device, inode;
    } *seen;
    size_t seen_count;
    char path[PATH_LIMIT + 258];
};

/* -1 without memory. */
static int was_seen(struct walk *walk, const struct status *folder) {
    for (size_t i = 0; i < walk->seen_count; i++)
        if (walk->seen[i].device == folder->device && walk->seen[i].inode == folder->inode) return 1;
    void *grown = realloc(walk->seen, (walk->seen_count + 1) * sizeof *walk->seen);
    if (!grown) return -1;
    walk->seen = grown;
    walk->seen[walk->seen_count++] = (__typeof__(*walk->seen)){folder->device, folder->inode};
    return 0;
}

static int descend(struct walk *walk, struct place place) {
    enum { MISSING = 2, DENIED = 13 };
    struct status status;
    int flags = walk->flags, result;
    char *path = walk->path;
    if (fstatat(HERE, path, &status, flags & PHYSICAL ? NO_FOLLOW : 0) != 0) {
        if (errno != MISSING && errno != DENIED) return -1;
        if (!(flags & (PHYSICAL | PLAIN_FTW)) && lstat(path, &status) == 0)
            return walk->visit(path, &status, BROKEN_LINK, &place);
        return place.level ? walk->visit(path, &status, NO_STATUS, &place) : -1;
    }
    if (!place.level) walk->device = status.device;
    if (flags & ONE_MOUNT && status.device != walk->device) return 0;
    if (status.mode >> 12 != FOLDER)
        return walk->visit(path, &status, status.mode >> 12 == LINK ? A_LINK : A_FILE, &place);
    if (!(flags & PHYSICAL) && (result = was_seen(walk, &status))) return result < 0 ? -1 : 0;

    void *stream = opendir(path);
    if (!stream) return errno == DENIED ? walk->visit(path, &status, UNREADABLE, &place) : -1;
    result = flags & DEPTH_FIRST ? 0 : walk->visit(path, &status, BEFORE_FOLDER, &place);
    size_t length = strlen(path);
    struct place inner = {length + (path[length - 1] != '/'), place.level + 1};
    for (struct entry *entry; !result && (entry = readdir(stream));) {
        if (!strcmp(entry->name, ".") || !strcmp(entry->name, "..")) continue;
        path[inner.name - 1] = '/';
        memcpy(path + inner.name, entry->name, strlen(entry->name) + 1);
        result = descend(walk, inner);
        if (flags & ACTIONS && result == SKIP_FOLDER) result = 0;
        if (flags & ACTIONS && result == SKIP_SIBLINGS) {
            result = 0;
            break;
        }
    }
    int error = errno;
    closedir(stream);
    errno = error;
    path[length] = 0;
    return !result && flags & DEPTH_FIRST ? walk->visit(path, &status, AFTER_FOLDER, &place) : result;
}

static int can_walk(const char *root) { return is_changed() && *root && strlen(root) < PATH_LIMIT; }

static int walk_from(const char *root, visitor *visit, int flags) {
    struct walk walk = {.visit = visit, .flags = flags};
    int length = strlen(root), name;
    while (length > 1 && root[length - 1] == '/') length--;
    memcpy(walk.path, root, length);
    for (name = length; name && root[name - 1] != '/';) name--;
    int result = descend(&walk, (struct place){name, 0});
    free(walk.seen);
    return flags & ACTIONS && (result == SKIP_FOLDER || result == SKIP_SIBLINGS) ? 0 : result;
}

EXPORTED int nftw(const char *root, visitor *visit, int open_folders, int flags) {
    REAL(nftw);
    if (!can_walk(root) || flags & CHANGE_FOLDER) return real(root, visit, open_folders, flags);
    return walk_from(root, visit, flags);
}

EXPORTED int ftw(const char *root, visitor *visit, int open_folders) {
    REAL(ftw);
    return can_walk(root) ? walk_from(root, visit, PLAIN_FTW) : real(root, visit, open_folders);
}

ALIAS(nftw64, nftw)
ALIAS(ftw64, ftw)
