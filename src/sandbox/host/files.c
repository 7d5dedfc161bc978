/* What another file system would say of a file: its times, its inode number and the room that it takes. */

#include "host.h"

struct extended_status {
    uint32_t before[7];
    uint16_t mode, unused;
    uint64_t inode, size, blocks, attribute_mask;
    struct moment times[4];
};

/* Numbers the inodes in the order in which the step meets them, which two runs have in common. */
static uint64_t counted(uint64_t inode) {
    enum { SLOTS = 1 << 21, FIRST = 1000 };
    static void *kept;
    struct {
        uint64_t count;
        struct {
            uint64_t inode, number;
        } slots[SLOTS];
    } *table = shared(&kept, SHARED "inodes", sizeof *table);
    for (uint64_t tries = 0; table && tries < SLOTS; tries++) {
        __auto_type slot = &table->slots[(inode + tries) % SLOTS];
        uint64_t owner = __sync_val_compare_and_swap(&slot->inode, 0, inode);
        if (owner && owner != inode) continue;
        if (!slot->number)
            __sync_val_compare_and_swap(&slot->number, 0, FIRST + __sync_fetch_and_add(&table->count, 1));
        return slot->number;
    }
    return inode;
}

/* Equal numbers stay equal and others do not become so, since programs tell files apart by them.
 * Those of pipes and sockets stay, since /proc names them too. */
uint64_t shown_inode(uint64_t inode, int type) {
    enum { LOW_BITS = 0xffffff };
    if (!inode || (type != REGULAR && type != FOLDER && type != LINK && type != UNKNOWN)) return inode;
    if (setting()->check.count_inodes) inode = counted(inode);
    return setting()->check.other_inodes && inode != LOW_BITS ? inode ^ LOW_BITS : inode;
}

/* A file only ever takes more blocks: with fewer, cp and tar would look for holes in it. */
static void show_sizes(int type, uint64_t *size, uint64_t *blocks) {
    if (!setting()->check.other_sizes) return;
    if (type == FOLDER) *size += 4160;
    if (*size && (type == FOLDER || type == REGULAR)) *blocks = 2 * *blocks + 8;
}

void show_status(struct status *status) {
    status->inode = shown_inode(status->inode, status->mode >> 12);
    show_sizes(status->mode >> 12, &status->size, &status->blocks);
    show_time(&status->accessed);
    show_time(&status->modified);
    show_time(&status->changed);
}

/* Only the build driver sees which source files are newer in the checkout, by a nanosecond for each place. */
static void show_checkout_time(int folder, const char *path, int flags, struct status *status) {
    enum { OPEN_NO_FOLLOW = 0400000 };
    if (status->modified.seconds != setting()->check.epoch || status->modified.fraction) return;
    int how = PATH_ONLY | CLOSE_ON_EXEC | (flags & NO_FOLLOW ? OPEN_NO_FOLLOW : 0);
    long file = call(SYS_openat, folder, path, how);
    if (file < 0) return;
    int64_t rank = source_rank(path_of(file));
    call(SYS_close, file);
    if (rank > 0) status->modified.fraction = rank;
}

EXPORTED int fstatat(int folder, const char *path, struct status *status, int flags) {
    long result = call(SYS_newfstatat, folder, path, status, flags);
    if (result < 0) return with_errno(result);
    show_status(status);
    if (setting()->check.checkout_times && setting()->is_driver) show_checkout_time(folder, path, flags, status);
    return 0;
}

EXPORTED int fstat(int file, struct status *status) {
    long result = call(SYS_fstat, file, status);
    if (result == 0) show_status(status);
    return with_errno(result);
}

EXPORTED int statx(int folder, const char *path, int flags, unsigned mask, struct extended_status *status) {
    long result = call(SYS_statx, folder, path, flags, mask, status);
    if (result < 0) return with_errno(result);
    status->inode = shown_inode(status->inode, status->mode >> 12);
    show_sizes(status->mode >> 12, &status->size, &status->blocks);
    for (int i = 0; i < 4; i++) show_time(&status->times[i]);
    return 0;
}

/* Before 2.33, glibc's headers turned `stat` into `__xstat`. */
#define VERSION __attribute__((unused)) int version
EXPORTED int stat(const char *path, struct status *status) { return fstatat(HERE, path, status, 0); }
EXPORTED int lstat(const char *path, struct status *status) { return fstatat(HERE, path, status, NO_FOLLOW); }
EXPORTED int __xstat(VERSION, const char *path, struct status *status) { return stat(path, status); }
EXPORTED int __lxstat(VERSION, const char *path, struct status *status) { return lstat(path, status); }
EXPORTED int __fxstat(VERSION, int file, struct status *status) { return fstat(file, status); }
EXPORTED int __fxstatat(VERSION, int folder, const char *path, struct status *status, int flags) {
    return fstatat(folder, path, status, flags);
}
ALIAS(stat64, stat)
ALIAS(lstat64, lstat)
ALIAS(fstat64, fstat)
ALIAS(fstatat64, fstatat)
ALIAS(__xstat64, __xstat)
ALIAS(__lxstat64, __lxstat)
ALIAS(__fxstat64, __fxstat)
ALIAS(__fxstatat64, __fxstatat)
