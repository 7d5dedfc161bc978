/* Prints what is in the folder argv[2], as the C library's function argv[1] lists it.
 * It fails if that function and `stat` disagree about an inode. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void print(const char *path, ino_t inode) {
    struct stat found;
    if (strrchr(path, '/')) path = strrchr(path, '/') + 1;
    if (*path == '.') return;
    assert(stat(path, &found) == 0 && (!inode || inode == found.st_ino));
    printf("%s ", path);
}

static int visit(const char *path, const struct stat *found, int kind, struct FTW *place) {
    print(path, found->st_ino);
    return 0;
}

int main(int count, char **words) {
    const char *way = words[1];
    assert(count == 3 && chdir(words[2]) == 0);
    if (!strcmp(way, "readdir")) {
        DIR *folder = opendir(".");
        readdir(folder);
        rewinddir(folder);
        long start = telldir(folder);
        readdir(folder);
        seekdir(folder, start);
        for (struct dirent *entry; (entry = readdir(folder));) print(entry->d_name, entry->d_ino);
    } else if (!strcmp(way, "getdents")) {
        _Alignas(8) char bytes[64];
        for (long folder = open(".", O_RDONLY), size; (size = syscall(SYS_getdents64, folder, bytes, 64)) > 0;)
            for (struct dirent64 *at = (void *)bytes; (char *)at < bytes + size; at = (void *)at + at->d_reclen)
                print(at->d_name, at->d_ino);
    } else if (!strcmp(way, "scandir")) {
        struct dirent **all;
        for (int i = 0, size = scandir(".", &all, NULL, NULL); i < size; i++) print(all[i]->d_name, all[i]->d_ino);
    } else if (!strcmp(way, "glob")) {
        glob_t all;
        assert(glob("*", GLOB_NOSORT, NULL, &all) == 0);
        for (size_t i = 0; i < all.gl_pathc; i++) print(all.gl_pathv[i], 0);
    } else if (!strcmp(way, "fts")) {
        FTS *tree = fts_open((char *[]){".", NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
        for (FTSENT *node; (node = fts_read(tree));) print(node->fts_name, node->fts_statp->st_ino);
    } else {
        assert(nftw(".", visit, 8, 0) == 0);
    }
    return puts("") < 0;
}
